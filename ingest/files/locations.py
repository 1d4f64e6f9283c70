"""Where a table's bytes are: in a file, compressed or not, a zip, a workbook, or the files of a folder."""

import glob
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from features.errors import BadInput
from ingest.files.workbooks import sheets
from ingest.spellings import natural

Files = Path | Sequence[Path]
"""What a FILE names, or several that make one table."""

_CODECS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_XZ = b"\xfd7zXZ"
_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_PACKING = r"(\.(gz|bz2|xz|zst|lz4|zip))?"
_TABLE = re.compile(rf"[^._~].*\.(csv|tsv|txt|parquet|pq|jsonl|ndjson|json|xls[xmb]?|ods){_PACKING}", re.I)
_PART = re.compile(rf"((part|data)?[-_]?\d|[a-z][\w-]*\d{{5}})[\w-]*{_PACKING}|\w+=.*", re.I)
"""A warehouse's file with no ending, or its folder for one month or one value of a column."""
_BESIDE = re.compile(r"identit|label|readme|manifest|submission|^test")
"""What often stands beside a table, and is no part of it."""
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowInvalid)


@dataclass(frozen=True)
class Location:
    path: Path
    member: str | None = None
    """The file's name inside the zip at `path`, or the sheet's in the workbook."""
    encoding: str | None = None

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed. Whatever goes wrong in reading them raises BadInput."""
        with _explained(self.name), ExitStack() as stack:
            stream: IO[bytes]
            if self.member and _is_workbook(self.path):
                yield io.BytesIO(sheets(self.path)[self.member])
                return
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                try:
                    stream = stack.enter_context(archive.open(self.member))
                except RuntimeError as error:
                    raise BadInput(f"{self.name} cannot be unpacked ({error}). Unzip it first.") from None
            else:
                stream = stack.enter_context(self.path.open("rb"))
            start = stream.read(8)
            stream.seek(0)
            if start.startswith(_XZ):
                stream = stack.enter_context(lzma.open(stream))
            elif codec := next((name for magic, name in _CODECS.items() if start.startswith(magic)), None):
                stream = stack.enter_context(pa.CompressedInputStream(stream, codec))
            yield (
                pa.transcoding_input_stream(pa.input_stream(stream, None), self.encoding, "utf-8")
                if self.encoding
                else stream
            )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise BadInput(f"{name} is not in the encoding that the profile states: {error}.") from None
    except _DAMAGE as error:
        if reason := getattr(error, "strerror", None):
            raise BadInput(f"{name}: {reason}.") from None
        raise BadInput(f"{name} is cut short or damaged ({error}). Fetch or export it again.") from None


@dataclass(frozen=True)
class Found:
    """One table, in one or more parts."""

    name: str
    parts: list[Location]
    left_out: Sequence[str] = ()
    """What else a folder or a workbook holds that may be more of the table."""


def paths_of(files: Files) -> list[Path]:
    return [files] if isinstance(files, Path) else list(files)


def find(files: Files, kind: str = "transaction") -> tuple[Found, Found | None]:
    """The table of this kind that the paths name or hold and, in a zip or folder, its identities."""
    paths = [match for path in paths_of(files) for match in _matches(path)]
    found = [_find(path, kind) for path in paths]
    parts, twins, others = ([location for own in found for location in own[at]] for at in range(3))
    parts = [part for part in parts if not _is_empty(part)] or parts[:1]
    name = str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
    seen: dict[tuple[Path, str], Location] = {}
    for part in parts:
        # With no ids, nothing else would show that a table is there twice.
        if (first := seen.setdefault((Path(part.name).resolve().parent, _stem(part)), part)) is not part:
            raise BadInput(f"{first.name} and {part.name} look like one table twice. Name one of them.")
    left_out = [own.member or own.path.name for own in others]
    return Found(name, parts, left_out), Found(name, twins) if twins else None


def _matches(path: Path) -> list[Path]:
    """A shell expands no pattern that stands in quotes, as that of an option must."""
    return [path] if path.exists() else list(map(Path, sorted(glob.glob(str(path))))) or [path]  # noqa: PTH207


def _find(path: Path, kind: str) -> tuple[list[Location], ...]:
    """The table's parts, those of its identities, and what is left out."""
    with _explained(str(path)):
        if archive := next((parent for parent in path.parents if parent.is_file()), None):
            held = _members(archive)
            chosen = [own for own in held if path.relative_to(archive).as_posix() == own.member]
            if not chosen:
                raise BadInput(f"{archive} does not hold {path.relative_to(archive)}.{_listing(held)}")
        elif (path / "_delta_log").exists():
            raise BadInput(
                f"{path} is a Delta Lake table, which keeps its deleted rows. Export it as Parquet."
            )
        elif path.is_dir():
            chosen = _choose(held := list(map(Location, _files_in(path))), kind)
        elif path.exists() and not path.is_file():
            raise BadInput(f"{path} is a pipe or a device. Save it as a file, since it is read twice.")
        elif _starts(path, _ZIP, _OLD_WORKBOOK):
            chosen = _choose(held := _members(path), kind)
        else:
            return [Location(path)], [], []
        if not chosen:
            raise BadInput(f"{path} holds no {kind} table.{_listing(held)}")
        others = [] if archive else _left_out(held, chosen)
        return _unpacked(chosen, kind), _unpacked(_twins(held, chosen), "identity"), others


def _twins(held: list[Location], chosen: list[Location]) -> list[Location]:
    """The identities that are named after the chosen transactions."""
    stems, places = set(map(_stem, chosen)), set(map(_place, chosen))
    named = {re.sub("transaction(s?)", lambda m: "identities" if m[1] else "identity", own) for own in stems}
    named -= stems
    twins = [own for own in held if _stem(own) in named and not _is_empty(own)]
    return [own for own in twins if _place(own) in places] or twins[:1]


def _left_out(held: list[Location], chosen: list[Location]) -> list[Location]:
    read = set(chosen)
    return [own for own in held if own not in read and not _BESIDE.search(_stem(own))]


def _files_in(folder: Path) -> Iterator[Path]:
    """Those of a folder within count only where a warehouse has named it."""
    for path in sorted(folder.iterdir(), key=lambda own: natural(own.name)):
        if path.is_dir() and _PART.fullmatch(path.name):
            yield from _files_in(path)
        elif path.is_file() and (_TABLE.fullmatch(path.name) or _PART.fullmatch(path.name)):
            yield path


def _choose(held: list[Location], kind: str) -> list[Location]:
    fitting = [location for location in held if kind.removesuffix("y") in _stem(location)]
    fitting = fitting or [location for location in held if not _BESIDE.search(_stem(location))] or held
    return [location for location in fitting if _stem(location).startswith("train")] or fitting


def _unpacked(locations: list[Location], kind: str) -> list[Location]:
    """A folder may hold workbooks, and Kaggle zips each file that is downloaded alone."""
    return [part for own in locations for part in ([own] if own.member else _find(own.path, kind)[0])]


def _is_empty(location: Location) -> bool:
    with location.open() as stream:
        return not stream.read(1)


def _starts(path: Path, *beginnings: bytes) -> bool:
    with path.open("rb") as stream:
        return stream.read(8).startswith(beginnings)


def _is_workbook(path: Path) -> bool:
    if not _starts(path, _ZIP):
        return _starts(path, _OLD_WORKBOOK)
    with zipfile.ZipFile(path) as archive:
        return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())


def _members(path: Path) -> list[Location]:
    if _is_workbook(path):
        return [Location(path, name) for name in sheets(path)]
    if not _starts(path, _ZIP):
        raise BadInput(f"{path} is a file, not a folder, a zip or a workbook.")
    with zipfile.ZipFile(path) as archive:
        names = sorted(archive.namelist(), key=natural)
    # pandas names a zip's only member after the zip, so it may have no ending.
    tables = [name for name in names if len(names) == 1 or _TABLE.fullmatch(PurePosixPath(name).name)]
    return [Location(path, name) for name in tables]


def _stem(location: Location) -> str:
    return _TABLE.sub(lambda m: m.string[: m.start(1) - 1], PurePosixPath(location.name).name).lower()


def _place(location: Location) -> tuple[PurePosixPath, tuple[str, ...]]:
    path = PurePosixPath(location.name)
    return path.parent, tuple(path.suffixes)


def _listing(held: list[Location]) -> str:
    names = ", ".join(location.member or location.path.name for location in held[:10])
    return f" It holds {names}." if held else " It holds no CSV, Parquet or JSON file, and no workbook."
