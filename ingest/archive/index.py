"""The index: for the hash of each id, client, key value and amount, the days that have it."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.profile import Profile
from features.rows import Doubles, Integers
from features.values import token_of
from ingest.archive.layout import AS_TEXT, BATCH, CLIENT, DAY_OF, KEY, Name, events_of, keys_of
from ingest.archive.table import ArchiveTable, among, numbers_of

BUCKET, _BUCKETS = "bucket", 31
"""It is partitioned by the hash."""
UNINDEXED_ROWS, _UNINDEXED_DAYS = 200_000, 8
"""So much of a table may wait for the index, and is searched row by row."""
_AT_ONCE = 500_000


def indexed_columns(profile: Profile) -> dict[Name, list[str]]:
    late = [column for column in profile.entity_columns if column in profile.identity]
    return {
        "transactions": [KEY, CLIENT, profile.amount, *profile.entity_columns],
        "identities": [KEY, *late],
        "labels": [KEY],
    }


def hashes_of_value(column: str, text: str) -> list[int]:
    """As a text and as a number, since a column may hold either. Half a cent may round either way."""
    hashes = _hashes(column, keys_of([text])).tolist()
    with suppress(ValueError):
        hashes += _hashes(column, (float(text) + np.array([-0.01, 0, 0.01])).round(2)).tolist()
    return list(map(int, hashes))


def _hashes(column: str, values: Integers | Doubles) -> Integers:
    return events_of(np.full(len(values), token_of(column)), values + 0)


class Index:
    def __init__(self, table: ArchiveTable, profile: Profile) -> None:
        self.table, self._columns = table, indexed_columns(profile)

    def _position(self, name: Name) -> str:
        """A profile with other keys has the table indexed anew."""
        return f"{name} {token_of(repr(self._columns[name]))}"

    def done(self, name: Name) -> int:
        """The last batch of a table that it covers."""
        return self.table.position(self._position(name)) or 0

    def days_with(self, hashes: Collection[int]) -> set[int]:
        found = self.table.read([DAY_OF], self.condition(hashes))
        return set(found[DAY_OF].to_pylist()) if len(found) else set()

    def condition(self, hashes: Collection[int]) -> str:
        return f"{among(BUCKET, {abs(own) % _BUCKETS for own in hashes})} AND {among(KEY, hashes)}"

    def update(self, name: Name, table: ArchiveTable) -> None:
        """Raises Overtaken."""
        while True:
            done = self.done(name)
            files = [file for file in table.files() if file[f"max.{BATCH}"] > done]
            counts = Counter[int]()
            for file in files:
                counts[file[f"max.{BATCH}"]] += file["num_records"]
            if counts.total() < UNINDEXED_ROWS and len({file["day"] for file in files}) <= _UNINDEXED_DAYS:
                return
            batches = sorted(counts)
            fitting = np.cumsum([counts[batch] for batch in batches]).searchsorted(_AT_ONCE)
            until, columns = batches[min(int(fitting), len(batches) - 1)], self._columns[name]
            wanted = [DAY_OF, *columns, *(column + AS_TEXT for column in columns)]
            found = table.read(wanted, f"{BATCH} > {done} AND {BATCH} <= {until}")
            self.table.append(_entries(found, found.column_names[1:]), {self._position(name): until})


def _entries(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    parts = []
    for column in columns:
        pairs = rows.select([column, DAY_OF]).drop_null()
        pairs = pairs if column == KEY else pairs.group_by([column, DAY_OF], use_threads=False).aggregate([])
        parts.append(pa.table({KEY: _hashed(column, pairs[column]), DAY_OF: pairs[DAY_OF]}))
    entries = pa.concat_tables(parts)
    buckets = (np.abs(numbers_of(entries[KEY])) % _BUCKETS).astype(np.uint8)
    return entries.append_column(BUCKET, pa.array(buckets, pa.int64())).take(buckets.argsort(kind="stable"))


def _hashed(column: str, values: pa.ChunkedArray) -> Integers:
    if column in (KEY, CLIENT):
        return np.asarray(numbers_of(values), np.int64)
    if values.type != pa.string():
        return _hashes(column, numbers_of(values).round(2))
    coded = pc.dictionary_encode(values.combine_chunks())
    tokens = keys_of(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
    return _hashes(column.removesuffix(AS_TEXT), tokens)
