"""JSON messages into rows and reports. A message that cannot be right is set aside alone."""

import codecs
import json
import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import call
from typing import Any, TypeVar

import numpy as np
import orjson

from features.labels import Report
from features.profile import Profile, Schema
from features.rows import Rows, Tokens, blank_rows
from features.values import LARGEST, LONG, exact_code, flag_of, number_of, short_text, text_of
from ingest.messages.key_order import KeyOrder, Picked
from ingest.spellings import Spellings

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
LABEL_FIELDS = ("source", "reported_at", "retracted")
"""What a label may hold besides the id and the label itself."""
_SAMPLE_EVERY, _MOST_SAMPLES = 1024, 32
"""How often a message's key order is looked at, and how many times in one batch at most."""
_BUSY = 20
_BARE_NAN = re.compile(rb'":(?<=\w":) ?NaN')
"""A quote that follows a letter or digit can only end a string, so this never matches inside one."""
_PAST_64_BITS = re.compile(rb"[:\s-][0-9]{19}")

Value = TypeVar("Value")
Document = dict[str, Any]


class Rejected(Exception):
    """Why a message is a dead letter: a short `cause` to count by, and a `reason` that names the field."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause, self.reason = cause, reason.encode(errors="replace").decode()


@dataclass(frozen=True)
class Decoded:
    rows: Rows
    kept: list[int]
    """Each row's place among the messages."""
    rejects: dict[int, Rejected]


def parse(message: bytes | None) -> Document:
    """With whole numbers exact at any length. Raises Rejected."""
    document = _parse_quickly(message)
    if message and _PAST_64_BITS.search(message):
        document = _parse_as_python(message)
    return document


def _parse_quickly(message: bytes | None) -> Document:
    """A whole number past 64 bits may come as a rounded float."""
    if message is None:
        raise Rejected("tombstone", "The message has no value.")
    if len(message) > MAX_BYTES:
        raise Rejected(
            "too-large", f"The message has {len(message):,} bytes, and the limit is {MAX_BYTES:,}."
        )
    try:
        document = orjson.loads(message)
    except orjson.JSONDecodeError:
        try:  # Mostly for a bare NaN, and this costs a third of Python's own parser.
            document = orjson.loads(_BARE_NAN.sub(b'":null', message))
        except orjson.JSONDecodeError:
            document = _parse_as_python(message)
    if type(document) is not dict:
        raise Rejected("not-json", "The message is JSON, but not an object.")
    nested = message.find(b"{", 1) > 0 or b"[" in message
    if nested and message.count(b"{") + message.count(b"[") > MAX_DEPTH:
        level: list[Any] = [document]
        for _ in range(MAX_DEPTH):
            inner = (value for part in level for value in (part.values() if type(part) is dict else part))
            if not (level := [value for value in inner if type(value) in (dict, list)]):
                break
        else:
            raise _too_deep()
    return document


def _too_deep() -> Rejected:
    return Rejected("too-deep", f"The message is nested deeper than {MAX_DEPTH} levels.")


def _parse_as_python(message: bytes) -> Any:
    """Python's json writes NaN and Infinity bare, which is not JSON, and only it reads them."""
    try:
        document = json.loads(message.removeprefix(codecs.BOM_UTF8).decode())
        # Only this parser lets through half of a surrogate pair, which no output could hold.
        if b"\\ud" in message.lower():
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise _too_deep() from None
    except UnicodeError:
        raise Rejected("not-json", "The message is not UTF-8 text.") from None
    except ValueError as error:
        raise Rejected("not-json", f"The message is not JSON: {error}.") from None
    for field, value in document.items() if type(document) is dict else ():
        if value in (math.inf, -math.inf):
            raise Rejected("bad-value", f"{field[:60]} is infinite, expected a finite number.")
    return document


def _respelled(spellings: Spellings, document: Document, message: bytes | None) -> Document:
    try:
        return spellings.respell(document, nested=message is not None and message.find(b"{", 1) > 0)
    except ValueError as error:
        raise Rejected("bad-value", str(error)) from None


class Decoder:
    """Reads the columns of one schema, in any spelling. Unknown fields are passed over."""

    def __init__(self, profile: Profile, schema: Schema) -> None:
        self.profile, self.schema = profile, schema
        self._pack_numbers = struct.Struct(f"{len(schema.numbers)}f").pack
        self._pack_tokens = struct.Struct(f"{len(schema.texts)}q").pack
        # The identity's texts come first, and a transaction seldom carries any.
        self._no_identity = (None,) * (head := len(profile.identity_schema.texts))
        self._pack_own_tokens = struct.Struct(f"{8 * head}x{len(schema.texts) - head}q").pack
        self._secret = [name in profile.secret for name in schema.texts]
        self._readers = [
            (lambda value: exact_code(value)[0]) if name in profile.code_columns else number_of
            for name in schema.numbers
        ]
        self._spellings = Spellings([*profile.named, *schema.position])
        self._label_spellings = Spellings([profile.id, profile.label, *LABEL_FIELDS])
        self._roles = profile.id, profile.time, profile.amount
        self._order = KeyOrder(schema.numbers, schema.texts, self._roles, self._spellings)
        self._unsampled = _SAMPLE_EVERY
        self._nothing = Decoded(blank_rows(schema, []), [], {})

    def transactions(self, messages: Sequence[bytes | None]) -> Decoded:
        return self._decode(messages, paying=True)

    def identities(self, messages: Sequence[bytes | None]) -> Decoded:
        return self._decode(messages, paying=False)

    def label(self, message: bytes | None) -> tuple[str, Report]:
        """Raises Rejected."""
        document, label = _respelled(self._label_spellings, parse(message), message), self.profile.label
        id_ = self._id(document)
        retracted = self._field(document, "retracted", flag_of) == 1
        fraud = 0 if retracted else self._required(document, label, number_of)
        if fraud not in (0, 1):
            raise Rejected("bad-value", f"{label} is {fraud:g}, expected 1 or 0.")
        reported_at = self._field(document, "reported_at", self.profile.clock.read)
        source = self._field(document, "source", short_text)
        at = None if math.isnan(reported_at) else self._in_range("reported_at", reported_at, document)
        return id_, Report(fraud == 1, at, source and source.lower(), retracted)

    def _decode(self, messages: Sequence[bytes | None], paying: bool) -> Decoded:
        if not messages:
            return self._nothing
        words: dict[int, str] = {}
        plain, secret = Tokens(words), Tokens(words, secret=True)
        tables = [(secret if hidden else plain).__getitem__ for hidden in self._secret]
        width, read_time = len(self.schema.numbers), self.profile.clock.read
        earliest, latest = self.profile.times
        pack_numbers, no_identity, paid = self._pack_numbers, self._no_identity, (math.nan, math.nan)
        own_tables = tables[(head := len(no_identity)) :]
        kept, ids, payments, numbers, tokens = [], [], list[float](), [], []
        rejects: dict[int, Rejected] = {}
        for at, (own_numbers, texts, (own_id, when, sum_)) in self._values(messages, rejects):
            try:
                if (id_ := short_text(own_id)) is None or type(own_id) is bool:
                    raise ValueError
                if paying:
                    paid = read_time(when), number_of(sum_)
                    if not earliest <= paid[0] <= latest or paid[1] != paid[1]:
                        raise ValueError
                    if type(when) is bool or type(sum_) is bool:
                        raise ValueError
                try:
                    row_numbers = pack_numbers(*own_numbers)
                except (struct.error, OverflowError):
                    row_numbers = self._odd_numbers(own_numbers)
                if texts[:head] == no_identity:
                    row_tokens = self._pack_own_tokens(*map(call, own_tables, texts[head:]))
                else:
                    row_tokens = self._pack_tokens(*map(call, tables, texts))
            except (TypeError, ValueError):
                rejects[at] = self._fault(messages[at], paying)
                continue
            kept.append(at)
            ids.append(id_)
            payments.extend(paid)
            numbers.append(row_numbers)
            tokens.append(row_tokens)
        time, amount = np.array(payments, np.float64).reshape(-1, 2).T.copy()
        matrix = np.frombuffer(bytearray().join(numbers), np.float32).reshape(len(ids), width)
        codes = np.frombuffer(bytearray().join(tokens), np.int64).reshape(len(ids), len(tables))
        rows = Rows(self.schema, ids, time, amount, matrix, codes, words)
        return self._check_large(Decoded(rows, kept, rejects), messages)

    def _values(
        self, messages: Sequence[bytes | None], rejects: dict[int, Rejected]
    ) -> Iterator[tuple[int, Picked]]:
        """Each readable message's place and values."""
        read, samples = self._order.reader, list[list[str]]()
        for at, message in enumerate(messages):
            self._unsampled += 1
            if read and self._unsampled < _SAMPLE_EVERY and message and len(message) <= MAX_BYTES:
                try:
                    values = read(message)
                except ValueError:  # Nested, not quite JSON, or with a key that is new.
                    pass
                else:
                    yield at, values
                    continue
            try:
                document = _respelled(self._spellings, written := _parse_quickly(message), message)
                texts = tuple(map(document.get, self.schema.texts))
                if float in map(type, texts) and message and _PAST_64_BITS.search(message):
                    texts = tuple(map(self._document(message).get, self.schema.texts))
            except Rejected as reject:
                rejects[at] = reject.with_traceback(None)
                continue
            if len(samples) < _MOST_SAMPLES and (self._unsampled >= _SAMPLE_EVERY or read):
                samples.append(list(written))
                self._unsampled = 0
            numbers = tuple(map(document.get, self.schema.numbers, repeat(math.nan)))
            yield at, (numbers, texts, tuple(map(document.get, self._roles)))
        # Learning can take some milliseconds, which only a busy worker wins back.
        self._order.learn(samples if len(messages) >= _BUSY else ())

    def _fault(self, message: bytes | None, paying: bool) -> Rejected:
        """Goes through a message that failed, field by field, to name the one at fault."""
        try:
            document = self._document(message)
            self._id(document)
            if paying:
                self._payment(document)
            for name, read in zip(self.schema.numbers, self._readers, strict=True):
                self._field(document, name, read)
            for name in self.schema.texts:
                self._field(document, name, text_of)
        except Rejected as reject:
            return reject.with_traceback(None)
        return Rejected("bad-value", "A value cannot be read.")

    def _check_large(self, decoded: Decoded, messages: Sequence[bytes | None]) -> Decoded:
        """Reads long codes again with all their digits, and sets aside other numbers that are too large."""
        rows, names = decoded.rows, self.schema.numbers
        if not (large := np.abs(rows.numbers) >= LONG).any():
            return decoded
        codes = [at for at, name in enumerate(names) if name in self.profile.code_columns]
        for row in np.flatnonzero(large[:, codes].any(axis=1)).tolist():
            try:
                document = self._document(messages[decoded.kept[row]])
                for at in filter(large[row].__getitem__, codes):
                    rows.numbers[row, at], text = self._field(document, names[at], exact_code)
                    if text:
                        rows.set_long_code(names[at], row, text)
            except Rejected as reject:
                decoded.rejects[decoded.kept[row]] = reject.with_traceback(None)
        huge = np.abs(rows.numbers) > LARGEST
        for row in np.flatnonzero(huge.any(axis=1)).tolist():
            reason = (
                f"{names[huge[row].argmax()]} is too large, expected a finite number within ±{LARGEST:g}."
            )
            decoded.rejects.setdefault(decoded.kept[row], Rejected("bad-value", reason))
        good = [row for row, at in enumerate(decoded.kept) if at not in decoded.rejects]
        return Decoded(rows.take(good), [decoded.kept[row] for row in good], decoded.rejects)

    def _document(self, message: bytes | None) -> Document:
        return _respelled(self._spellings, parse(message), message)

    def _odd_numbers(self, values: tuple[Any, ...]) -> bytes:
        """The slower way, for nulls and for numbers written as text."""
        try:
            return self._pack_numbers(*[math.nan if v is None or v == "" else float(v) for v in values])
        except (TypeError, ValueError, OverflowError):
            return self._pack_numbers(*map(call, self._readers, values))

    def _id(self, document: Document) -> str:
        return str(self._required(document, self.profile.id, short_text))

    def _payment(self, document: Document) -> tuple[float, float]:
        profile = self.profile
        time = self._in_range(
            profile.time, self._required(document, profile.time, profile.clock.read), document
        )
        return time, self._required(document, profile.amount, number_of)

    def _in_range(self, name: str, time: float, document: Document) -> float:
        earliest, latest = self.profile.times
        if earliest <= time <= latest:
            return time
        limits = " to ".join(str(self.profile.clock.write(limit)) for limit in (earliest, latest))
        raise Rejected(
            "bad-time", f"{name} is {self._shown(document, name)}, outside the profile's range of {limits}."
        )

    def _required(self, document: Document, name: str, read: Callable[[object], Value]) -> Value:
        value = self._field(document, name, read)
        if value is None or value != value:
            raise Rejected("missing-field", f"{name} is missing.")
        if type(document[name]) is bool and name != self.profile.label:
            raise Rejected("bad-value", f"{name} is {self._shown(document, name)}, expected a value.")
        return value

    def _field(self, document: Document, name: str, read: Callable[[object], Value]) -> Value:
        try:
            return read(document.get(name))
        except ValueError as error:
            raise Rejected("bad-value", f"{name} is {self._shown(document, name)}, {error}.") from None

    def _shown(self, document: Document, name: str) -> str:
        if type(value := document[name]) in (dict, list):
            return "an object" if type(value) is dict else "a list"
        return "not usable" if name in self.profile.secret else json.dumps(value)[:60]
