"""Messages that a worker accepts, respelled so that they read as one table.

A worker passes over the fields that its model does not read, and they may hold anything. Training reads all.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from features.profile import Profile
from features.values import LONG, conceal, exact_code, number_of, text_of
from ingest.conversions import conversion
from ingest.messages.fields import Document
from ingest.spellings import flattened, fold, is_empty

MOST_COLUMNS = 5000
_SLIPS = 0.1
"""A column that the profile does not name is taken for text if more than this share of it is not numbers."""


def _code(value: object) -> float | str:
    number, text = exact_code(value)
    return text or number


_READERS: dict[str, Callable[[object], Any]] = {"text": text_of, "number": number_of, "code": _code}


class Tidier:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._named = set(profile.named)
        self._spelling = {fold(name): name for name in reversed(profile.named)}
        self._columns = {name: self._reading(name) for name in self._named}
        schema = profile.schema()
        self._parts = {
            secret: [
                (name, cut)
                for name in schema.readings
                if schema.field(name) == secret and (cut := conversion(profile, schema, name))
            ]
            for secret in profile.secret
        }
        """What expressions read of each secret, which its hash could not give."""
        self._values = Counter[str]()
        self.unreadable = Counter[str]()
        """How many values of each column were left out."""

    def tidy(self, document: Document) -> Document:
        """Flat, in one spelling and with secrets hashed, without the id, time, label and what is missing."""
        tidied = {}
        for spelled, value in flattened(document):
            name, kind = self._columns.get(spelled) or self._learn(spelled)
            if kind == "role" or (name != spelled and (name in tidied or not is_empty(document.get(name)))):
                continue
            if kind == "text" or type(value) not in (int, float) or not abs(value) < LONG:
                try:
                    value = _READERS[kind](value)
                except ValueError:
                    self.unreadable[name] += 1
                    continue
            if value is not None and value == value:
                tidied[name] = conceal(value) if name in self._profile.secret else value
                tidied |= {part: cut(value) for part, cut in self._parts.get(name, ())}
        self._values.update(tidied.keys())
        return tidied

    def wordy(self) -> list[str]:
        """The columns that proved to be text, of which the values that look like numbers must go too."""
        unnamed = ((name, count) for name, count in self.unreadable.items() if name not in self._named)
        return sorted(name for name, count in unnamed if count > _SLIPS * (count + self._values[name]))

    def _learn(self, spelled: str) -> tuple[str, str]:
        # An object that is keyed by ids would bring new columns without end.
        if len(self._columns) >= MOST_COLUMNS:
            self.unreadable[f"fields past the first {MOST_COLUMNS:,}"] += 1
            return spelled, "role"
        name = self._spelling.setdefault(fold(spelled), spelled)
        return self._columns.setdefault(spelled, self._reading(name))

    def _reading(self, name: str) -> tuple[str, str]:
        profile = self._profile
        if name in profile.roles - {profile.amount}:
            return name, "role"
        if name in profile.code_columns:
            return name, "code"
        is_text = profile.is_text(name) or profile.is_date(name) or name in profile.ignored
        return name, "text" if is_text else "number"
