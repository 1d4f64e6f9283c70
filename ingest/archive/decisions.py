"""Reading the archive's decisions."""

import numpy as np
import pyarrow as pa

from ingest.archive.layout import DECISION, KEY
from ingest.archive.table import ArchiveTable


def last_decisions(table: ArchiveTable, where: str | None = None) -> pa.Table:
    """Each transaction's highest revision, in the order of their keys."""
    schema = pa.schema({KEY: pa.int64(), "revision": pa.int64(), **DECISION})
    if not len(found := table.read(schema.names, where)):
        return schema.empty_table()
    found = found.sort_by([(KEY, "ascending"), ("revision", "descending")])
    return found.take(np.unique(found[KEY].to_numpy(), return_index=True)[1])
