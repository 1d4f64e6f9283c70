"""Brings a namespace's state from format 2 to format 3. It can be interrupted, and run twice at once.

Histories get their new layout under new keys, and identities and labels that wait for their transaction get
an index. Lists and promotions need no step: `Control` copies to its topic whatever only Redis has.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from features.errors import Failure
from features.families.history import History
from features.families.history_state import PAYMENTS, REFUNDS, WINDOWS, States
from features.profile import Profile
from features.progress import Progress
from scoring.records import decode_record
from stream.errors import Unavailable
from stream.state.namespace import FORMAT, OLDER_FORMATS, Namespace

_PAGE = 2000


def migrate(namespace: Namespace, progress: Progress) -> bool:
    """Returns whether there was anything to do. Raises Unavailable while a worker of format 2 runs."""
    checkpoint, profile = namespace.checkpoint(), namespace.profile()
    if checkpoint.text("format") not in OLDER_FORMATS:
        return False
    if profile is None:
        raise Failure(
            f"{namespace.keys.named('profile')} is gone, so the state cannot be read. Start a worker."
        )
    if old := [worker.name for worker in namespace.workers() if worker.format < FORMAT]:
        raise Unavailable(
            f"The state of namespace {namespace.settings.namespace} must be migrated, and workers of the "
            f"earlier version are using it. Stop them first: {', '.join(old)}"
        )

    def begin(pipe: Any) -> None:
        """The earlier version refuses this format, so none of its workers can start meanwhile."""
        if pipe.hget(namespace.keys.checkpoint, "format") != str(FORMAT).encode():
            pipe.multi()
            pipe.hset(namespace.keys.checkpoint, "format", OLDER_FORMATS[-1])

    namespace.redis.transaction(begin, namespace.keys.checkpoint)
    done, total = 0, max(namespace.redis.dbsize(), 1)
    for keys in _pages(namespace):
        histories, records = (
            [key for key in keys if key.startswith(namespace.keys.named(kind).encode())]
            for kind in ("h:", "t:")
        )
        if histories:
            _move_histories(namespace, profile, histories)
        if records:
            _index_waiting(namespace, records)
        progress("Migrating", min((done := done + len(keys)) / total, 1))
    namespace.redis.hset(namespace.keys.checkpoint, "format", FORMAT)
    return True


def _pages(namespace: Namespace) -> Iterator[list[bytes]]:
    cursor = None
    while cursor != 0:
        cursor, keys = namespace.redis.scan(cursor or 0, match=namespace.keys.named("[ht]:*"), count=_PAGE)
        yield keys


def _index_waiting(namespace: Namespace, keys: list[bytes]) -> None:
    def index(pipe: Any) -> None:
        stored = zip(keys, pipe.mget(keys), strict=True)
        if waiting := [key for key, record in stored if record and not decode_record(record).model]:
            now = namespace.now()
            pipe.multi()
            pipe.zadd(namespace.keys.waiting, dict.fromkeys(waiting, now), nx=True)

    # Another process may have finished, and be scoring these very transactions.
    namespace.redis.transaction(index, *keys)


def _move_histories(namespace: Namespace, profile: Profile, keys: list[bytes]) -> None:
    with namespace.redis.pipeline() as pipe:
        pipe.mget(keys)
        for key in keys:
            pipe.pttl(key)
        stored, *lifetimes = pipe.execute()
        history = History(profile, profile.schema())
        states = history.pack(_converted(history, [value or b"" for value in stored]))
        for key, state, milliseconds in zip(keys, states, lifetimes, strict=True):
            if state:
                name = namespace.keys.named(f"k:{key.rpartition(b':')[2].decode()}")  # As format 3 spells it.
                pipe.set(name, state, px=milliseconds if milliseconds > 0 else None, nx=True)
        pipe.unlink(*keys).execute()


def _converted(history: History, stored: list[bytes]) -> States:
    """Format 2 held a summary, and a second one for a single transaction from beyond the horizon."""
    tracked = (max(len(history.profile.tracked), 1),)
    layout = np.dtype(
        [
            ("latest", "<f8"),
            ("amount", "<f4"),
            ("mean", "<f4"),
            ("means", "<f4", tracked),
            ("seen", "u1", tracked),
            ("count", "<u4"),
            ("span", "<f8"),
            ("variance", "<f4"),
            ("recent", "<f4", (len(WINDOWS),)),
        ]
    )
    old, beyond = np.array(stored, f"S{2 * layout.itemsize}").view(layout).reshape(-1, 2).T
    states = np.zeros(len(old), history.layout)
    # A lone transaction is kept as itself, which takes less room.
    for lone, kept in (
        (old, old["count"] == 1),
        (beyond, (beyond["count"] > 0) & (beyond["latest"] > old["latest"])),
    ):
        at = np.flatnonzero(kept)
        place, events = states["held"][at], states["events"]
        events["time"][at, place], events["amount"][at, place] = lone["latest"][at], lone["amount"][at]
        events["tracked"][at, place] = np.where(lone["seen"][at], lone["means"][at], np.nan)
        states["held"][at] += 1
    at = np.flatnonzero(old["count"] > 1)
    states["summary"][at, 0] = _summaries(old[at], history.layout["summary"].base)
    return states


def _summaries(old: States, layout: np.dtype[np.void]) -> States:
    new = np.zeros(len(old), layout)
    new["count"], new["latest"], new["latest_amount"] = old["count"], old["latest"], old["amount"]
    new["first"] = old["latest"] - np.maximum(old["span"], 0)
    new["recent"] = old["recent"] + 1  # Format 2 left out the latest transaction itself.
    new["tracked_means"], new["tracked_counts"] = old["means"], old["seen"]
    # The largest amount is not known. With the mean in its place, mean and variance come out as they were.
    own = np.arange(len(old)), np.where(old["mean"] < 0, REFUNDS, PAYMENTS)
    amounts = new["amounts"]
    amounts["count"][own] = old["count"]
    amounts["largest"][own] = amounts["mean"][own] = np.abs(old["mean"])
    amounts["variance"][own] = old["variance"] * old["count"] / (old["count"] - 1)
    return new
