"""A table of any format, with its columns under the names that a profile or a bundle gives them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from features.errors import BadInput
from features.rows import Integers
from ingest.files.cells import Cells
from ingest.files.formats import Format, open_format
from ingest.files.locations import Location
from ingest.spellings import fold

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_ROW_NUMBERS = ("index", "level_0", "X")
"""What pandas and R call row numbers that were once made a column."""


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts V2 before V10, in any spelling."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", fold(name))], name


class Table:
    def __init__(
        self, source: Location | Format, names: Sequence[str] = (), secret: Sequence[str] = ()
    ) -> None:
        folded = set(map(fold, names))
        self.name = source.name
        self._secret = secret
        self._format = (
            open_format(source, lambda cell: fold(cell) in folded) if isinstance(source, Location) else source
        )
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
        return name in self.places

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
        if lacking := [name for name in names if name not in self.places]:
            has = f"Its columns are {listed(list(self.places))}." if self._quotable else "Has it a header?"
            raise BadInput(f"{self.name} has no column {listed(lacking)}. {reason} {has}")

    def read(self, texts: Iterable[str], numbers: Iterable[str] = ()) -> Iterator[Cells]:
        """Those of these columns that the table has. The first of `texts` must be one."""
        exact = {name: self.places[name] for name in texts if name in self.places}
        rest = {name: self.places[name] for name in numbers if name in self.places and name not in exact}
        return (replace(cells, secret=self._secret) for cells in self._format.read(exact, rest))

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
                    other = self._where(id_column, first[id_]).removeprefix(self.name).strip()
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
