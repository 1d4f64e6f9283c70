"""A table of any format, with its columns under the names that a profile or a bundle gives them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.clock import Clock
from features.dates import order_among, short_dates, year_may_be_first
from features.errors import BadInput
from features.rows import Integers
from ingest.files.cells import Cells, Column
from ingest.files.formats import Format, open_format
from ingest.files.locations import Found
from ingest.files.parts import Parts
from ingest.spellings import fold, joined

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_ROW_NUMBERS = ("index", "level_0", "X")
"""What pandas and R call row numbers that were once made a column."""


class Table:
    def __init__(
        self,
        source: Found | Format,
        names: Sequence[str] = (),
        secret: Sequence[str] = (),
        encoding: str | None = None,
    ) -> None:
        folded = set(map(fold, names))
        if isinstance(source, Found):
            parts = [open_format(own, lambda cell: fold(cell) in folded, encoding) for own in source.parts]
            in_folders = "=" in parts[0].name.removeprefix(source.name)
            source = Parts(source.name, parts) if parts[1:] or in_folders else parts[0]
        self.name, self._format, self._secret = source.name, source, secret
        self.clock = Clock("datetime")
        self._made: dict[str, tuple[Sequence[str], Callable[[Cells, int], Column]]] = {}
        """Columns that the file lacks: what each is made of, and how, given the count of rows before."""
        # Where no known name is in it, what was taken for the header may be a row, with a secret.
        self._quotable = not secret or not folded.isdisjoint(map(fold, self._format.header))
        self._spelled: set[str] = set()
        self.places: dict[str, int] = {}
        """Each column's place in the file's header."""
        for at, name in enumerate(cell.strip() for cell in self._format.header):
            if name in self.places:
                which = f"named {name}" if self._quotable else "of one name, or no header"
                raise BadInput(f"{self.name} has two columns {which}. Rename or remove one.")
            if name in names or not (_UNNAMED.fullmatch(name) or (name in _ROW_NUMBERS and not self.places)):
                self.places[name] = at
        self.spell(names)

    def __contains__(self, name: str) -> bool:
        return name in self.places or name in self._made

    def number_rows(self, name: str, prefix: str) -> None:
        """Adds a column that counts the rows from 1."""

        def numbers(cells: Cells, before: int) -> Column:
            texts = pa.arange(before + 1, before + 1 + cells.count).cast(pa.string())
            return pc.binary_join_element_wise(prefix, texts, "")

        self._made[name] = list(self.places)[:1], numbers

    def join_columns(self, name: str, parts: Sequence[str]) -> None:
        """Adds a column that holds a time's parts."""

        def join(cells: Cells, _: int) -> Column:
            columns = (cells.distinct(part, cells.text) for part in parts)
            return list(map(joined, zip(*(np.array(own, object)[at] for at, own in columns), strict=True)))

        self.need(parts, "The profile's time_columns names it.")
        self._made[name] = parts, join

    def set_clock(self, clock: Clock, columns: Iterable[str]) -> None:
        """Unless it has an order of day and month, the dates of these columns may show one."""
        self.clock, dates = clock, set[tuple[str, ...]]()
        columns = [name for name in columns if name in self]
        for cells in self.read(columns) if columns and not clock.dates.order else ():
            dates.update(*(short_dates(cells.values(name)) for name in columns))
            # Dates of two-digit years show only as a whole whether the year comes first.
            year_is_last = any(int(last) > 31 or int(middle) > 12 for _, middle, last in dates)
            if not dates or (year_is_last and order_among(dates)):
                break
        if year_may_be_first(dates):
            raise BadInput(
                f"{self.name} has dates in which the year may come first or last. "
                'Set date_order = "ymd" or "dmy" in the profile, or give `profile` --date-order.'
            )
        if dates:
            self.clock = replace(clock, dates=replace(clock.dates, order=order_among(dates)))

    def spell(self, names: Iterable[str]) -> None:
        """From now on, call each column that is one of these names in another spelling by that name."""
        names = list(names)
        self._spelled.update(name for name in names if name in self.places)
        free: dict[str, list[str]] = {}
        for name in self.places:
            if name not in self._spelled:
                free.setdefault(fold(name), []).append(name)
        for name in names:
            if name not in self.places and (found := free.pop(fold(name), None)):
                if len(found) > 1:
                    raise BadInput(f"{self.name}: {' and '.join(found)} could both be {name}. Rename one.")
                self.places[name] = self.places.pop(found[0])
                self._spelled.add(name)

    def need(self, names: Iterable[str], reason: str) -> None:
        if lacking := [name for name in names if name not in self]:
            has = f"Its columns are {listed(list(self.places))}." if self._quotable else "Has it a header?"
            raise BadInput(f"{self.name} has no column {listed(lacking)}. {reason} {has}")

    def read(self, texts: Iterable[str], numbers: Iterable[str] = ()) -> Iterator[Cells]:
        """Those of these columns that the table has. One of `texts` must be."""
        texts, done = list(texts), 0
        made = {name: self._made[name] for name in texts if name in self._made}
        texts += [part for parts, _ in made.values() for part in parts]
        exact = {name: self.places[name] for name in texts if name in self.places}
        rest = {name: self.places[name] for name in numbers if name in self.places and name not in exact}
        for cells in self._format.read(exact, rest):
            columns = {name: make(cells, done) for name, (_, make) in made.items()}
            yield replace(cells, columns={**cells.columns, **columns}, secret=self._secret, clock=self.clock)
            done += cells.count

    def wordy(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that hold text in their first rows, as against numbers with a slip."""
        cells = next(self.read(self.places), None) if names else None
        return list(filter(cells.is_wordy, names)) if cells else []

    def refuse_repeats(self, id_column: str, hashes: Integers) -> None:
        """Raises BadInput if an id comes twice, given the sorted hashes of all ids."""
        repeated = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        first: dict[str, int] = {}
        done = 0
        for cells in self.read([id_column]) if repeated else ():
            for row, id_ in enumerate(cells.ids(id_column)):
                if hash(id_) in repeated and first.setdefault(id_, done + row) != done + row:
                    other = self._where(id_column, first[id_]).removeprefix(f"{self.name} ")
                    raise cells.fault(row, id_column, f"the same as on {other}. Each id may come only once")
            done += cells.count

    def _where(self, id_column: str, row: int) -> str:
        for cells in self.read([id_column]):
            if row < cells.count:
                break
            row -= cells.count
        return cells.where(row)


def hashed(ids: list[str]) -> Integers:
    """Stand-ins for ids that take 8 bytes each, and hold only within this process."""
    return np.fromiter(map(hash, ids), np.int64, len(ids))


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(name if len(name) <= 60 else f"{name[:57]}..." for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
