"""What is kept about each transaction id, so that nothing is counted twice and nothing late is lost."""

from functools import cache

import lz4.block
import msgspec
import numpy as np

from features.keys import Codes, mix
from features.labels import Report
from features.profile import Schema
from features.rows import Integers, Mask, Rows, Tokens
from features.values import public_id
from scoring.outputs import Alert, Listed, Score


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """An identity whose transaction has not come, in the profile's identity schema."""

    numbers: bytes
    texts: list[str | None]
    long_codes: dict[str, str] | None = None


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

    def set_alert(self, alert: Alert) -> None:
        self.alert = lz4.block.compress(msgspec.json.encode(alert))

    def alert_message(self) -> bytes:
        message: bytes = lz4.block.decompress(self.alert)
        return message

    def decision(self, id_: str) -> Score:
        return Score(public_id(id_), self.score, self.flagged, self.revision, self.model, self.listed)


_encode = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(Record).decode


def encode_record(record: Record) -> bytes:
    """The last fields would tip the usual record past 128 bytes, and Redis would then take 160."""
    fields = msgspec.structs.astuple(record)
    return _encode(fields[:-5] if fields[-5:] == (None, None, None, None, 0) else fields)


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
    numbers = np.frombuffer(b"".join([identity.numbers for identity in waiting]), np.float32)
    tokens = np.array([list(map(look_up, identity.texts)) for identity in waiting], np.int64)
    unknown = np.full(count, np.nan)
    numbers = numbers.reshape(count, len(schema.numbers))
    rows = Rows(schema, [""] * count, unknown, unknown, numbers, tokens, vocabulary)
    for row, identity in enumerate(waiting):
        for column, text in (identity.long_codes or {}).items():
            rows.set_long_code(column, row, text)
    return rows
