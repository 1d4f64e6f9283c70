"""What is kept about each transaction id, so that nothing is counted twice and nothing late is lost."""

from functools import cache

import lz4.block
import msgspec
import numpy as np

from features.families.frauds import client_link
from features.keys import Codes, mix
from features.labels import Report
from features.profile import Profile, Schema
from features.rows import Integers, Mask, Rows, Tokens
from features.values import public_id
from ingest.messages.fields import Rejected
from scoring.outputs import Action, Alert, Listed, Score


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """An identity whose transaction has not come, in the profile's identity schema."""

    numbers: bytes
    texts: list[str | None]
    long_codes: dict[str, str] | None = None


class Ruling(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a decision adds to its record while rules are in force."""

    rule_set: str
    rules: tuple[str, ...] = ()
    """Those that matched."""
    declined: bool = False


class Record(msgspec.Struct, array_like=True, gc=False):
    """Stored as MessagePack for the whole horizon, so the fields that most records lack come last."""

    time: float = 0.0
    amount: float = 0.0
    score: float = 0.0
    flagged: bool = False
    revision: int = 0
    model: str = ""
    """Empty until the transaction itself has come."""
    links: bytes = b""
    place: int = 0
    """Where its inputs are kept during the late-identity window: see `scoring.recent`."""
    identity: int = 0
    """A hash of its identity values, or 0."""
    joined: bool = False
    """Whether they came in a message of their own."""
    alert: bytes | None = None
    """Its message, compressed, since it stays for the whole horizon."""
    reports: list[Report] | None = None
    listed: Listed | None = None
    waiting: Waiting | None = None
    cohort: int = 0
    """The newest cohort of signals that has counted it: see `features.families.tracking`."""
    ruling: Ruling | None = None

    @property
    def rule_set(self) -> str:
        return self.ruling.rule_set if self.ruling else ""

    @property
    def action(self) -> Action:
        if not self.flagged:
            return "approve"
        return "decline" if self.listed or (self.ruling and self.ruling.declined) else "review"

    def is_of(self, time: float, amount: float, links: bytes) -> bool:
        """Whether a transaction that has this record's id is the same payment."""
        return (time, amount, client_link(links)) == (self.time, self.amount, client_link(self.links))

    def set_alert(self, alert: Alert) -> None:
        self.alert = lz4.block.compress(msgspec.json.encode(alert))

    def alert_message(self) -> bytes:
        message: bytes = lz4.block.decompress(self.alert)
        return message

    def decision(self, id_: str) -> Score:
        ruling = self.ruling or _NO_RULING
        score = self.score if self.score == self.score else None
        decided = score, self.flagged, self.revision, self.model, self.listed
        return Score(public_id(id_), *decided, self.action, ruling.rules, ruling.rule_set)


def id_reused(profile: Profile, id_: str) -> Rejected:
    return Rejected("id-reused", f"{profile.id} {id_} was used for another time, amount or client.")


_NO_RULING = Ruling("")
_encode = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(Record).decode


def encode_record(record: Record) -> bytes:
    """The last fields would tip the usual record past 128 bytes, and Redis would then take 160."""
    fields = msgspec.structs.astuple(record)
    return _encode(fields[:-6] if fields[-6:] == (None, None, None, None, 0, None) else fields)


def identity_hashes(rows: Rows, identity: Schema) -> Integers:
    """Equal for equal identity values, whether they came inline or alone. 0 where all are missing."""
    coder, every = _identity_coder(identity)
    if not every.size:
        return np.zeros(len(rows), np.int64)
    return mix(coder.of(rows), every, every, np.zeros(1, np.int64))[:, 0]


@cache
def _identity_coder(identity: Schema) -> tuple[Codes, Mask]:
    """It serves transactions too, since every schema starts with the identity's columns."""
    return Codes(identity, identity.numbers + identity.texts), np.ones((1, len(identity.position)), np.bool_)


def to_waiting(identities: Rows, row: int) -> Waiting:
    texts = list(map(identities.vocabulary.get, identities.tokens[row].tolist()))
    long = {name: identities.vocabulary[own[row]] for name, own in identities.long_codes.items() if own[row]}
    return Waiting(identities.numbers[row].tobytes(), texts, long or None)


def from_waiting(waiting: list[Waiting], schema: Schema) -> Rows:
    vocabulary: dict[int, str] = {}
    count, look_up = len(waiting), Tokens(vocabulary).__getitem__
    flat = np.frombuffer(b"".join([identity.numbers for identity in waiting]), np.float32)
    tokens = np.array([list(map(look_up, identity.texts)) for identity in waiting], np.int64)
    unknown = np.full(count, np.nan)
    numbers = flat.reshape(count, len(schema.numbers))
    rows = Rows(schema, [""] * count, unknown, unknown, numbers, tokens, vocabulary)
    for row, identity in enumerate(waiting):
        for column, text in (identity.long_codes or {}).items():
            rows.set_long_code(column, row, text)
    return rows
