"""Where a table's bytes are: in a file, compressed or not, in a zip, or among the files of a folder."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from features.errors import BadInput

_CODECS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_XZ = b"\xfd7zXZ"
_ZIP = b"PK\x03\x04"
_TABLE = re.compile(r"[^.].*\.(csv|tsv|txt|parquet|pq|jsonl|ndjson|json)(\.(gz|bz2|xz|zst|lz4|zip))?", re.I)
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowInvalid)


@dataclass(frozen=True)
class Location:
    path: Path
    member: str | None = None
    """The file's name inside the zip at `path`."""

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed. Whatever goes wrong in reading them raises BadInput."""
        with _explained(self.name), ExitStack() as stack:
            stream: IO[bytes]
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
            yield stream


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if reason := getattr(error, "strerror", None):
            raise BadInput(f"{name}: {reason}.") from None
        raise BadInput(f"{name} is cut short or damaged ({error}). Fetch or export it again.") from None


def find(path: Path, kind: str = "transaction") -> tuple[Location, Location | None]:
    """The table of this kind that `path` names or holds and, in a zip or folder, the identities beside it."""
    with _explained(str(path)):
        if archive := next((parent for parent in path.parents if parent.is_file()), None):
            held = _members(archive)
            chosen = [
                location for location in held if path.relative_to(archive).as_posix() == location.member
            ]
            if not chosen:
                raise BadInput(f"{archive} does not hold {path.relative_to(archive)}.{_listing(held)}")
        elif path.is_dir():
            held = [Location(file) for file in sorted(path.iterdir()) if _TABLE.fullmatch(file.name)]
            chosen = _choose(held, kind)
        elif path.exists() and not path.is_file():
            raise BadInput(f"{path} is a pipe or a device. Save it as a file, since it is read twice.")
        elif _is_zip(path):
            held = _members(path)
            chosen = _choose(held, kind)
        else:
            return Location(path), None
        if len(chosen) != 1:
            cause = f"holds no single {kind} table"
            advice = f" Name one, as in {chosen[0].name}." if chosen else ""
            raise BadInput(f"{path} {cause}.{_listing(held)}{advice}")
        twin = re.sub("transaction(s?)", lambda m: "identities" if m[1] else "identity", _stem(chosen[0]))
        twins = [location for location in held if _stem(location) == twin != _stem(chosen[0])]
        twins = [location for location in twins if location.member or location.path.stat().st_size]
        if len(twins) > 1:
            twins = [location for location in twins if _place(location) == _place(chosen[0])] or twins
        return _unzipped(chosen[0]), _unzipped(twins[0]) if twins else None


def _choose(held: list[Location], kind: str) -> list[Location]:
    fitting = [location for location in held if kind.removesuffix("y") in _stem(location)] or held
    return [location for location in fitting if _stem(location).startswith("train")] or fitting


def _unzipped(location: Location) -> Location:
    """Kaggle zips each file that is downloaded alone."""
    return location if location.member else find(location.path)[0]


def _is_zip(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(_ZIP)) == _ZIP


def _members(path: Path) -> list[Location]:
    if not _is_zip(path):
        raise BadInput(f"{path} is a file, not a folder or a zip.")
    with zipfile.ZipFile(path) as archive:
        names = sorted(archive.namelist())
    if "xl/workbook.xml" in names or "content.xml" in names:
        raise BadInput(f"{path} is a spreadsheet. Save it as CSV (UTF-8).")
    # pandas names a zip's only member after the zip, so it may have no ending.
    tables = [name for name in names if len(names) == 1 or _TABLE.fullmatch(PurePosixPath(name).name)]
    return [Location(path, name) for name in tables]


def _stem(location: Location) -> str:
    return _TABLE.sub(lambda m: m.string[: m.start(1) - 1], PurePosixPath(location.name).name).lower()


def _place(location: Location) -> tuple[PurePosixPath, list[str]]:
    path = PurePosixPath(location.name)
    return path.parent, path.suffixes


def _listing(held: list[Location]) -> str:
    names = ", ".join(location.member or location.path.name for location in held[:10])
    return f" It holds {names}." if held else " It holds no CSV, TSV, Parquet or JSON Lines file."
