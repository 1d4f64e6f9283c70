"""The formats that a table comes in, told apart by their first bytes."""

import codecs
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import msgspec
import pyarrow as pa

from features.errors import BadInput
from ingest.files.cells import Cells, Column
from ingest.files.delimited import Delimited, blocks, decoded, place
from ingest.files.locations import Location
from ingest.spellings import flattened

LARGEST_ARRAY = 512 << 20
"""Bytes of a JSON array, which is held whole."""


class Format(Protocol):
    name: str
    header: Sequence[str]
    """The columns as the file spells them. A nested one is a dotted path."""

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        """The columns at these places of the header, under these names."""


def open_format(location: Location, known: Callable[[str], bool], encoding: str | None = None) -> Format:
    """The encoding is that of delimited text. JSON, Parquet and workbooks have their own."""
    with location.open() as stream:
        start = stream.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"PAR1"):
        return Parquet(location)
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        return JsonArray(location)
    if start.startswith(b"{"):
        return JsonLines(location)
    return Delimited(replace(location, encoding=encoding), known)


class Parquet:
    def __init__(self, location: Location) -> None:
        import pyarrow.parquet

        self.location, self.name = location, location.name
        self._open = partial(pyarrow.parquet.ParquetFile, buffer_size=1 << 16, pre_buffer=False)
        with location.open() as stream:
            self.header: Sequence[str] = _flat(self._open(stream).schema_arrow.empty_table()).column_names

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        paths = {name: self.header[at] for name, at in {**texts, **numbers}.items()}
        done = 0
        with self.location.open() as stream:
            for batch in self._open(stream).iter_batches(8192, columns=[*paths.values()], use_threads=False):
                table = _flat(pa.table(batch))
                columns = {name: simple_column(table[path], name in texts) for name, path in paths.items()}
                yield Cells(columns, len(table), partial(self._where, done))
                done += len(table)

    def _where(self, before: int, row: int) -> str:
        return f"{self.location.name} row {before + row + 1}"


def _flat(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def simple_column(chunks: pa.ChunkedArray, exact: bool) -> Column:
    """A column as numbers, flags or text. A 32-bit 68.95 is exactly that only by way of its text."""
    column = chunks.combine_chunks()
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    kind = column.type
    if pa.types.is_nested(kind):
        return column.to_pylist()
    plain = pa.types.is_floating(kind) and (kind == pa.float64() or not exact)
    return column if plain or pa.types.is_boolean(kind) else column.cast(pa.string())


class JsonLines:
    def __init__(self, location: Location) -> None:
        self.location, self.name = location, location.name
        # A missing value is often left out, so a column may first appear on the last line.
        first: dict[str, object] = {}
        for _, _, objects in self._blocks():
            for fields in objects:
                if not fields.keys() <= first.keys():
                    first = fields | first
        parents = {name[:at] for name in first for at, letter in enumerate(name) if letter == "."}
        self.header: Sequence[str] = [
            name for name in first if name not in parents or first[name] is not None
        ]

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        paths = {name: self.header[at] for name, at in {**texts, **numbers}.items()}
        for offset, lines, objects in self._blocks():
            rows = (map(fields.get, paths.values()) for fields in objects)
            columns = dict(zip(paths, map(list, zip(*rows, strict=True)), strict=True))
            yield Cells(columns, len(objects), partial(self._where, offset, lines))

    def _blocks(self) -> Iterator[tuple[int, list[int], list[dict[str, Any]]]]:
        for offset, block in blocks(self.location, lambda data: data.rfind(b"\n") + 1):
            lines, objects = [], []
            for number, line in enumerate(decoded(self.location, offset, block).lstrip("\ufeff").split("\n")):
                try:
                    fields = _object(line) if line.strip() else None
                except ValueError, RecursionError:
                    cause = "is not one whole JSON object. The line or the file may be cut short"
                    raise BadInput(f"{place(self.location, offset, number)} {cause}.") from None
                if fields:
                    lines.append(number)
                    objects.append(fields)
            if objects:
                yield offset, lines, objects

    def _where(self, offset: int, lines: list[int], row: int) -> str:
        return place(self.location, offset, lines[row])


class JsonArray(JsonLines):
    def __init__(self, location: Location) -> None:
        with location.open() as stream:
            content = stream.read(LARGEST_ARRAY + 1)
        if len(content) > LARGEST_ARRAY:
            raise BadInput(
                f"{location.name} is one JSON array of over {LARGEST_ARRAY >> 20} MB. Use JSON Lines."
            )
        try:
            self._objects = [
                dict(flattened(own)) for own in json.loads(decoded(location, 0, content).lstrip("\ufeff"))
            ]
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{location.name} is not whole JSON, and may be cut short: {error}.") from None
        except AttributeError:
            raise BadInput(f"{location.name} is a JSON array of other things than objects.") from None
        super().__init__(location)

    def _blocks(self) -> Iterator[tuple[int, list[int], list[dict[str, Any]]]]:
        return (
            (start, [], self._objects[start : start + 8192]) for start in range(0, len(self._objects), 8192)
        )

    def _where(self, offset: int, lines: list[int], row: int) -> str:
        return f"{self.name} item {offset + row + 1}"


def _object(line: str) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(line)
    except msgspec.DecodeError:
        # Python's own writer puts a bare NaN for a missing number, and only its own reader takes that.
        fields = json.loads(line)
    if not isinstance(fields, dict):
        raise ValueError
    return dict(flattened(fields)) if line.count("{") > 1 else fields
