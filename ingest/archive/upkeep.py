"""What keeps an archive small and quick: merging files, the index, and retention. Each raises Overtaken."""

from collections import Counter

import numpy as np

from features.clock import DAY, GRACE
from ingest.archive.archive import Archive
from ingest.archive.index import indexed_columns
from ingest.archive.layout import DAY_OF, TABLES
from ingest.archive.table import ArchiveTable

_SIZES = (1 << 20, 32 << 20)
"""Files are merged up to the first size, and those up to the second, so that no row is written many times."""
_CROWD, _CROWD_OF_A_PAST_DAY = 16, 4


def tidy(archive: Archive) -> None:
    for name in indexed_columns(archive.profile):
        archive.index.update(name, archive[name])
    for name in TABLES:
        compact(archive[name])
    compact(archive.index.table, by_day=False)


def compact(table: ArchiveTable, by_day: bool = True) -> None:
    for size in _SIZES:
        files = table.files()
        latest = max((file["day"] for file in files), default=0)
        small = Counter(file["day"] for file in files if file["size_bytes"] < size / 2)
        crowded = [
            day
            for day, count in small.items()
            if count >= (_CROWD_OF_A_PAST_DAY if by_day and day < latest else _CROWD)
        ]
        if crowded:
            table.compact(crowded, size)


def expire(archive: Archive, before: float) -> None:
    """Removes the days that had ended by that second. Identities and labels may be filed early."""
    for table, last in (
        (archive[name], before - GRACE * (name in ("identities", "labels"))) for name in TABLES
    ):
        if min(table.rows_by_day(), default=np.inf) < (first_kept := int(last // DAY)):
            table.delete(f"{DAY_OF} < {first_kept}")
            table.purge()
            if table is archive["transactions"]:
                archive.index.table.delete(f"{DAY_OF} < {first_kept}")
