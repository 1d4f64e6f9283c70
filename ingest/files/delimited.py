"""CSV and its kin: finding the header, delimiter and decimal mark, and parsing a block at a time."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from features.errors import BadInput
from features.values import MISSING
from ingest.files.cells import Cells
from ingest.files.locations import Location
from ingest.notations import DecimalMark, mark_of

BLOCK = 4 << 20
LONGEST_ROW = 16 << 20
_HEAD = 1 << 20
_DELIMITERS = ";\t|,"
_NOT_UTF8 = 'is not UTF-8 text. Save it as UTF-8, or set encoding in the profile: "cp1252" or "utf-16", say.'


def blocks(location: Location, whole: Callable[[bytes], int], skip: int = 0) -> Iterator[tuple[int, bytes]]:
    """The file in pieces, each with the count of bytes before it. `whole` says where whole rows end."""
    with location.open() as stream:
        stream.read(skip)
        rest = b""
        while more := stream.read(BLOCK):
            rest += more
            if end := whole(rest):
                yield skip, rest[:end]
                skip, rest = skip + end, rest[end:]
            elif len(rest) > LONGEST_ROW:
                cause = f"a row is longer than {LONGEST_ROW >> 20} MB, or a quote is never closed"
                raise BadInput(f"{place(location, skip)}: {cause}.")
        if rest:
            yield skip, rest


def place(location: Location, offset: int, more_lines: int = 0) -> str:
    """The line that holds a byte. Lines are counted only once there is a fault to report."""
    feeds = returns = 0
    with location.open() as stream:
        while offset and (data := stream.read(min(offset, BLOCK))):
            feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
            offset -= len(data)
    return f"{location.name} line {1 + (feeds or returns) + more_lines}"


def decoded(location: Location, offset: int, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        where = place(location, offset + error.start)
        raise BadInput(f"{where} {_NOT_UTF8}") from None


class Delimited:
    """`known` says whether a cell is a column's name, which tells the header from a title above it."""

    def __init__(self, location: Location, known: Callable[[str], bool]) -> None:
        self.location, self.name = location, location.name
        with location.open() as stream:
            head = stream.read(_HEAD)
        if len(head) == _HEAD:
            head = head[: _last_line_end(head, len(head))]
            if not head:
                raise BadInput(f"{location.name} line 1 is longer than {_HEAD >> 20} MB, so it is no header.")
        mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        text = decoded(location, mark, head[mark:])
        if "\0" in text[:4]:
            raise BadInput(f"{location.name} {_NOT_UTF8}")
        lines = io.StringIO(text, newline="").readlines()
        self._delimiter, header, used = _find_header(location, lines, known)
        self._start = mark + len("".join(lines[:used]).encode())
        sample = [row for _, row in islice(_records(lines[used:], self._delimiter), 200)]
        if sample and all(len(row) == len(header) + 1 for row in sample):
            # R's write.table gives its row names no heading; some programs end each row with a delimiter.
            header = ["", *header] if any(row[-1] for row in sample) else [*header, ""]
        elif sample and not header[-1].strip() and all(len(row) == len(header) - 1 for row in sample):
            header = header[:-1]
        self.header: Sequence[str] = header
        self._mark = _find_mark(sample, self._delimiter)
        inner = rb"[^\r\n%b]" % re.escape(self._delimiter.encode())
        # As in Arrow, a quote opens a value only at the start of a field.
        self._closed = re.compile(rb'(?:[^"]++|(?<=%b)"|"(?:[^"]++|"")*+")*+' % inner)
        self._blank = re.compile(rb'(?<![^\r\n])(?:[ \t\x1a%b]|"")++(?![^\r\n])' % self._delimiter.encode())

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        wanted = {**texts, **numbers}
        strings = {str(at): pa.string() for at in wanted.values()}
        typed = strings | {str(at): pa.float64() for at in numbers.values() if self._mark}
        for offset, block in blocks(self.location, self._whole, self._start):
            if b'"' in block and (end := self._closed_until(block, len(block))) < len(block):
                cause = "a quote is never closed. The file may be cut short"
                raise BadInput(f"{place(self.location, offset + end)}: {cause}.")
            table = self._parse(block, typed)
            if table is None or table.column(0).null_count:
                # Rows of nothing but delimiters become empty lines, which keeps the lines' numbers.
                tidy = self._blank.sub(b"", block)
                if not tidy.strip():
                    continue
                if (table := self._parse(tidy, typed)) is None:
                    table = self._parse(tidy, typed := strings)
                if table is None:
                    raise self._fault(offset, block)
            if table.num_rows:
                columns = dict(zip(wanted, table.combine_chunks().to_batches()[0].columns, strict=True))
                yield Cells(columns, table.num_rows, partial(self._where, offset, block), self._mark)

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        names = list(map(str, range(len(self.header))))
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=list(MISSING),
                    strings_can_be_null=True,
                    decimal_point=self._mark or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _whole(self, data: bytes) -> int:
        end = _last_line_end(data, len(data))
        while b'"' in data and (closed := self._closed_until(data, end)) < end:
            end = _last_line_end(data, closed)
        return end

    def _closed_until(self, data: bytes, end: int) -> int:
        """Where the first quote opens that is still open at `end`, else `end`."""
        match = self._closed.match(data, 0, end)
        return match.end() if match else 0

    def _rows(self, block: bytes) -> Iterator[tuple[range, list[str]]]:
        text = self._blank.sub(b"", block).decode(errors="replace")
        return _records(io.StringIO(text, newline="").readlines(), self._delimiter)

    def _where(self, offset: int, block: bytes, row: int) -> str:
        lines, _ = next(islice(self._rows(block), row, None), (range(row, row), None))
        return place(self.location, offset, lines.start)

    def _fault(self, offset: int, block: bytes) -> BadInput:
        width = len(self.header)
        for lines, row in self._rows(block):
            if len(row) != width:
                cause = f"{len(row)} field{'s' * (len(row) > 1)}, but the header has {width}"
                if len(row) < width:
                    advice = f"It stops at {self.header[len(row) - 1]}: the row or the file is cut short"
                else:
                    advice = f"A value that holds {self._delimiter!r} must be in quotes"
                return BadInput(f"{place(self.location, offset, lines.start)} has {cause}. {advice}.")
        decoded(self.location, offset, block)
        return BadInput(f"{place(self.location, offset)}: the rows from here on cannot be read as CSV.")


def _last_line_end(data: bytes, end: int) -> int:
    return data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, end) + 1


def _records(lines: Sequence[str], delimiter: str) -> Iterator[tuple[range, list[str]]]:
    """Each row that is not blank, with the lines that it takes."""
    csv.field_size_limit(2 * LONGEST_ROW)
    reader, start = csv.reader(lines, delimiter=delimiter), 0
    for row in reader:
        if "".join(row).strip():
            yield range(start, reader.line_num), row
        start = reader.line_num


def _find_header(
    location: Location, lines: list[str], known: Callable[[str], bool]
) -> tuple[str, list[str], int]:
    """The delimiter, the header, and the count of lines up to its end."""
    found = []
    for delimiter in _DELIMITERS:
        rows = list(islice(_records(lines[:200], delimiter), 50))
        if not rows:
            continue
        width, count = max(Counter(len(row) for _, row in rows).items(), key=lambda pair: pair[::-1])
        for span, row in rows:
            filled = sum(1 for cell in row if cell.strip())
            fits = abs(len(row) - width) <= 1 and filled > width / 2
            rank = min(sum(map(known, row)), 2), fits, count * (width - 1), -span.start
            found.append((rank, (delimiter, row, span.stop)))
    if not found:
        raise BadInput(f"{location.name} is empty.")
    return max(found, key=lambda pair: pair[0])[1]


def _find_mark(sample: list[list[str]], delimiter: str) -> DecimalMark:
    votes: Counter[DecimalMark] = Counter()
    for column in zip(*sample, strict=False):
        votes.update({mark_of(cell.strip()) for cell in set(column)})
    if votes[","] > votes["."]:
        return ","
    return "." if votes["."] > votes[","] or delimiter != ";" else None
