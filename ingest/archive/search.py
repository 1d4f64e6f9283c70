"""Finds payments by their values, the latest first, at a cost that hardly grows with the archive."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.clock import DAY
from features.rows import Mask
from ingest.archive.archive import Archive
from ingest.archive.index import hashes_of_value
from ingest.archive.layout import AS_TEXT, BATCH, CLIENT, DAY_OF, KEY, TIME, Name
from ingest.archive.table import among, numbers_of

_MOST_IDENTITIES = 20_000
"""An identity has no time but its day, so a page's worth of them would not do."""


@dataclass(frozen=True)
class Wanted:
    """A payment with any of these."""

    values: Sequence[tuple[str, str]] = ()
    """Indexed columns, each with a value as a text."""
    keys: Collection[int] = ()
    clients: Collection[int] = ()
    day: int | None = None


def latest_payments(
    archive: Archive, wanted: Sequence[Wanted], columns: Sequence[str], limit: int, until: float = math.inf
) -> pa.Table:
    """Those up to second `until` that meet each of `wanted`."""
    until = min([until, *((own.day + 1) * DAY - 1e-6 for own in wanted if own.day is not None)])
    wanted = [_through_identities(archive, own, until) for own in wanted]
    found = _latest(archive, "transactions", wanted, limit, until)
    where = f"{among(DAY_OF, {row[DAY_OF] for row in found})} AND {among(KEY, (row[KEY] for row in found))}"
    twins = (column + AS_TEXT for column in columns)
    rows = archive["transactions"].read([KEY, DAY_OF, TIME, CLIENT, *columns, *twins], where)
    return rows.sort_by([(TIME, "descending"), (KEY, "descending")]) if found else rows


def _through_identities(archive: Archive, wanted: Wanted, until: float) -> Wanted:
    if not (late := [pair for pair in wanted.values if pair[0] in archive.profile.identity]):
        return wanted
    found = _latest(archive, "identities", [Wanted(late)], _MOST_IDENTITIES, until)
    return replace(wanted, keys={*wanted.keys, *(row[KEY] for row in found)})


def _latest(
    archive: Archive, name: Name, wanted: Sequence[Wanted], limit: int, until: float
) -> list[dict[str, int]]:
    table, done = archive[name], archive.index.done(name)
    unindexed = {file["day"] for file in table.files() if file[f"max.{BATCH}"] > done}
    days = set.intersection(*(_days(archive, own) | unindexed for own in wanted)) if table.version > 0 else ()
    columns = [column + twin for own in wanted for column, _ in own.values for twin in ("", AS_TEXT)]
    # Ids and clients have Bloom filters, which spare most of the reading.
    tests = [
        f"({among(KEY, own.keys)} OR {among(CLIENT, own.clients)})"
        for own in wanted
        if not own.values and own.day is None
    ]
    found: list[dict[str, int]] = []
    for some in _growing(sorted((day for day in days if day * DAY <= until), reverse=True)):
        parts = table.scan([KEY, DAY_OF, TIME, CLIENT, *columns], " AND ".join([among(DAY_OF, some), *tests]))
        if rows := [part.filter(_meets(part, wanted, until)).select([KEY, DAY_OF, TIME]) for part in parts]:
            latest = pa.concat_tables(rows).sort_by([(own, "descending") for own in (DAY_OF, TIME, KEY)])
            found += latest.slice(0, limit - len(found)).to_pylist()
        if len(found) == limit:
            break
    return found


def _days(archive: Archive, wanted: Wanted) -> set[int]:
    hashes = [own for pair in wanted.values for own in hashes_of_value(*pair)]
    days = archive.index.days_with([*hashes, *wanted.keys, *wanted.clients])
    return days if wanted.day is None else {*days, wanted.day}


def _growing(days: list[int]) -> Iterator[list[int]]:
    """A busy merchant fills a page from its last day, and a quiet card needs all of its own."""
    start, size = 0, 4
    while start < len(days):
        yield days[start : start + size]
        start, size = start + size, 6 * size


def _meets(rows: pa.Table, wanted: Sequence[Wanted], until: float) -> Mask:
    every: Mask = ~(numbers_of(rows[TIME]) > until)
    for own in wanted:
        any_ = np.isin(numbers_of(rows[KEY]), [*own.keys]) | (numbers_of(rows[DAY_OF]) == own.day)
        if own.clients:
            any_ |= np.isin(numbers_of(rows[CLIENT]), [*own.clients])
        for column, text in own.values:
            for name in {column, column + AS_TEXT}.intersection(rows.column_names):
                any_ |= _equals(rows[name], text)
        every &= any_
    return every


def _equals(values: pa.ChunkedArray, text: str) -> Mask:
    if values.type == pa.string():
        return np.asarray(pc.equal(values, text).fill_null(False))
    with suppress(ValueError):
        return np.asarray(np.abs(numbers_of(values) - float(text)) <= 0.00500001)
    return np.zeros(len(values), np.bool_)
