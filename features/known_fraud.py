"""Confirmed frauds, indexed by link key, as they were known at any moment of event time."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from numba import types
from numba.typed import Dict
from numpy.typing import NDArray

from features.clock import DAY
from features.compiled import compiled
from features.labels import Spell
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Rows
from features.values import token_of

MOST = 32
"""A row sees only the latest so many frauds of a key.

This bounds its cost, and keeps counts from drifting.
"""

# Ages run from the fraud and not from its report, so that they mean the same whatever the feed's delay.
WORDS = {
    "frauds": "{value} confirmed frauds share {key}",
    "since_latest": "the latest confirmed fraud of {key} was made {span} ago",
    "since_earliest": "confirmed frauds of {key} go back {span}",
    "recent": "recent confirmed frauds of {key} weigh {value}",
    "amount_gap": "the amount differs by a share of {value} from that of a confirmed fraud of {key}",
    "likeness": "one confirmed fraud of {key} shares {value} of this transaction's keys",
}
FRAUDS, SINCE_LATEST, SINCE_EARLIEST, RECENT, AMOUNT_GAP, LIKENESS = range(len(WORDS))
FEED = "known:feed:since_latest"
"""The age of the newest fraud known on any key. Without one, every feature here is missing and not zero."""
FADING = 14.0 * DAY

LINK_BYTES = 6
"""Records keep this much of each key, since they stay for the whole horizon."""
_LINK_MASK = (1 << 8 * LINK_BYTES) - 1
_EVERY_FRAUD = 2
"""The key under which all frauds stand. Real keys are odd."""
_SPELL = np.dtype([("id", "i8"), ("time", "f8"), ("amount", "f8"), ("start", "f8"), ("end", "f8")])


class KnownFraud(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All that is known of one labelled transaction. It replaces any earlier entry with its id."""

    id: str
    time: float
    amount: float
    links: bytes
    spells: list[Spell]


def feature_names(profile: Profile) -> tuple[str, ...]:
    return (*(f"known:{key}:{name}" for key in profile.keys for name in WORDS), FEED)


def pack_links(keys: Integers) -> list[bytes]:
    """Each row's keys, cut to LINK_BYTES, without the zeros of those that are absent at the end."""
    cut = np.ascontiguousarray(keys.view(np.uint8).reshape(*keys.shape, 8)[:, :, :LINK_BYTES])
    packed: list[bytes] = cut.reshape(-1).view(f"S{keys.shape[1] * LINK_BYTES}").tolist()
    return packed


def client_link(links: bytes) -> bytes:
    """The client's part of packed links. If no link follows it, packing has cut its own last zeros too."""
    return links[:LINK_BYTES].ljust(LINK_BYTES, b"\0")


class KnownFrauds:
    def __init__(self, profile: Profile, frauds: Iterable[KnownFraud] = ()) -> None:
        self.profile = profile
        self.names = feature_names(profile)
        self._first_spell: dict[str, int] = {}
        self._owners: list[tuple[KnownFraud, Spell]] = []
        self._spells = np.zeros(64, _SPELL)
        self._shelves = _no_shelves()
        self._pool = np.array([1, 0], np.int32)
        self.add(frauds)

    def __len__(self) -> int:
        return len(self._first_spell)

    def add(self, frauds: Iterable[KnownFraud]) -> None:
        begin = len(self._owners)
        ended: list[int] = []
        for fraud in frauds:
            if (first := self._first_spell.pop(fraud.id, None)) is not None:
                if (old := self._owners[first][0]) == fraud:
                    self._first_spell[fraud.id] = first
                    continue
                ended += range(first, first + len(old.spells))
            if fraud.spells:
                self._first_spell[fraud.id] = len(self._owners)
                self._owners += [(fraud, spell) for spell in fraud.spells]
        if new := self._owners[begin:]:
            if len(self._owners) > len(self._spells):
                self._spells = np.resize(self._spells, 2 * len(self._owners))
            self._spells[begin : len(self._owners)] = [
                (token_of(fraud.id), fraud.time, fraud.amount, spell.start, spell.end) for fraud, spell in new
            ]
            links = np.zeros((len(new), len(self.profile.keys) + 1), np.int64)
            packed = np.array([fraud.links for fraud, _ in new], f"S{len(self.profile.keys) * LINK_BYTES}")
            links.view(np.uint8).reshape(*links.shape, 8)[:, :-1, :LINK_BYTES] = packed.view(
                np.uint8
            ).reshape(len(new), -1, LINK_BYTES)
            links[:, -1] = _EVERY_FRAUD
            self._pool = _shelve(self._shelves, self._pool, self._spells, begin, links)
        self._spells["end"][ended] = -np.inf

    def read(
        self, ids: Sequence[str], time: Doubles, amount: Doubles, keys: Integers
    ) -> tuple[Floats, Integers]:
        """The features in the order of `names`, and for each key a handle on its latest report, or -1."""
        features = np.full((len(ids), len(self.names)), np.nan, np.float32)
        latest = np.full(keys.shape, -1, np.int64)
        # A transaction that is scored again must not find its own label.
        first = self._first_spell.get
        own = np.array([first(id_, -1) for id_ in ids], np.int64)
        horizon = self.profile.horizon_seconds
        _read(self._shelves, self._pool, self._spells, own, time, amount, keys, horizon, features, latest)
        return features, latest

    def of(self, rows: Rows, keys: Integers) -> tuple[Floats, Integers]:
        return self.read(rows.ids, rows.time, rows.amount, keys)

    def report(self, handle: int) -> tuple[KnownFraud, Spell]:
        return self._owners[handle]


@compiled
def _no_shelves() -> Any:
    return Dict.empty(types.int64, types.int64)


@compiled
def _shelf(shelves: Any, key: int) -> int:
    shelf: int | None = shelves.get(key)
    return 0 if shelf is None else shelf + 0  # The sum tells Numba that the result is never None.


@compiled
def _rank(spell: Any) -> tuple[float, float, int]:
    """One order, whatever the arrival. Reports of one moment mostly come by time, and then only append."""
    return spell.start, spell.time, spell.id


@compiled
def _shelve(
    shelves: Any, pool: NDArray[np.int32], spells: Any, begin: int, links: Integers
) -> NDArray[np.int32]:
    """A key's shelf is a run in the pool: its length, then its spells by rank. pool[0] counts the used."""
    for spell in range(begin, begin + len(links)):
        rank = _rank(spells[spell])
        for key in links[spell - begin]:
            if key == 0:
                continue
            shelf = _shelf(shelves, key)
            size = pool[shelf] if shelf else 0
            if size & (size - 1) == 0:  # A shelf holds a power of two, so this one is full.
                moved, room = pool[0], 1 + max(2 * size, 1)
                if moved + room > len(pool):
                    pool = np.concatenate((pool, np.zeros(len(pool) + room, np.int32)))
                for at in range(1, size + 1):
                    pool[moved + at] = pool[shelf + at]
                pool[0] += room
                shelves[key] = shelf = moved
            at = shelf + size
            while at > shelf and _rank(spells[pool[at]]) > rank:
                pool[at + 1] = pool[at]
                at -= 1
            pool[at + 1], pool[shelf] = spell, size + 1
    return pool


@compiled
def _read(
    shelves: Any,
    pool: NDArray[np.int32],
    spells: Any,
    own: Integers,
    time: Doubles,
    amount: Doubles,
    keys: Integers,
    horizon: float,
    out: Floats,
    latest: Integers,
) -> None:
    links, width = keys.shape[1], LIKENESS + 1
    met, counts = np.empty((links, MOST), np.int32), np.zeros(links, np.int64)
    shared = np.zeros(len(spells), np.uint8)
    for row in range(len(time)):
        now, own_id = time[row], spells[own[row]].id if own[row] >= 0 else 0
        for link in range(links, -1, -1):
            feed = link == links
            key = _EVERY_FRAUD if feed else keys[row, link] & _LINK_MASK
            if key == 0:
                continue
            shelf = _shelf(shelves, key)
            low, high = shelf, shelf + (pool[shelf] if shelf else 0)
            while low < high:
                middle = (low + high + 1) // 2
                low, high = (middle, high) if spells[pool[middle]].start <= now else (low, middle - 1)
            count, youngest, oldest, recent, gap = 0, np.inf, 0.0, 0.0, np.inf
            for at in range(low, shelf, -1):
                spell = spells[pool[at]]
                if count == (1 if feed else MOST) or now - spell.start > horizon:
                    break
                age = now - spell.time
                if spell.end <= now or age > horizon or spell.id == own_id:
                    continue
                if not feed:
                    met[link, count] = pool[at]
                    shared[pool[at]] += 1
                count += 1
                youngest, oldest = min(youngest, age), max(oldest, age)
                recent += 1 / (1 + (age / FADING) ** 2)
                gap = min(
                    gap, abs(amount[row] - spell.amount) / max(abs(amount[row]), abs(spell.amount), 0.01)
                )
            if feed:
                if count == 0:
                    break
                out[row, -1] = youngest
                continue
            first = link * width
            out[row, first + FRAUDS], out[row, first + RECENT] = count, recent
            if count:
                counts[link], latest[row, link] = count, met[link, 0]
                out[row, first + SINCE_LATEST], out[row, first + SINCE_EARLIEST] = youngest, oldest
                out[row, first + AMOUNT_GAP] = gap
        # `shared` now holds, for each fraud that a key met, how many of the row's keys met it.
        for link in range(links):
            most = 0
            for at in range(counts[link]):
                most = max(most, shared[met[link, at]])
            if most:
                out[row, link * width + LIKENESS] = most
        for link in range(links):
            for at in range(counts[link]):
                shared[met[link, at]] = 0
            counts[link] = 0
