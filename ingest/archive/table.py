"""One Delta table. A change holds only if nobody else has changed the table since it was read."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from deltalake import (
    BloomFilterProperties,
    ColumnProperties,
    CommitProperties,
    DeltaTable,
    WriterProperties,
    write_deltalake,
)
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from deltalake.transaction import Transaction
from more_itertools import chunked

from features.errors import Failure
from features.rows import Integers
from ingest.archive.layout import BATCH, CLIENT, DAY_OF, EVENT, KEY, OFFSET, TIME, conformed, with_columns

_WRITER = "fraudline"
"""Every commit names this application, so Delta refuses one that was made on an older version."""
_ROW_GROUP = 16_384
_SEARCHED = ColumnProperties(
    dictionary_enabled=False, bloom_filter_properties=BloomFilterProperties(True, 0.001, _ROW_GROUP)
)
_PARQUET = WriterProperties(
    compression="ZSTD",
    max_row_group_size=_ROW_GROUP,
    default_column_properties=ColumnProperties(statistics_enabled="NONE"),
    column_properties={
        **dict.fromkeys((KEY, CLIENT), _SEARCHED),
        **dict.fromkeys((BATCH, OFFSET, TIME), ColumnProperties(statistics_enabled="CHUNK")),
    },
)
_SETTINGS = {
    # The log outlives a row, so it must hold no user's value as a file's least or greatest.
    "delta.dataSkippingStatsColumns": f"{BATCH},{OFFSET},{TIME}",
    # Every read goes through the commits since the latest checkpoint.
    "delta.checkpointInterval": "8",
    "delta.logRetentionDuration": "interval 2 hours",
    "delta.deletedFileRetentionDuration": "interval 2 hours",
}
_OPEN_COLUMNS = 3000
_REMEMBERED = 5_000_000
"""So many events of the days written last stay in memory, besides those of the batch's own days."""


class Overtaken(Exception):
    """Another writer came first, and nothing was changed. The table has been read again."""


class ArchiveFailure(Failure):
    """The storage failed. The change holds whole or not at all, so it is safe to try again."""


def among(column: str, numbers: Iterable[int]) -> str:
    """A condition. Only whole numbers ever go into one."""
    return f"{column} IN ({', '.join(str(int(number)) for number in numbers) or 'NULL'})"


def numbers_of(column: pa.ChunkedArray) -> Any:
    return column.to_numpy()


class ArchiveTable:
    """It stays at the version that it read, but for its own changes, until `refresh`."""

    def __init__(self, address: str, partition: str = DAY_OF) -> None:
        self.address, self._partition = address, partition
        self._delta: DeltaTable | None = None
        self.refresh()

    def refresh(self) -> None:
        self._events: dict[int, Integers] = {}
        with self._explained(), suppress(TableNotFoundError):
            self._delta = DeltaTable(self.address)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except CommitFailedError:
            self.refresh()
            raise Overtaken from None
        except Exception as error:  # delta-rs raises some as plain Exceptions.
            cause = " ".join(str(error).split())[:300]
            raise ArchiveFailure(f"The archive's table {self.address} failed: {cause}") from None

    @property
    def version(self) -> int:
        return self._delta.version() if self._delta else -1

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._delta.schema().to_arrow() if self._delta else [])

    def position(self, name: str) -> int | None:
        """As the latest append that named it left it."""
        with self._explained():
            return self._delta.transaction_version(name) if self._delta else None

    def files(self) -> list[dict[str, Any]]:
        """Each one's "day", "size_bytes", "num_records" and statistics."""
        with self._explained():
            found = pa.table(self._delta.get_add_actions(flatten=True)).to_pylist() if self._delta else []
        return [file | {"day": file[f"partition.{self._partition}"]} for file in found]

    def rows_by_day(self) -> dict[int, int]:
        """In the order of the days."""
        counts = Counter[int]()
        for file in self.files():
            counts[file["day"]] += file["num_records"]
        return dict(sorted(counts.items()))

    def scan(self, columns: Sequence[str] | None = None, where: str | None = None) -> Iterator[pa.Table]:
        """In no order. Columns that the table lacks are left out."""
        if not (self._delta and self._has_rows()) or (where or "").startswith(among(DAY_OF, ())):
            return
        schema = self._narrowed(columns)
        with self._explained():
            for batch in self._delta.scan(schema.names, where):
                yield pa.table(pa.record_batch(batch)).cast(schema)

    def _has_rows(self) -> bool:
        return KEY in self.schema.names

    def _narrowed(self, columns: Sequence[str] | None) -> pa.Schema:
        schema = self.schema
        return (
            schema
            if columns is None
            else pa.schema(schema.field(n) for n in dict.fromkeys(columns) if n in schema.names)
        )

    def read(self, columns: Sequence[str] | None = None, where: str | None = None) -> pa.Table:
        return pa.concat_tables([self._narrowed(columns).empty_table(), *self.scan(columns, where)])

    def append_new(self, rows: pa.Table, positions: Mapping[str, int] | None = None) -> int:
        """Appends the events that their day does not have yet, and returns how many those are.

        Each day's writer holds buffers for every column, so it takes a few days at a time. The positions
        go with the last.
        """
        days = numbers_of(rows[DAY_OF])
        *parts, last = [*chunked(np.unique(days), max(_OPEN_COLUMNS // rows.num_columns, 1))] or [[]]
        added = sum(self._append_new(rows.filter(np.isin(days, part))) for part in parts)
        return added + self._append_new(rows.filter(np.isin(days, last)) if parts else rows, positions)

    def _append_new(self, rows: pa.Table, positions: Mapping[str, int] | None = None) -> int:
        events, days = numbers_of(rows[EVENT]), numbers_of(rows[DAY_OF])
        known = self._events_of(np.unique(days).tolist())
        new = np.zeros(len(rows), np.bool_)
        new[np.unique(events, return_index=True)[1]] = True
        for day, own in known.items():
            if len(own):
                at = np.flatnonzero(days == day)
                new[at] &= own.take(own.searchsorted(events[at]), mode="clip") != events[at]
        if new.any() or positions:
            remembered = {day: own for day, own in self._events.items() if day not in known}
            self.append(rows if new.all() else rows.filter(new), positions)
            for day, own in known.items():
                added = np.sort(events[new & (days == day)])
                remembered[day] = np.insert(own, own.searchsorted(added), added)
            self._events = remembered
        return int(new.sum())

    def _events_of(self, days: list[int]) -> dict[int, Integers]:
        for old in [day for day in self._events if day not in days]:
            if sum(map(len, self._events.values())) > _REMEMBERED:
                del self._events[old]
        if unread := [day for day in days if day not in self._events]:
            found = self.read([DAY_OF, EVENT], among(DAY_OF, unread))
            stored_days, events = (
                numbers_of(found[n]) if len(found) else np.zeros(0, np.int64) for n in (DAY_OF, EVENT)
            )
            self._events |= {day: np.sort(events[stored_days == day]) for day in unread}
        return {day: self._events[day] for day in days}

    def append(self, rows: pa.Table, positions: Mapping[str, int] | None = None) -> None:
        """The rows and the positions hold together or not at all. Raises Overtaken."""
        if not self._delta:
            self._create()
        assert self._delta
        rows = conformed(with_columns(rows, **{BATCH: np.full(len(rows), self.version + 1)}), self.schema)
        with self._explained():
            write_deltalake(
                self._delta,
                rows,
                mode="append",
                schema_mode="merge",
                writer_properties=_PARQUET,
                commit_properties=self._commit(positions),
            )

    def _create(self) -> None:
        numbers = [(name, pa.int64()) for name in (self._partition, BATCH, OFFSET)]
        schema = pa.schema([*numbers, (TIME, pa.float64())])
        with self._explained():
            DeltaTable.create(self.address, schema, "ignore", [self._partition], configuration=_SETTINGS)
        self.refresh()
        if self.version:
            raise Overtaken

    def _commit(self, positions: Mapping[str, int] | None = None) -> CommitProperties:
        named = {_WRITER: self.version + 1, **(positions or {})}
        return CommitProperties(app_transactions=[Transaction(*pair) for pair in named.items()])

    def delete(self, where: str) -> int:
        """Returns how many rows went. Their bytes stay until `vacuum` or `purge`. Raises Overtaken."""
        if not (self._delta and self._has_rows()):
            return 0
        self._events = {}
        with self._explained():
            done = self._delta.delete(where, writer_properties=_PARQUET, commit_properties=self._commit())
        return int(done["num_deleted_rows"] or 0)

    def compact(self, days: Collection[int], size: int) -> None:
        """Merges those days' files that have under `size` bytes. Raises Overtaken."""
        assert self._delta
        with self._explained():
            which = [(self._partition, "in", list(map(str, days)))]
            self._delta.optimize.compact(which, size, max_concurrent_tasks=1, writer_properties=_PARQUET)
        self.refresh()  # It may have passed others' commits.

    def vacuum(self) -> None:
        """Deletes the files that nobody has needed for two hours."""
        if self._delta:
            with self._explained():
                self._delta.vacuum(dry_run=False, full=True)
            self.refresh()

    def purge(self) -> None:
        """Deletes every file that the latest version does not use, even what a killed writer has left.

        Some may be another writer's, about to be committed. So between listing and deleting them comes a
        change of the table's description, which fails every commit that is under way. Raises Overtaken.
        """
        self.refresh()
        if not self._delta:
            return
        with self._explained():
            unused = self._delta.vacuum(0, dry_run=True, enforce_retention_duration=False, full=True)
            listed_at, half_written = self.version, [*Path(self.address).glob("*/*.parquet#*")]
            self._delta.alter.set_table_description(
                f"Purged, {secrets.token_hex(4)}", commit_properties=self._commit()
            )
        self.refresh()
        if self.version != listed_at + 1:
            raise Overtaken
        with self._explained():
            storage = DeltaStorageHandler(self.address)
            for path in unused:
                with suppress(FileNotFoundError):
                    storage.delete_file(path)
            for file in half_written:
                file.unlink(missing_ok=True)
