"""Runs a step against Redis: one read, and one write that holds only if the read still does."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from features.errors import BadInput
from features.observed import Observed
from features.profile import Profile
from scoring import recent
from scoring.records import Record, decode_record, encode_record
from scoring.scorer import Scorer
from scoring.step import Outcome, State, Step
from stream import metrics
from stream.clients.kafka import Partition
from stream.clients.lists import Lists
from stream.clients.namespace import Namespace, Summary, offset_field
from stream.clients.redis import Command, exchange
from stream.fraud_log import GRACE, FraudLog
from stream.models import Models

Spans = Mapping[Partition, tuple[int, int]]
"""For each partition, the first offset of a batch and the first after it."""

_COMMIT = Path(__file__).with_name("commit.lua").read_bytes()


class Rewound(Exception):
    """Redis has lost writes that this process had made or relied on."""


class Store:
    def __init__(self, namespace: Namespace, profile: Profile) -> None:
        self.namespace, self.profile = namespace, profile
        self.models, self.frauds = Models(namespace), FraudLog(namespace, profile)
        self.summary = Summary({})
        """As of the latest read."""
        self._redis, self._lists = namespace.redis, Lists(namespace)
        self._writer = secrets.token_hex(8)

    def apply_once(
        self,
        step: Step,
        spans: Spans | None,
        labels_at: Sequence[tuple[Partition, int]] = (),
        chores: Iterable[Callable[[], object]] = (),
    ) -> Outcome:
        """Returns once the outcome is stored. After Rewound or a Redis error, it may or may not be.

        A backfill has no `spans`, and keeps nothing for late identities. `labels_at` places each label.
        Of the two `chores`, the first is done while Redis reads and the second while it writes.
        """
        history, key = step.scorer.sources.history, self.namespace.key
        record_prefix, hexes = key("t:"), step.history_keys.tobytes().hex().encode()
        keys = [f"{record_prefix}{id_}".encode() for id_ in step.ids]
        keys += np.strings.add(key("h:").encode(), np.frombuffer(hexes, "S16")).tolist()
        chores = iter(chores)
        while True:
            read = self._read(keys, next(chores, None))
            stored, offset = zip(step.ids, read, strict=False), self.summary.offset
            state = State(
                {id_: decode_record(record) for id_, record in stored if record},
                history.unpack(read[len(step.ids) :]),
                self.frauds.up_to(self.summary.text("frauds")),
                self._lists.in_force(self.summary.text("lists")),
                self.recall,
            )
            settled = (row for row, (where, at) in enumerate(labels_at) if at < (offset(where) or 0))
            outcome = step.run(state, frozenset(settled))
            changed = outcome.changed.get
            written = [encode_record(record) if (record := changed(id_)) else b"" for id_ in step.ids]
            command = self._write(outcome, spans, keys, read, written + history.pack(state.histories))
            while (answer := exchange(self._redis, [command], next(chores, None))) == b"wait":
                time.sleep(0.005)
            if answer == b"done":
                return outcome
            if answer == b"rewound":
                raise Rewound
            metrics.CONFLICTS.inc()

    def _read(self, keys: list[bytes], meanwhile: Callable[[], object] | None) -> list[bytes]:
        """The keys' values, empty where there is none, and the summary as of the same instant."""
        state = self.namespace.key("state")
        reads: list[Command] = [("HGETALL", state), ("MGET", *keys)] if keys else [("HGETALL", state)]
        fields, *found = exchange(self._redis, [("MULTI",), *reads, ("EXEC",)], meanwhile)
        self.summary = self.namespace.checked(dict(zip(fields[::2], fields[1::2], strict=True)))
        return [value or b"" for values in found for value in values]

    def _write(
        self, outcome: Outcome, spans: Spans | None, keys: list[bytes], read: list[bytes], values: list[bytes]
    ) -> Command:
        """The command that commit.lua describes."""
        key, scored = self.namespace.key, len(outcome.scored.scores) if outcome.scored else 0
        batches = {} if spans is None else outcome.recent
        kept = {key(f"r:{batch:x}"): recent.pack(rows) for batch, rows in batches.items()}
        plan = {
            "fingerprint": self.profile.fingerprint,
            # Offsets go as text, since Lua would write a large number back in exponent form.
            "offsets": {
                offset_field(partition): list(map(str, span)) for partition, span in (spans or {}).items()
            },
            "writer": self._writer,
            "stamp_read": self.summary.text("stamp"),
            "stamp": secrets.token_hex(8),
            "digest": hashlib.sha1(b"|".join(read), usedforsecurity=False).hexdigest(),
            "keep": str(int(self.profile.horizon_seconds + GRACE)),
            "scored": str(scored),
            "backfilled": str(scored if spans is None else 0),
            "sizes": list(map(len, values)),
            "recent": [{"key": name, "arguments": 2 * len(pages)} for name, pages in kept.items()],
        }
        frauds = msgspec.msgpack.encode(outcome.frauds) if outcome.frauds else b""
        pages = [part for batch in kept.values() for page in batch.items() for part in page]
        names = [key("state"), key("turn"), key("frauds"), key("recent"), *keys]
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

    def recall(self, ids: list[str], records: list[Record]) -> list[tuple[Scorer, Observed]]:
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
                scorer = self.models.scorer(model)
            except BadInput:
                continue  # The model has been dropped, which also closes its rows' window.
            pages = [recent.Page(found[places[row]], found[places[row][0], recent.WORDS]) for row in rows]
            own_ids, own_records = [ids[row] for row in rows], [records[row] for row in rows]
            recalled.append((scorer, recent.unpack(scorer.sources, own_ids, own_records, pages)))
        return recalled
