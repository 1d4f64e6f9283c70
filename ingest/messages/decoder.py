"""Messages into rows and reports. A message that cannot be right is set aside alone."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from features.labels import Report
from features.profile import Profile, Schema
from features.rows import Rows, Tokens, blank_rows
from features.values import LARGEST, LONG, Code, exact_code, flag_of, short_text, text_of
from ingest.conversions import conversion
from ingest.currencies import NO_RATE, convert
from ingest.messages.connect_format import FLAT_MARKS, refuse_change
from ingest.messages.fields import Document, Fields, Rejected
from ingest.messages.json_format import MAX_BYTES, parse, parse_quickly
from ingest.messages.key_order import KeyOrder, Picked
from ingest.messages.unwrapping import Registry, Unwrapper
from ingest.notations import read_number
from ingest.spellings import Spellings, joined

if TYPE_CHECKING:
    from ingest.messages.tabulating import Tabulator

LABEL_FIELDS = ("source", "reported_at", "retracted")
"""What a label may hold besides the id and the label itself."""
_SAMPLE_EVERY, _MOST_SAMPLES = 1024, 32
"""How often a message's key order is looked at, and how many times in one batch at most."""
_BUSY = 20
_NO_CODE: Code = math.nan, None


@dataclass(frozen=True)
class Decoded:
    rows: Rows
    kept: list[int]
    """Each row's place among the messages."""
    rejects: dict[int, Rejected]

    def without_rejects(self) -> Decoded:
        good = [row for row, at in enumerate(self.kept) if at not in self.rejects]
        return Decoded(self.rows.take(good), [self.kept[row] for row in good], self.rejects)


class Decoder:
    """Reads the three input topics, with names in any spelling. Unknown fields are passed over."""

    def __init__(self, profile: Profile, schema: Schema, registry: Registry | None = None) -> None:
        self.profile, self._fields = profile, Fields(profile)
        self._unwrap = Unwrapper(profile, registry, takes_updates=True).one
        self._spellings = Spellings([profile.id, profile.label, *LABEL_FIELDS])
        self.transactions = RowDecoder(profile, schema, True, registry).decode
        self.identities = RowDecoder(profile, profile.identity_schema, False, registry).decode

    def id_in(self, message: bytes | None) -> str:
        """That of a message of any input topic. Raises Rejected."""
        return self._fields.required(
            self.profile.id, self._document(message).get(self.profile.id), short_text
        )

    def _document(self, message: bytes | None) -> Document:
        return _respelled(self._spellings, parse(plain := self._unwrap(message)), plain)

    def label(self, message: bytes | None) -> tuple[str, Report]:
        """Raises Rejected."""
        profile, fields = self.profile, self._fields
        get = self._document(message).get
        id_ = fields.required(profile.id, get(profile.id), short_text)
        retracted = fields.optional("retracted", get("retracted"), flag_of) == 1
        fraud = 0 if retracted else fields.required(profile.label, get(profile.label), flag_of)
        untimed = math.isnan(fields.optional("reported_at", get("reported_at"), profile.clock.read))
        source = fields.optional("source", get("source"), short_text)
        reported_at = None if untimed else fields.time("reported_at", get("reported_at"))
        return id_, Report(fraud == 1, reported_at, source and source.lower(), retracted)


class RowDecoder:
    def __init__(
        self,
        profile: Profile,
        schema: Schema,
        has_payment: bool,
        registry: Registry | None,
        learner: Tabulator | None = None,
    ) -> None:
        """The learner sees each message that may have a new field, and each value that is passed over."""
        self._learner, self._unwrapper = learner, Unwrapper(profile, registry, takes_updates=not has_payment)
        self.profile, self.schema, self._has_payment = profile, schema, has_payment
        self._fields = Fields(profile)
        self._pack_numbers = struct.Struct(f"{len(schema.numbers)}{schema.number_type}").pack
        self._pack_tokens = struct.Struct(f"{len(schema.texts)}q").pack
        # The identity's texts come first, and a transaction seldom carries any.
        self._no_identity = (None,) * (head := len(profile.identity_schema.texts))
        self._pack_own_tokens = struct.Struct(f"{8 * head}x{len(schema.texts) - head}q").pack
        self._texts = list(map(schema.field, schema.texts))
        self._conversions = [conversion(profile, profile.clock, schema, name) for name in schema.texts]
        self._readers = [
            self._reader(
                name, (lambda value: exact_code(value)[0]) if name in schema.exact else read_number, math.nan
            )
            for name in schema.numbers
        ]
        self._spellings = Spellings([*profile.named, *schema.position, *self._texts])
        self._roles = profile.id, profile.time, profile.amount, *FLAT_MARKS, *profile.time_columns
        self._order = KeyOrder(schema.numbers, self._texts, self._roles, self._spellings)
        self._unsampled = _SAMPLE_EVERY
        self._nothing = Decoded(blank_rows(schema, []), [], {})

    def _reader[Value](
        self, column: str, read: Callable[[object], Value], missing: Value
    ) -> Callable[[object], Value]:
        """A rule must not make a dead letter of a payment that would have been scored without it."""

        def leniently(value: object) -> Value:
            try:
                return read(value)
            except ValueError:
                if self._learner:
                    self._learner.cannot_read(column, value)
                return missing

        return leniently if column in self.schema.optional else read

    def decode(self, messages: Sequence[bytes | None]) -> Decoded:
        if not messages:
            return self._nothing
        vocabulary: dict[int, str] = {}
        lookups = {convert: Tokens(vocabulary, convert).__getitem__ for convert in set(self._conversions)}
        tables = [lookups[convert] for convert in self._conversions]
        own_tables = tables[(head := len(self._no_identity)) :]
        fields, profile, payment = self._fields, self.profile, (math.nan, math.nan)
        kept, ids, payments, numbers, tokens = [], [], list[float](), [], []
        rejects: dict[int, Rejected] = {}
        messages = self._unwrapper.all(messages, rejects)
        for at, (own_numbers, texts, roles) in self._values(messages, rejects):
            try:
                id_ = fields.required(profile.id, roles[0], short_text)
                if self._has_payment:
                    if roles[3] or roles[4]:
                        refuse_change(roles[3], roles[4])
                    time = fields.optional(profile.time, roles[5:], joined) if roles[1] is None else roles[1]
                    payment = fields.time(profile.time, time), fields.amount(roles[2])
                try:
                    row_numbers = self._pack_numbers(*own_numbers)
                except struct.error, OverflowError:
                    row_numbers = self._odd_numbers(own_numbers)
                try:
                    if texts[:head] == self._no_identity:
                        row_tokens = self._pack_own_tokens(*map(call, own_tables, texts[head:], strict=False))
                    else:
                        row_tokens = self._pack_tokens(*map(call, tables, texts, strict=False))
                except TypeError, ValueError:
                    row_tokens = self._odd_texts(texts, tables)
            except Rejected as reject:
                rejects[at] = reject.with_traceback(None)
                continue
            kept.append(at)
            ids.append(id_)
            payments.extend(payment)
            numbers.append(row_numbers)
            tokens.append(row_tokens)
        times, amounts = np.array(payments, np.float64).reshape(-1, 2).T.copy()
        flat = np.frombuffer(bytearray().join(numbers), self.schema.number_type)
        matrix = flat.reshape(len(ids), len(self._readers))
        codes = np.frombuffer(bytearray().join(tokens), np.int64).reshape(len(ids), len(tables))
        rows = Rows(self.schema, ids, times, amounts, matrix, codes, vocabulary)
        decoded = Decoded(rows, kept, rejects)
        if self._has_payment and profile.rates:
            decoded = self._converted(decoded)
        return self._check_large(decoded, messages)

    def _converted(self, decoded: Decoded) -> Decoded:
        rows, column = decoded.rows, str(self.profile.currency)
        if not (unknown := np.flatnonzero(np.isnan(convert(self.profile, rows))).tolist()):
            return decoded
        for row in unknown:
            code = rows.vocabulary.get(rows.token(column).item(row), "missing")
            decoded.rejects[decoded.kept[row]] = Rejected("no-rate", f"{column} is {code[:20]}, {NO_RATE}.")
        return decoded.without_rejects()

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
                document = _respelled(self._spellings, written := parse_quickly(message), message)
                exact = map(document.get, (self.profile.id, *self._texts))
                if any(type(value) is float and abs(value) >= 2**63 for value in exact):
                    document = self._document(message)
            except Rejected as reject:
                rejects.setdefault(at, reject.with_traceback(None))
                continue
            if self._learner:
                self._learner.see(written, _is_nested(message))
            if len(samples) < _MOST_SAMPLES and (self._unsampled >= _SAMPLE_EVERY or read):
                samples.append(list(written))
                self._unsampled = 0
            numbers = tuple(map(document.get, self.schema.numbers, repeat(math.nan)))
            texts = tuple(map(document.get, self._texts))
            yield at, (numbers, texts, tuple(map(document.get, self._roles)))
        # Learning can take some milliseconds, which only a busy worker wins back.
        self._order.learn(samples if len(messages) >= _BUSY else ())

    def _check_large(self, decoded: Decoded, messages: Sequence[bytes | None]) -> Decoded:
        """Reads long codes again with all their digits, and sets aside other numbers that are too large."""
        rows, names = decoded.rows, self.schema.numbers
        limit = LARGEST if self.schema.wide else LONG
        if not (large := (rows.numbers >= limit) | (rows.numbers <= -limit)).any():
            return decoded
        codes = [at for at, name in enumerate(names) if name in self.schema.exact]
        for row in np.flatnonzero(large[:, codes].any(axis=1)).tolist():
            try:
                document = self._document(messages[decoded.kept[row]])
                for at in filter(large[row].__getitem__, codes):
                    read = self._reader(names[at], exact_code, _NO_CODE)
                    rows.numbers[row, at], text = self._fields.optional(
                        names[at], document.get(names[at]), read
                    )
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
        return decoded.without_rejects()

    def _document(self, message: bytes | None) -> Document:
        return _respelled(self._spellings, parse(message), message)

    def _odd_texts(self, values: tuple[Any, ...], tables: list[Callable[[object], int]]) -> bytes:
        """The slower way, which names the field at fault."""
        readers = (
            self._reader(column, partial(_token, table), 0)
            for column, table in zip(self.schema.texts, tables, strict=True)
        )
        return self._pack_tokens(*map(self._fields.optional, self._texts, values, readers, strict=False))

    def _odd_numbers(self, values: tuple[Any, ...]) -> bytes:
        """The slower way, for nulls and for numbers written as text."""
        try:
            return self._pack_numbers(*[math.nan if v is None or v == "" else float(v) for v in values])
        except TypeError, ValueError, OverflowError:
            return self._pack_numbers(
                *map(self._fields.optional, self.schema.numbers, values, self._readers, strict=False)
            )


def _token(table: Callable[[object], int], value: object) -> int:
    return table(text_of(value))


def _is_nested(message: bytes | None) -> bool:
    return message is not None and message.find(b"{", 1) > 0


def _respelled(spellings: Spellings, document: Document, message: bytes | None) -> Document:
    try:
        return spellings.respell(document, nested=_is_nested(message))
    except ValueError as error:
        raise Rejected("bad-value", str(error)) from None
