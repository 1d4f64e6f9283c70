"""A step's state in Redis: one read, and one write that holds only if the read still does."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import msgspec

from features.catalog import fingerprint
from features.clock import GRACE, duration
from features.errors import BadInput
from features.families.family import Past
from features.families.tracking import Tracking
from features.observed import Observed
from features.profile import Profile
from features.progress import Progress
from features.time_limits import TimeLimits
from scoring import recent
from scoring.filling import FillStep
from scoring.records import Record, decode_record, encode_record
from scoring.scorer import Scorer
from scoring.step import Outcome, State, Step
from stream.clients.kafka import Partition
from stream.clients.redis import Command, exchange
from stream.errors import StateLost
from stream.state.checkpoint import Checkpoint, MessageMark, filled_field, mark_field, offset_field
from stream.state.erasures import ErasedInRedis
from stream.state.evictions import Evictions
from stream.state.fraud_log import FraudLog
from stream.state.lists import Lists
from stream.state.migration import migrate
from stream.state.models import Models
from stream.state.namespace import FORMAT, Namespace
from stream.state.rules import Rules
from stream.state.shared_states import StatesInRedis

_COMMIT = Path(__file__).with_name("commit.lua").read_bytes()


@dataclass(frozen=True)
class Snapshot:
    """What one step needs, as of one instant."""

    step: Step | FillStep
    state: State
    keys: list[bytes]
    """Those of the step's records, then those of its families' states."""
    values: list[bytes]
    """Empty where there is none."""
    stamp: str
    """Every write changes it. One that finds it unchanged need not compare the values."""
    waiting: set[str]
    """The ids whose record was waiting for its transaction."""
    shared: StatesInRedis
    tracking: Tracking
    """As it was read."""


@dataclass(frozen=True)
class Consumed:
    """The messages that a step's events came from."""

    spans: Mapping[Partition, tuple[int, int]]
    marks: Mapping[Partition, MessageMark]


class Store:
    def __init__(self, namespace: Namespace, profile: Profile, backfilling: bool = False) -> None:
        """A backfill takes any time, and keeps nothing for late identities."""
        self.namespace, self.profile, self._backfilling = namespace, profile, backfilling
        self.models, self.frauds = Models(namespace), FraudLog(namespace, profile)
        self._rules, self._erased = Rules(namespace), ErasedInRedis(namespace)
        self._earlier_scorer = lru_cache(maxsize=4)(
            lambda model, rule_set: self.models.scorer(model).with_rules(self._rules.named(rule_set))
        )
        self.checkpoint = Checkpoint({})
        """As of the latest read."""
        self._redis, self._keys, self._lists = namespace.redis, namespace.keys, Lists(namespace)
        self._writer, self._evictions = secrets.token_hex(8), Evictions(namespace)
        self._fingerprint, self._jump = fingerprint(profile), duration(namespace.settings.time_jump)

    def open(self, progress: Progress) -> None:
        """Claims the namespace, migrating it if need be. Call it at the start, and after StateLost."""
        self.namespace.check_fits(self.profile)
        self._evictions.note()
        self.namespace.claim(self.profile)
        migrate(self.namespace, progress)
        self.checkpoint = self.namespace.checkpoint()

    def refresh(self) -> Checkpoint:
        """Reads the checkpoint alone. Raises StateLost."""
        return self._take_checkpoint(self.namespace.checkpoint())

    def with_rules(self, scorer: Scorer) -> Scorer:
        """With those in force at the latest read. Raises BadInput if they do not fit its model."""
        return self._rules.applied(scorer, self.checkpoint.text("control"))

    def _take_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.count("control") < self.checkpoint.count("control"):
            raise StateLost
        self.checkpoint = checkpoint
        return checkpoint

    def read(self, step: Step | FillStep) -> Snapshot:
        """Also reads the checkpoint, as of the same instant. Raises StateLost."""
        keys = self._keys.records(step.ids)
        for family, own in step.state_keys.items():
            keys += self._keys.states(family, own)
        values = self._get(keys)
        unread = iter(values)
        records = {id_: decode_record(value) for id_, value in zip(step.ids, unread, strict=False) if value}
        checkpoint, shared = self.checkpoint, StatesInRedis(self.namespace)
        past = Past(self.frauds.up_to(checkpoint.text("frauds")), shared=shared, tracking=checkpoint.tracking)
        past.scored, past.time = checkpoint.count("scored"), checkpoint.time
        for family, own in step.state_keys.items():
            past.states[family].update(zip(own.tolist(), unread, strict=False))
        lists = self._lists.in_force(self.checkpoint.text("control"))
        recall = partial(self.recall, own=step.scorer)
        erased = self._erased.at(checkpoint.text("control")).among(step.ids)
        state = State(records, past, lists, recall, self._time_limits(step.scorer), erased)
        waiting = {id_ for id_, record in records.items() if not record.model}
        return Snapshot(step, state, keys, values, checkpoint.text("stamp"), waiting, shared, past.tracking)

    def _get(self, keys: list[bytes]) -> list[bytes]:
        reads: list[Command] = [("INFO", "stats"), ("HGETALL", self._keys.checkpoint)]
        if keys:
            reads.append(("MGET", *keys))
        info, fields, *found = exchange(self._redis, [("MULTI",), *reads, ("EXEC",)])
        if not self._evictions.unchanged(info):
            raise StateLost
        self._take_checkpoint(self.namespace.checked(dict(zip(fields[::2], fields[1::2], strict=True))))
        return [value or b"" for values in found for value in values]

    def _time_limits(self, scorer: Scorer) -> TimeLimits:
        return TimeLimits() if self._backfilling else self.checkpoint.time_limits(scorer.manifest, self._jump)

    def write(
        self,
        snapshot: Snapshot,
        outcome: Outcome,
        consumed: Consumed,
        meanwhile: Callable[[], object] | None = None,
    ) -> bool:
        """Returns False, having written nothing, if another writer has changed what was read.

        `meanwhile` is called while Redis works. After an error, the write may or may not have held.
        """
        command = self._command(snapshot, outcome, consumed)
        while (answer := exchange(self._redis, [command], meanwhile)) == b"wait":
            time.sleep(0.005)
        if answer == b"lost":
            raise StateLost
        return bool(answer == b"done")

    def _command(self, snapshot: Snapshot, outcome: Outcome, consumed: Consumed) -> Command:
        """The one that commit.lua describes."""
        keys, step, changed = self._keys, snapshot.step, outcome.changed.get
        values = [encode_record(record) if (record := changed(id_)) else b"" for id_ in step.ids]
        for family, own in step.state_keys.items():
            values += map(snapshot.state.past.states[family].__getitem__, own.tolist())
        scored = len(outcome.scored.matrix) if outcome.scored else 0
        batches = {} if self._backfilling else outcome.recent
        kept = {keys.batch(number): recent.pack(*served) for number, served in batches.items()}
        shared_keys, shared_plan, shared_arguments = snapshot.shared.to_write()
        tracking, tracked = snapshot.state.past.tracking, self.checkpoint.text("signals")
        counts = {"scored": scored, "backfilled": scored if self._backfilling else 0}
        counts |= {filled_field(cohort): count for cohort, count in outcome.filled.items() if count}
        plan = {
            "fingerprint": self._fingerprint,
            "format": str(FORMAT),
            "offsets": _offsets(consumed),
            **_waiting_changes(snapshot, outcome),
            **self._stream_time(outcome),
            "writer": self._writer,
            "stamp_read": snapshot.stamp,
            "stamp": secrets.token_hex(8),
            "digest": hashlib.sha1(b"|".join(snapshot.values), usedforsecurity=False).hexdigest(),
            "keep": str(int(self.profile.horizon_seconds + GRACE)),
            "counts": {name: str(count) for name, count in counts.items()},
            "control_read": self.checkpoint.text("control"),
            "signals_read": tracked,
            "signals": tracked if tracking is snapshot.tracking else msgspec.json.encode(tracking).decode(),
            "shared": shared_plan,
            "sizes": list(map(len, values)),
            "recent": [{"key": name, "arguments": 2 * len(pages)} for name, pages in kept.items()],
        }
        frauds = msgspec.msgpack.encode(outcome.frauds) if outcome.frauds else b""
        pages: list[str | bytes] = [part for own in kept.values() for page in own.items() for part in page]
        names: list[str | bytes] = [keys.checkpoint, keys.turn, keys.frauds, keys.recent, keys.waiting]
        names += snapshot.keys + shared_keys
        arguments = msgspec.json.encode(plan), frauds, b"".join(values)
        return "EVAL", _COMMIT, len(names), *names, *arguments, *shared_arguments, *pages

    def _stream_time(self, outcome: Outcome) -> dict[str, str]:
        """The latest time among the new transactions, and when on the wall clock the stream was there."""
        if not outcome.scored:
            return {"time": ""}
        latest, now = float(outcome.scored.observed.rows.time.max()), time.time()
        # Live traffic may follow a dated backfill at any time up to today.
        dated = self._backfilling and self.profile.clock.dated
        return {"time": repr(latest), "time_reached": repr(min(latest, now) if dated else now)}

    def recall(
        self, ids: list[str], records: list[Record], own: Scorer | None = None
    ) -> list[tuple[Scorer, Observed]]:
        """The served inputs of those transactions that are still kept, grouped by model and rule set."""
        places = [recent.locate(record.place) for record in records]
        wanted = list({*places, *((batch, recent.VOCABULARY) for batch, _ in places)})
        with self._redis.pipeline() as pipe:
            for batch, name in wanted:
                pipe.hget(self._keys.batch(batch), name)
            found = dict(zip(wanted, pipe.execute(), strict=True))
        groups = defaultdict(list)
        for row, (record, place) in enumerate(zip(records, places, strict=True)):
            if found[place]:
                groups[record.model, record.rule_set].append(row)
        recalled = []
        for ids_of_scorer, rows in groups.items():
            try:
                is_own = own and ids_of_scorer == (own.manifest.id, own.rule_set.id)
                scorer = own if own and is_own else self._earlier_scorer(*ids_of_scorer)
            except BadInput:
                continue  # The model or the rule set has been dropped, which also closes its rows' window.
            pages = [
                recent.Page(found[places[row]], found[places[row][0], recent.VOCABULARY]) for row in rows
            ]
            own_ids, own_records = [ids[row] for row in rows], [records[row] for row in rows]
            recalled.append((scorer, recent.unpack(scorer, own_ids, own_records, pages)))
        return recalled


def _offsets(consumed: Consumed) -> dict[str, list[str]]:
    """They go as text, since Lua would write a large number back in exponent form."""
    offsets = {offset_field(partition): list(map(str, span)) for partition, span in consumed.spans.items()}
    for partition, mark in consumed.marks.items():
        offsets[offset_field(partition)] += mark_field(partition), msgspec.json.encode(mark).decode()
    return offsets


def _waiting_changes(snapshot: Snapshot, outcome: Outcome) -> dict[str, list[int]]:
    """The records that wait for their transaction, and those that no longer do, counted from 1 as in Lua."""
    waiting = {id_ for id_, record in outcome.changed.items() if not record.model}
    arrived = (snapshot.waiting & outcome.changed.keys()) - waiting
    return {
        name: [at for at, id_ in enumerate(snapshot.step.ids, 1) if id_ in ids] if ids else []
        for name, ids in (("waiting", waiting), ("arrived", arrived))
    }
