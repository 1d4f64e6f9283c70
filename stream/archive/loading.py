"""Adds a backfilled file to the archive."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from features.labels import LabelFeed, Report
from features.progress import Progress
from ingest.archive.archive import Archive, persistently
from ingest.archive.layout import (
    BACKFILLED,
    DAY_OF,
    KEY,
    OFFSET,
    PARTITION,
    SENT,
    Name,
    days_of,
    labels_table,
    transactions_table,
    with_columns,
)
from ingest.archive.table import numbers_of
from ingest.archive.upkeep import tidy
from ingest.files.transactions import TransactionFile
from ingest.messages.tabulating import is_left_out, whole_schema
from stream.archive.opening import columns_of_rules
from stream.state.erasures import ErasedInRedis
from stream.state.namespace import Namespace

_CELLS_AT_ONCE = 8_000_000


def add_file(
    namespace: Namespace,
    archive: Archive,
    file: TransactionFile,
    feed: LabelFeed,
    before: float,
    progress: Progress,
) -> int:
    """Takes the rows before second `before`, with their identities and labels. Returns how many were new."""
    archive.claim(namespace.settings.namespace, profile := file.profile)
    namespace.note_archive(archive.address.absolute)
    erased, labels = ErasedInRedis(namespace), file.labels_beyond(feed)

    def append(name: Name, rows: pa.Table, first: int) -> int:
        origin = {SENT: np.zeros(len(rows), np.int64), PARTITION: np.full(len(rows), BACKFILLED)}
        rows = with_columns(rows, **origin, **{OFFSET: np.arange(first, first + len(rows))})
        table, gone = archive[name], erased.at(namespace.checkpoint().text("control")).hashes
        return table.append_new(rows.filter(~np.isin(numbers_of(rows[KEY]), gone)) if len(gone) else rows)

    added = done = 0
    for rows, reports in _tables(file, feed, before, columns_of_rules(namespace, profile)):
        added += persistently(partial(append, "transactions", rows, done))
        labels += reports
        progress("Archiving", (done := done + len(rows)) / file.count)
    if labels:
        rows = labels_table(profile, labels, np.zeros(len(labels), np.int64))
        rows = with_columns(rows, **{DAY_OF: days_of(numbers_of(rows["reported_at"]))})
        persistently(partial(append, "labels", rows, 0))
    persistently(partial(tidy, archive))
    return added


def _tables(
    file: TransactionFile, feed: LabelFeed, before: float, also: Collection[str]
) -> Iterator[tuple[pa.Table, list[tuple[str, Report]]]]:
    profile = file.profile
    others = [
        name
        for name in file.header
        if not is_left_out(profile, name, also) and name not in profile.definitions.readings
    ]
    texts = [
        name
        for name in others
        if profile.is_text(name) or name in profile.ignored or name not in file.columns
    ]
    schema = whole_schema(profile, profile.schema(), others, texts)
    for chunk in file.chunks(schema, _CELLS_AT_ONCE // max(len(schema.position), 50)):
        if (count := int(np.searchsorted(chunk.time, before))) < len(chunk):
            chunk = chunk.take(np.arange(count))
        if not count:
            return
        rows, labels = chunk.rows, chunk.is_fraud.astype(np.float64)
        table = transactions_table(profile, rows).append_column(
            profile.label, pa.array(labels, mask=np.isnan(labels))
        )
        reports = feed.of(rows.ids, rows.time, chunk.is_fraud)
        yield table, [(rows.ids[row], report) for row, own in reports.items() for report in own]
