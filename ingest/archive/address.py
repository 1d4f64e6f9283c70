"""An archive's address: a folder or s3://bucket/prefix, perhaps with @FIRST..LAST for a range of days."""

import re
from dataclasses import dataclass
from pathlib import Path

NOTES = "notes"
"""The table that tells an archive from any other folder."""
_RANGE = re.compile(r"(.+)@([\d-]*)(?:\.\.([\d-]*))?", re.S)


@dataclass(frozen=True)
class Address:
    root: str
    first: str = ""
    last: str = ""
    """Days as the user typed them. Both count, and either may be empty."""

    @classmethod
    def of(cls, typed: str | Path) -> Address:
        text = re.sub("^s3:/+", "s3://", str(typed))  # A Path keeps only one of the slashes.
        root, first, last = match.groups() if (match := _RANGE.fullmatch(text)) else (text, "", "")
        last = first if last is None else last
        return cls(
            root.rstrip("/") if root.startswith("s3://") else str(Path(root).expanduser()), first, last
        )

    @property
    def is_on_s3(self) -> bool:
        return self.root.startswith("s3://")

    @property
    def absolute(self) -> str:
        return self.root if self.is_on_s3 else str(Path(self.root).absolute())

    def table(self, name: str) -> str:
        return f"{self.absolute}/{name}"

    def __str__(self) -> str:
        return f"{self.root}@{self.first}..{self.last}" if self.first or self.last else self.root


def archive_at(path: Path) -> Address | None:
    """If that is what a FILE names."""
    address = Address.of(path)
    return address if address.is_on_s3 or Path(address.root, NOTES, "_delta_log").is_dir() else None
