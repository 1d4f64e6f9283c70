"""A message of any format as plain JSON, so that one decoder reads them all by the same rules."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from features.profile import Profile
from features.values import MISSING
from ingest.messages import connect_format
from ingest.messages.fields import BASE64, Document, Rejected
from ingest.messages.json_format import check_size, parse
from ingest.messages.logical_types import scaled
from ingest.spellings import fold

_FRAME = 5
"""Schema Registry's: a zero, and the schema's id."""
_ENVELOPE = rb'\s*\{\s*"(?:schema|payload|before|after|op|ts_ms|(?:source|transaction)(?="\s*:\s*[{n]))"'
_write = msgspec.json.Encoder(decimal_format="number").encode


@dataclass(frozen=True)
class Registered:
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: dict[str, str]
    """By name, each after those that it refers to."""


Registry = Callable[[int], Registered]
"""Raises Rejected for an id that it does not know. Any other error is an outage, and passes through."""


def no_registry(_id: int) -> Registered:
    raise Rejected("no-registry", "The message looks like Avro or Protobuf. Set FRAUDLINE_REGISTRY.")


def _is_base64(value: object) -> bool:
    return type(value) is str and value not in MISSING and BASE64.fullmatch(value) is not None


class Unwrapper:
    def __init__(self, profile: Profile, registry: Registry | None, takes_updates: bool) -> None:
        self._registry, self._takes_updates = registry or no_registry, takes_updates
        self._amount = fold(profile.amount.rpartition(".")[2])
        self._scales = {fold(name): scale for name, scale in profile.decimals.items()}
        self._readers: dict[bytes, Callable[[bytes], bytes | Document]] = {}
        # A profile may reach into an envelope by dotted paths of its own.
        self._opens = profile.id.partition(".")[0] not in ("payload", "after")
        self._is_envelope = re.compile(_ENVELOPE).match
        self._is_wrapped = re.compile(b"" if self._scales else rb"\0|" + _ENVELOPE).match

    def all(self, messages: Sequence[bytes | None], rejects: dict[int, Rejected]) -> Sequence[bytes | None]:
        """One that is rejected becomes None."""
        if not any(map(self._is_wrapped, filter(None, messages))):
            return messages
        plain = list[bytes | None]()
        for at, message in enumerate(messages):
            try:
                plain.append(self.one(message))
            except Rejected as reject:
                plain.append(None)
                rejects[at] = reject.with_traceback(None)
        return plain

    def one(self, message: bytes | None) -> bytes | None:
        """Raises Rejected."""
        if not message or not self._is_wrapped(message):
            return message
        check_size(message)
        read = self._reader(message) if message[0] == 0 else None
        try:
            return self._opened(read(message[_FRAME:]) if read else message)
        except Rejected:
            raise
        except Exception as error:  # The libraries name no errors for bytes that do not fit a schema.
            raise Rejected(
                "not-its-schema", f"The message does not fit its schema ({type(error).__name__})."
            ) from None

    def _opened(self, content: bytes | Document) -> bytes:
        if self._opens and isinstance(content, bytes) and self._is_envelope(content):
            content = connect_format.payload_of(content)
        if isinstance(content, bytes):
            if not (self._scales or (self._is_envelope(content) and b'"op"' in content)):
                return content
            content = parse(content)
        row = connect_format.row_of(content, self._takes_updates) if self._opens else content
        for name in row if self._scales else ():
            if (scale := self._scales.get(fold(name))) is not None and _is_base64(row[name]):
                row[name] = scaled(row[name], scale)
        return _write(row)

    def _reader(self, message: bytes) -> Callable[[bytes], bytes | Document]:
        if read := self._readers.get(frame := message[:_FRAME]):
            return read
        if message[_FRAME : _FRAME + 1] == b"{" and message.rstrip().endswith(b"}"):
            return bytes
        if len(message) <= _FRAME:
            raise Rejected("not-json", "The message starts as Schema Registry's do, and holds nothing.")
        if (id_ := int.from_bytes(frame)) >= 2**31:
            raise Rejected("not-json", "The message starts as Schema Registry's do, but with no schema's id.")
        schema = self._registry(id_)
        try:
            self._readers[frame] = _reader_of(schema, lambda name: fold(name) == self._amount)
        except Exception as error:
            raise Rejected("unknown-schema", f"Schema {id_} cannot be used: {str(error)[:200]}.") from None
        return self._readers[frame]


def _reader_of(schema: Registered, is_amount: Callable[[str], bool]) -> Callable[[bytes], bytes | Document]:
    # These two need the registry extra.
    if schema.kind == "AVRO":
        from ingest.messages import avro_format

        return avro_format.reader(schema.text, schema.references.values(), is_amount)
    if schema.kind == "PROTOBUF":
        from ingest.messages import protobuf_format

        return protobuf_format.reader(schema.text, schema.references, is_amount)
    return bytes
