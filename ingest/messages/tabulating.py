"""Decodes all that messages hold, for the archive. A worker passes over what its model does not read."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from more_itertools import sliced

from features.profile import Profile, Schema
from features.values import text_of
from ingest.messages.decoder import Decoded, RowDecoder
from ingest.messages.fields import Document
from ingest.messages.unwrapping import Registry
from ingest.spellings import flattened, fold

log = logging.getLogger(__name__)

MOST_COLUMNS = 2000
_LONGEST_NAME = 200
_SAMPLE = 1024


def whole_schema(profile: Profile, needed: Schema, numbers: Iterable[str], texts: Iterable[str]) -> Schema:
    """What the profile needs and these further columns, at 64 bits. An unreadable value is no fault."""
    fields = [field for field in map(needed.field, needed.texts) if field not in needed.numbers]
    all_texts = dict.fromkeys(
        [*needed.texts, *fields, *(name for name in texts if name not in needed.numbers)]
    )
    all_numbers = dict.fromkeys([*needed.numbers, *(name for name in numbers if name not in all_texts)])
    optional = frozenset([*all_numbers, *all_texts]) - {profile.amount}
    return Schema(tuple(all_numbers), tuple(all_texts), needed.readings, optional, optional, wide=True)


def is_left_out(profile: Profile, column: str, also: Collection[str]) -> bool:
    """An ignored column may be one that must never be stored."""
    return column in profile.roles or (column in profile.ignored and column not in also)


class Tabulator:
    """A column that the profile does not declare holds numbers, until a text shows otherwise."""

    def __init__(
        self, profile: Profile, has_payment: bool, also: Collection[str], registry: Registry | None = None
    ) -> None:
        """`also` names the ignored columns to keep."""
        self._profile, self._has_payment, self._also = profile, has_payment, also
        self._registry = registry
        self._needed = profile.schema() if has_payment else profile.identity_schema
        self._names = {fold(name): name for name in reversed(profile.named)}
        self._seen = set[str]()
        self._is_text: dict[str, bool] = {}
        self._decoder: RowDecoder | None = None
        self._lost = Counter[str]()
        self.unreadable = Counter[str]()
        """How many values of each column were left out."""

    def decode(self, messages: Sequence[bytes | None]) -> Decoded:
        while True:
            decoder = self._decoder or self._new_decoder(messages[:: len(messages) // _SAMPLE + 1])
            self._lost = Counter[str]()
            decoded = decoder.decode(messages)
            if self._decoder is decoder:  # Else it has learnt of a column, and must read them again.
                self.unreadable += self._lost
                return decoded

    def _new_decoder(self, sample: Sequence[bytes | None]) -> RowDecoder:
        """From the sample it learns most columns and their order, before it reads a whole batch."""
        while not self._decoder:
            texts = [name for name, is_text in self._is_text.items() if is_text]
            schema = whole_schema(self._profile, self._needed, self._is_text, texts)
            decoder = self._decoder = RowDecoder(
                self._profile, schema, self._has_payment, self._registry, self
            )
            for part in sliced(sample, _SAMPLE // 4):
                decoder.decode(part)
        return self._decoder

    def see(self, document: Document, nested: bool) -> None:
        if not nested and self._seen.issuperset(document):
            return
        for field, value in flattened(document):
            if field not in self._seen:
                self._learn(field, value)

    def _learn(self, field: str, value: object) -> None:
        # An object that is keyed by ids would bring new columns without end.
        if len(self._seen) >= MOST_COLUMNS or not 0 < len(field.strip()) <= _LONGEST_NAME:
            self._lost["fields past the limits"] += 1
            return
        self._seen.add(field)
        profile, name = self._profile, self._names.setdefault(fold(field), field.strip())
        belongs = self._has_payment or name in profile.identity
        if belongs and name not in self._is_text and not is_left_out(profile, name, self._also):
            has_leading_zero = isinstance(value, str) and value.isdigit() and value != str(int(value[:100]))
            self._is_text[name] = profile.is_text(name) or name in profile.ignored or has_leading_zero
            self._decoder = None

    def cannot_read(self, column: str, value: object) -> None:
        try:
            is_text = bool(text_of(value))
        except ValueError:
            is_text = False
        if is_text and self._is_text.get(column) is False and column not in self._needed.numbers:
            self._is_text[column], self._decoder = True, None
        elif not isinstance(value, dict):
            self._lost[column] += 1
