"""What a table's first rows tell about each of its columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from features.dates import Dates
from features.errors import BadInput
from features.expressions.functions import network
from features.rows import Doubles, Integers
from features.values import LONG, Rounded, lost_digits
from ingest.drafting import names
from ingest.files.cells import Cells
from ingest.files.table import Table
from ingest.notations import any_number

_CELLS = 2_000_000
_NESTED = "[a list]"


@dataclass(frozen=True, eq=False)
class ColumnSample:
    name: str
    codes: Integers
    """Each row's place in `values`."""
    values: list[str | None]
    notation: Dates

    def called(self, pattern: str) -> bool:
        """Whether words of the name match, where "txAmount" and "TX_AMOUNT" are "tx amount"."""
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name))
        return bool(re.search(rf"\b({pattern})\b", " ".join(words).lower()))

    @cached_property
    def present(self) -> list[str]:
        return [value for value in self.values if value is not None]

    @property
    def uniqueness(self) -> float:
        """1 where each row has a value of its own."""
        return len(self.present) / len(self.codes)

    @property
    def filled(self) -> float:
        """The share of the rows that have a value."""
        return 1 - float((self.codes == self.values.index(None)).mean()) if None in self.values else 1.0

    @property
    def nested(self) -> bool:
        return _NESTED in self.present

    @cached_property
    def long(self) -> bool:
        """Whether it holds only digits, and some values too long for a 32-bit float."""
        digits = all(value.isascii() and value.isdigit() for value in self.present)
        return digits and any(int(value) >= LONG for value in self.present)

    @property
    def rounded(self) -> bool:
        """Whether it holds a number whose last digits a spreadsheet has dropped."""
        return any(lost_digits(value) for value in self.present)

    @cached_property
    def numbers(self) -> Doubles | None:
        return self.read(any_number)

    @cached_property
    def dates(self) -> Doubles | None:
        # A card's number is as long as a count of microseconds.
        is_code = self.long and not self.called(f"{names.TIME}|{names.BEGINNING}")
        return self.read(self.notation.read) if self.numbers is None and not is_code else None

    @property
    def mostly_dates(self) -> bool:
        return self.numbers is None and self.mostly(
            re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d|$)").match
        )

    @property
    def whole(self) -> bool:
        return self.numbers is not None and not (self.numbers % 1 > 0).any()

    def mostly(self, test: Callable[[str], object]) -> bool:
        some = self.present[:200]
        return sum(bool(test(value)) for value in some) > 0.9 * len(some)

    @cached_property
    def holds_cards(self) -> bool:
        return self.mostly(_is_card)

    @cached_property
    def holds_emails(self) -> bool:
        return self.mostly(re.compile(r"[^@\s]+@[^@\s]+").fullmatch)

    @cached_property
    def holds_ibans(self) -> bool:
        return self.mostly(re.compile(r"[A-Z]{2}\d\d( ?[A-Z\d]){11,30}").fullmatch)

    @property
    def holds_words(self) -> bool:
        """As a name or a street does, and an id does not."""
        return self.mostly(re.compile(r"[^\W\d]{2}.* \w|\w .*[^\W\d]{2}").search)

    @cached_property
    def holds_ips(self) -> bool:
        return self.mostly(lambda text: not text.isdigit() and network(text))

    def varies_within(self, other: ColumnSample) -> float:
        """The share of the other column's values that come with more than one of this column's."""
        known = np.array([value is not None for value in self.values])[self.codes]
        pairs = np.unique(other.codes[known] * len(self.values) + self.codes[known])
        return float((np.bincount(pairs // len(self.values)) > 1).sum() / len(other.values))

    def read(self, read: Callable[[object], float]) -> Doubles | None:
        try:
            return np.array(list(map(read, self.values)), np.float64)[self.codes]
        except ValueError:
            return None


def _is_card(text: str) -> bool:
    """Whether it has a card number's length and check digit."""
    if not re.fullmatch(r"[0-9]{13,19}", digits := re.sub("[ -]", "", text)):
        return False
    return sum(sum(divmod(int(digit) << at % 2, 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0


def sample(table: Table, columns: Sequence[str]) -> list[ColumnSample]:
    parts: list[Cells] = []
    for cells in table.read(columns) if columns else ():
        parts.append(cells)
        if sum(part.count for part in parts) * len(table.places) >= _CELLS:
            break
    if not parts:
        raise BadInput(f"{table.name} has a header but no rows.")
    return [_column(name, parts) for name in columns]


def _column(name: str, parts: list[Cells]) -> ColumnSample:
    def text(value: object) -> str | None:
        try:
            return parts[0].text(value)
        except Rounded:  # No fault in a quantity.
            return f"{value:.5E}" if isinstance(value, float) else str(value).strip()
        except ValueError:
            return _NESTED

    places: dict[str | None, int] = {}
    pieces = []
    for cells in parts:
        codes, texts = cells.distinct(name, text)
        pieces.append(np.array([places.setdefault(found, len(places)) for found in texts])[codes])
    return ColumnSample(name, np.concatenate(pieces), list(places), parts[0].clock.dates)
