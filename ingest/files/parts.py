"""Several files as one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

import pyarrow as pa

from features.errors import BadInput
from ingest.files.cells import Cells
from ingest.files.formats import Format, JsonLines
from ingest.spellings import fold


class Parts:
    """A `Format`. A folder's name such as country=DE gives its files a column, as in Hive and Spark."""

    def __init__(self, name: str, parts: Sequence[Format]) -> None:
        self.name, self._parts = name, parts
        self._folders = [_folder_columns(part.name.removeprefix(name)) for part in parts]
        held = [[*part.header, *folders] for part, folders in zip(parts, self._folders, strict=True)]
        spellings = {fold(column): column for columns in reversed(held) for column in columns}
        self.header: Sequence[str] = list(spellings.values())
        for part, columns in zip(parts, held, strict=True):
            # JSON leaves out what is missing.
            if not isinstance(part, JsonLines) and spellings.keys() - set(map(fold, columns)) - {""}:
                other = next(own for own in parts if {*map(fold, own.header)} != {*map(fold, part.header)})
                raise BadInput(
                    f"{part.name} and {other.name} have different columns, so they are not one table. "
                    f"Name the ones to read, as in {other.name}."
                )

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        wanted = {name: fold(self.header[at]) for name, at in {**texts, **numbers}.items()}
        for part, folders in zip(self._parts, self._folders, strict=True):
            places = {fold(column): at for at, column in enumerate(part.header)}
            own_texts, own_numbers = (
                {name: places[wanted[name]] for name in kind if wanted[name] in places}
                for kind in (texts, numbers)
            )
            fixed = {fold(column): value for column, value in folders.items()}
            for cells in part.read(own_texts or {"": 0}, own_numbers):
                others = {
                    name: pa.repeat(pa.scalar(fixed.get(wanted[name]), pa.string()), cells.count)
                    for name in wanted.keys() - cells.columns.keys()
                }
                yield replace(cells, columns={**cells.columns, **others})


def _folder_columns(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in PurePath(path).parent.parts if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}
