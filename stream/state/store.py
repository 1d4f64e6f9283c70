"""Runs a step against Redis: one read, and one write that holds only if the read still does."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from features.clock import duration
from features.errors import BadInput
from features.families.frauds import KnownFrauds
from features.observed import Observed
from features.profile import Profile
from features.time_limits import TimeLimits, time_limits
from scoring import recent
from scoring.outputs import Listed
from scoring.records import Record, decode_record, encode_record
from scoring.scorer import Scorer
from scoring.step import Outcome, State, Step
from stream.clients.kafka import Partition
from stream.clients.redis import Command, exchange
from stream.clients.topics import GRACE
from stream.state.evictions import Evictions
from stream.state.fraud_log import FraudLog
from stream.state.lists import Lists
from stream.state.migration import migrate
from stream.state.models import Models
from stream.state.namespace import FORMAT, Namespace, Summary, mark_field, offset_field
from stream.worker import metrics
from stream.worker.merge import Batch
from stream.worker.truncation import mark_of

_COMMIT = Path(__file__).with_name("commit.lua").read_bytes()


class Rewound(Exception):
    """Redis has lost writes that this process had made or relied on."""


@dataclass(frozen=True)
class _Read:
    keys: list[bytes]
    """Those of a step's records, then those of its histories."""
    values: list[bytes]
    """Empty where there is none."""
    stamp: str
    """Every write changes it. One that finds it unchanged need not compare the values."""
    known: KnownFrauds
    lists: Mapping[int, Listed]


@dataclass(frozen=True)
class _Draft:
    """A step that has run, and is not yet stored."""

    step: Step
    outcome: Outcome
    keys: list[bytes]
    values: list[bytes]
    """Empty for a key that stays as it is."""
    command: Command


class Store:
    def __init__(self, namespace: Namespace, profile: Profile) -> None:
        self.namespace, self.profile = namespace, profile
        self.models, self.frauds = Models(namespace), FraudLog(namespace, profile)
        self.summary = Summary({})
        """As of the latest read."""
        self._redis, self._lists = namespace.redis, Lists(namespace)
        self._writer, self._evictions = secrets.token_hex(8), Evictions(namespace)
        self._jump = duration(namespace.settings.time_jump)

    def open(self, report: Callable[[str, float], None]) -> None:
        """Claims the namespace, migrating it if need be. Call it before the first step, and after Rewound."""
        self.namespace.check_fits(self.profile)
        self._evictions.note()
        self.namespace.claim(self.profile)
        migrate(self.namespace, report)
        self.summary = self.namespace.summary()

    def refresh(self) -> Summary:
        """Reads the summary alone. Raises Rewound."""
        return self._take_summary(self.namespace.summary())

    def _take_summary(self, summary: Summary) -> Summary:
        if summary.count("control") < self.summary.count("control"):
            raise Rewound
        self.summary = summary
        return summary

    def apply_once(
        self,
        step: Step,
        batch: Batch | None,
        labels_at: Sequence[tuple[Partition, int]] = (),
        chores: Iterable[Callable[[], object]] = (),
    ) -> Outcome:
        """Returns once the outcome is stored. After Rewound or a Redis error, it may or may not be.

        A backfill has no `batch`, and keeps nothing for late identities. `labels_at` places each label.
        Of the two `chores`, the first is done while Redis reads and the second while it writes.
        """
        chores = iter(chores)
        while True:
            read, offset = self._read(step, next(chores, None)), self.summary.offset
            settled = frozenset(row for row, (where, at) in enumerate(labels_at) if at < (offset(where) or 0))
            draft = self._draft(step, read, batch, settled)
            while (answer := exchange(self._redis, [draft.command], next(chores, None))) == b"wait":
                time.sleep(0.005)
            if answer == b"done":
                return draft.outcome
            if answer == b"rewound":
                raise Rewound
            metrics.CONFLICTS.inc()

    def apply_in_turn(self, steps: Iterable[Step]) -> Iterator[Outcome]:
        """For a backfill. Each step is worked out while Redis writes the one before, as if that had held.

        A wrong guess is a stale read like any other, which the step's own write refuses.
        """
        drafts: list[_Draft] = []

        def follow(before: _Draft, step: Step, read: _Read) -> None:
            written = dict(zip(before.keys, before.values, strict=True)).get
            values = [written(key) or value for key, value in zip(read.keys, read.values, strict=True)]
            read.known.add(before.outcome.frauds)
            drafts.append(self._draft(step, replace(read, values=values, stamp="guessed")))

        def write(draft: _Draft, meanwhile: Callable[[], None] | None = None) -> Outcome:
            done = exchange(self._redis, [draft.command], meanwhile) == b"done"
            return draft.outcome if done else self.apply_once(draft.step, None)

        for step in steps:
            read = self._read(step)
            if drafts:
                yield write(before := drafts.pop(), partial(follow, before, step, read))
            else:
                drafts.append(self._draft(step, read))
        yield from map(write, drafts)

    def _read(self, step: Step, meanwhile: Callable[[], object] | None = None) -> _Read:
        """Also reads the summary, as of the same instant."""
        state, records, histories = map(self.namespace.key, ("state", "t:", "k:"))
        keys = [f"{records}{id_}".encode() for id_ in step.ids]
        hexes = np.frombuffer(step.history_keys.tobytes().hex().encode(), "S16")
        keys += np.strings.add(histories.encode(), hexes).tolist()
        reads: list[Command] = [("INFO", "stats"), ("HGETALL", state)]
        if keys:
            reads.append(("MGET", *keys))
        info, fields, *found = exchange(self._redis, [("MULTI",), *reads, ("EXEC",)], meanwhile)
        if not self._evictions.unchanged(info):
            raise Rewound
        self._take_summary(self.namespace.checked(dict(zip(fields[::2], fields[1::2], strict=True))))
        return _Read(
            keys,
            [value or b"" for values in found for value in values],
            self.summary.text("stamp"),
            self.frauds.up_to(self.summary.text("frauds")),
            self._lists.in_force(self.summary.text("control")),
        )

    def _draft(
        self, step: Step, read: _Read, batch: Batch | None = None, settled: frozenset[int] = frozenset()
    ) -> _Draft:
        history, stored = step.scorer.sources.history, zip(step.ids, read.values, strict=False)
        records = {id_: decode_record(record) for id_, record in stored if record}
        histories = history.unpack(read.values[len(step.ids) :])
        recall = partial(self.recall, own=step.scorer)
        waited = {id_ for id_, record in records.items() if not record.model}
        limits = TimeLimits() if batch is None else self._time_limits(step.scorer)
        outcome = step.run(State(records, histories, read.known, read.lists, recall, limits), settled)
        changed = outcome.changed.get
        values = [encode_record(record) if (record := changed(id_)) else b"" for id_ in step.ids]
        values += history.pack(histories)
        command = self._write(outcome, batch, read, values, _waiting_changes(step, outcome, waited))
        return _Draft(step, outcome, read.keys, values, command)

    def _time_limits(self, scorer: Scorer) -> TimeLimits:
        now = time.time()
        limits = time_limits(self.profile, scorer.manifest.training_span, now, self._jump)
        if not (reached := self.summary.text("time")):
            return limits
        return limits.after(float(reached), now - float(self.summary.text("time reached")))

    def _stream_time(self, outcome: Outcome, backfill: bool) -> dict[str, str]:
        """The latest time among the new transactions, and when on the wall clock the stream was there."""
        if not outcome.scored:
            return {"time": ""}
        latest, now = float(outcome.scored.observed.rows.time.max()), time.time()
        # Live traffic may follow a dated backfill at any time up to today.
        dated = backfill and self.profile.time_format != "seconds"
        return {"time": repr(latest), "time_reached": repr(min(latest, now) if dated else now)}

    def _write(
        self,
        outcome: Outcome,
        batch: Batch | None,
        read: _Read,
        values: list[bytes],
        waiting: Mapping[str, list[int]],
    ) -> Command:
        """The command that commit.lua describes."""
        key, scored = self.namespace.key, len(outcome.scored.scores) if outcome.scored else 0
        batches = {} if batch is None else outcome.recent
        kept = {key(f"r:{number:x}"): recent.pack(rows) for number, rows in batches.items()}
        plan = {
            "fingerprint": self.profile.fingerprint,
            "format": str(FORMAT),
            "offsets": {} if batch is None else _offsets(batch),
            **waiting,
            **self._stream_time(outcome, backfill=batch is None),
            "writer": self._writer,
            "stamp_read": read.stamp,
            "stamp": secrets.token_hex(8),
            "digest": hashlib.sha1(b"|".join(read.values), usedforsecurity=False).hexdigest(),
            "keep": str(int(self.profile.horizon_seconds + GRACE)),
            "scored": str(scored),
            "backfilled": str(scored if batch is None else 0),
            "sizes": list(map(len, values)),
            "recent": [{"key": name, "arguments": 2 * len(pages)} for name, pages in kept.items()],
        }
        frauds = msgspec.msgpack.encode(outcome.frauds) if outcome.frauds else b""
        pages: list[str | bytes] = [part for own in kept.values() for page in own.items() for part in page]
        names: list[str | bytes] = [*map(key, ("state", "turn", "frauds", "recent", "waiting")), *read.keys]
        return (
            "EVAL",
            _COMMIT,
            len(names),
            *names,
            msgspec.json.encode(plan),
            frauds,
            b"".join(values),
            *pages,
        )

    def recall(
        self, ids: list[str], records: list[Record], own: Scorer | None = None
    ) -> list[tuple[Scorer, Observed]]:
        """The served inputs of those transactions that are still kept, grouped by their model."""
        places = [recent.locate(record.place) for record in records]
        wanted = list({*places, *((batch, recent.WORDS) for batch, _ in places)})
        with self._redis.pipeline() as pipe:
            for batch, name in wanted:
                pipe.hget(self.namespace.key(f"r:{batch:x}"), name)
            found = dict(zip(wanted, pipe.execute(), strict=True))
        groups = defaultdict(list)
        for row, (record, place) in enumerate(zip(records, places, strict=True)):
            if found[place]:
                groups[record.model].append(row)
        recalled = []
        for model, rows in groups.items():
            try:
                scorer = own if own and own.manifest.id == model else self.models.scorer(model)
            except BadInput:
                continue  # The model has been dropped, which also closes its rows' window.
            pages = [recent.Page(found[places[row]], found[places[row][0], recent.WORDS]) for row in rows]
            own_ids, own_records = [ids[row] for row in rows], [records[row] for row in rows]
            recalled.append((scorer, recent.unpack(scorer.sources, own_ids, own_records, pages)))
        return recalled


def _offsets(batch: Batch) -> dict[str, list[str]]:
    """They go as text, since Lua would write a large number back in exponent form."""
    offsets = {offset_field(partition): list(map(str, span)) for partition, span in batch.spans.items()}
    for partition, last in batch.lasts.items():
        offsets[offset_field(partition)] += mark_field(partition), msgspec.json.encode(mark_of(last)).decode()
    return offsets


def _waiting_changes(step: Step, outcome: Outcome, waited: set[str]) -> dict[str, list[int]]:
    """The records that wait for their transaction, and those that no longer do, counted from 1 as in Lua."""
    waiting = {id_ for id_, record in outcome.changed.items() if not record.model}
    arrived = (waited & outcome.changed.keys()) - waiting
    return {
        name: [at for at, id_ in enumerate(step.ids, 1) if id_ in ids] if ids else []
        for name, ids in (("waiting", waiting), ("arrived", arrived))
    }
