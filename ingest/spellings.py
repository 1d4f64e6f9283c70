"""One column under many spellings of its name, in a file's header and in a message's fields."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from features.values import text_of
from ingest.messages.logical_types import scaled

_MOST_FIELDS, _LONGEST_FIELD = 5000, 200
"""What is remembered. A message that is keyed by ids would bring new fields without end."""
_MIDNIGHT = re.compile(r"[ T]00:00:00(\.0+)?(?= \d)")
_AVRO_TYPES = frozenset({"string", "int", "long", "float", "double", "boolean"})


def fold(name: str) -> str:
    """What stays of a name however it is spelled: "id-01", "ID_01" and " id 01" are one column."""
    return re.sub(r"[\s_.\-\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts V2 before V10, in any spelling."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", fold(name))], name


def unboxed(value: object) -> object:
    """Avro's JSON form writes a value that could have been null as {"string": "DE"}.

    Debezium writes a decimal of no fixed scale as {"scale": 2, "value": "CAI="}.
    """
    if type(value) is dict and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
        with suppress(ValueError, ArithmeticError):
            return scaled(value["value"], value["scale"]) if type(value["value"]) is str else value
    if type(value) is dict and len(value) == 1 and not _AVRO_TYPES.isdisjoint(value):
        return next(iter(value.values()))
    return value


def flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested objects, each under its dotted path."""
    for name, value in fields.items():
        if type(value) is dict and type(value := unboxed(value)) is dict:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def joined(parts: Any) -> str | None:
    """The time that several columns hold between them, or None if the first is missing."""
    texts = list(map(text_of, parts))
    # A column of dates often has midnight for a time.
    return _MIDNIGHT.sub("", " ".join(filter(None, texts))) if texts and texts[0] else None


def is_empty(value: object) -> bool:
    return value is None or value == "" or value != value


class Spellings:
    """Finds these columns among a message's fields, flat or nested, as a file's reader does."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = frozenset(columns)
        self._by_fold = {fold(name): name for name in reversed(columns)}
        self._stems = {folded[:end] for folded in self._by_fold for end in range(1, len(folded))}
        self._forget()

    def _forget(self) -> None:
        self._folds: dict[str, str] = {}
        self._settled = set(self._columns)
        """Fields that are no other spelling of a column."""
        self._parents = {name.partition(".")[0] for name in self._columns if "." in name}
        """Fields that could hold a column, if they were objects."""

    def column(self, field: str) -> str | None:
        """The column that a field or a dotted path stands for."""
        return field if field in self._columns else self._by_fold.get(self._fold(field))

    def respell(self, document: dict[str, Any], nested: bool) -> dict[str, Any]:
        """The document, with each column also under its own name.

        That name wins unless it is empty there, as in a table that joins two spellings. Raises ValueError
        if two other spellings disagree.
        """
        others: list[tuple[str, Any]] = []
        if not self._settled.issuperset(document):
            others = [(field, value) for field, value in document.items() if field not in self._settled]
        if nested:
            for field in [*self._parents, *dict(others)]:
                if type(value := document.get(field)) is dict:
                    others += self._inner(field, value)
            boxed = [(field, value) for field, value in document.items() if type(value) is dict]
            document = document | {field: unboxed(value) for field, value in boxed}
        return document | self._found(document, others) if others else document

    def _found(self, document: dict[str, Any], others: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        spelled: dict[str, str] = {}
        for field, boxed in others:
            value = unboxed(boxed)
            if (name := self.column(field)) is None:
                self._settle(field)
            elif is_empty(value):
                continue
            elif field == name:
                found[name], spelled[name] = value, name
            elif is_empty(document.get(name)):
                first = spelled.setdefault(name, field)
                if found.setdefault(name, value) != value and first != name:
                    raise ValueError(f"{first[:60]} and {field[:60]} could both be {name}. Send one.")
        return found

    def _settle(self, field: str) -> None:
        if (folded := self._folds.get(field)) is not None:
            self._settled.add(field)
            if folded in self._stems:
                self._parents.add(field)

    def _inner(self, path: str, fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """The paths and values inside an object, if it may hold a column."""
        if self._fold(path) in self._stems:
            for field, value in fields.items():
                yield f"{path}.{field}", value
                if type(value) is dict:
                    yield from self._inner(f"{path}.{field}", value)

    def _fold(self, field: str) -> str:
        if (folded := self._folds.get(field)) is None:
            folded = fold(field)
            if len(self._folds) >= _MOST_FIELDS:
                self._forget()
            if len(field) <= _LONGEST_FIELD:
                self._folds[field] = folded
        return folded
