"""What keeps an archive small and quick: merging files, the index, and retention. Each raises Overtaken."""

from collections import Counter

import numpy as np
import pyarrow as pa

from features.clock import DAY, GRACE
from ingest.archive.archive import BUCKET, BUCKETS, INDEXED, Archive
from ingest.archive.layout import BATCH, CLIENT, DAY_OF, KEY, TABLES
from ingest.archive.table import ArchiveTable, numbers_of

_SIZES = (1 << 20, 32 << 20)
"""Files are merged up to the first size, and those up to the second, so that no row is written many times."""
_CROWD, _CROWD_OF_A_PAST_DAY = 16, 4
UNINDEXED = 200_000
"""So many transactions may wait for the index, and are searched one by one."""
_INDEXED_AT_ONCE = 2_000_000


def tidy(archive: Archive) -> None:
    update_index(archive)
    for table in (*map(archive.__getitem__, TABLES), archive.index):
        compact(table, by_day=table is not archive.index)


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


def update_index(archive: Archive) -> None:
    transactions, index = archive["transactions"], archive.index
    while True:
        done, counts = index.position(INDEXED) or 0, Counter[int]()
        for file in transactions.files():
            if (batch := file[f"max.{BATCH}"]) > done:
                counts[batch] += file["num_records"]
        if counts.total() < UNINDEXED:
            return
        batches = sorted(counts)
        until = batches[
            min(
                int(np.cumsum([counts[own] for own in batches]).searchsorted(_INDEXED_AT_ONCE)),
                len(batches) - 1,
            )
        ]
        found = transactions.read([KEY, CLIENT, DAY_OF], f"{BATCH} > {done} AND {BATCH} <= {until}")
        hashes = np.concatenate([numbers_of(found[KEY]), numbers_of(found[CLIENT])])
        entries = pa.table(
            {BUCKET: np.abs(hashes) % BUCKETS, KEY: hashes, DAY_OF: np.tile(numbers_of(found[DAY_OF]), 2)}
        )
        index.append(entries.group_by(entries.column_names).aggregate([]).sort_by(BUCKET), {INDEXED: until})


def expire(archive: Archive, before: float) -> None:
    """Removes the days that had ended by that second. Identities and labels may be filed early."""
    for table, last in (
        (archive[name], before - GRACE * (name in ("identities", "labels"))) for name in TABLES
    ):
        if min(table.rows_by_day(), default=np.inf) < (first_kept := int(last // DAY)):
            table.delete(f"{DAY_OF} < {first_kept}")
            table.purge()
            if table is archive["transactions"]:
                archive.index.delete(f"{DAY_OF} < {first_kept}")
