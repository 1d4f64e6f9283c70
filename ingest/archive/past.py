"""An archive in the place of a FILE: transactions in time order, identities, and the real reports."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from features.clock import DAY
from features.errors import BadInput
from features.labels import USUAL_DELAY, Report, add_report, ends_as_fraud, in_force
from features.profile import Profile
from features.rows import Doubles, Integers, Mask
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.layout import (
    AS_TEXT,
    DAY_OF,
    EVENT,
    KEY,
    LABELLED,
    OFFSET,
    ORIGIN,
    PARTITION,
    REPLAYED,
    SENT,
    TIME,
    is_users,
    keys_of,
    reports_of,
    whole_column,
)
from ingest.archive.table import among, numbers_of
from ingest.currencies import rate_of
from ingest.files.cells import Cells
from ingest.files.formats import simple_column

_ROWS_AT_ONCE, _CELLS = 50_000, 8192
_NUMBER = r"^([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?|T|F)$"


class Past:
    """All of it is as of one version of each table."""

    def __init__(self, address: Address, reader: Profile | None = None) -> None:
        """`reader` is the profile under which it is read, if that is not its own."""
        self.name, self.archive = str(address), Archive(address)
        self.profile, self._table = self.archive.profile, self.archive["transactions"]
        self._reader = reader or self.profile
        if reader and self.profile.secret:
            self.archive.check_secret_key()
        self.delay = USUAL_DELAY
        """A transaction that is younger than this, and was not backfilled with its label, has none."""
        first, last = (self.profile.clock.day(day) if day else None for day in (address.first, address.last))
        self._all_days = self._table.rows_by_day()
        self.days = {
            day: rows
            for day, rows in self._all_days.items()
            if (first is None or day >= first) and (last is None or day <= last)
        }
        if not self.days:
            held = [
                self.profile.clock.day_text(pick(self._all_days)) for pick in (min, max) if self._all_days
            ]
            raise BadInput(
                f"{self.name} holds no transaction."
                + (" The archive runs from {} to {}.".format(*held) if held else "")
            )
        self._in_range = f"{DAY_OF} >= {min(self.days)} AND {DAY_OF} <= {max(self.days)}"

    def transactions(self) -> ArchivedTable:
        header = [name for name in self._table.schema.names if is_users(name)]
        return ArchivedTable(
            self.name, [*dict.fromkeys([*header, self.profile.label])], self.as_paid, self._reader
        )

    def as_paid(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Like `in_order`, with each amount back in its own currency, as a file or a message has it."""
        amount, currency = self.profile.amount, self.profile.currency_column
        for found in self.in_order([*dict.fromkeys([*columns, currency])] if currency else columns):
            if currency and {amount, currency} <= {*found.column_names}:
                codes = found[currency].combine_chunks().dictionary_encode("encode")
                rates = np.array([rate_of(self.profile, code) for code in codes.dictionary.to_pylist()])
                paid = numbers_of(found[amount]) / np.nan_to_num(rates, nan=1)[codes.indices]
                found = found.set_column(found.column_names.index(amount), amount, [paid.round(6)])
            yield found

    def identities(self) -> ArchivedTable:
        """Its header has every identity column, since one that never came is no fault here."""
        header = [
            self.profile.id,
            *self.profile.identity,
            *filter(is_users, self.archive["identities"].schema.names),
        ]
        return ArchivedTable(
            f"{self.name} (identities)", [*dict.fromkeys(header)], self.first_identities, self._reader
        )

    def in_order(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The transactions, a few days at a time, with the label column as the reports have made it."""
        for days in self._stretches():
            found = self._table.read(
                [*columns, KEY, EVENT, TIME, REPLAYED, LABELLED, *ORIGIN], among(DAY_OF, days)
            )
            found = found.filter(~np.isin(numbers_of(found[EVENT]), self._second_uses))
            order = (name for name in (TIME, REPLAYED, *ORIGIN) if name in found.column_names)
            found = found.sort_by([(name, "ascending") for name in order])
            if (label := self.profile.label) in columns:
                labels = self._labels(found, days)
                found = found.drop_columns([label] if label in found.column_names else [])
                found = found.append_column(label, pa.array(labels, mask=np.isnan(labels)))
            yield found

    def _stretches(self) -> Iterator[list[int]]:
        before = np.cumsum([0, *self.days.values()])[:-1] // _ROWS_AT_ONCE
        for _, days in groupby(zip(before.tolist(), self.days, strict=True), lambda pair: pair[0]):
            yield [day for _, day in days]

    def first_identities(self, columns: Sequence[str], every: bool = False) -> Iterator[pa.Table]:
        """The first of each id. Without `every`, only those of these days' transactions."""
        table = self.archive["identities"]
        if not len(places := table.read([KEY, EVENT, *ORIGIN])):
            return
        places = places.sort_by([(name, "ascending") for name in ORIGIN])
        keys, firsts = np.unique(numbers_of(places[KEY]), return_index=True)
        wanted = firsts if every else firsts[np.isin(keys, self._surveyed[KEY])]
        unread = dict.fromkeys(numbers_of(places[EVENT])[wanted].tolist(), True)
        for found in table.scan([*columns, EVENT]):
            kept = [unread.pop(event, False) for event in numbers_of(found[EVENT]).tolist()]
            yield found.filter(pa.array(kept, pa.bool_()))

    @cached_property
    def _surveyed(self) -> dict[str, np.ndarray]:
        """A few numbers of every transaction of these days, in the order in which they were sent."""
        found = self._table.read([KEY, EVENT, TIME, SENT], self._in_range)
        order = np.lexsort((numbers_of(found[TIME]), numbers_of(found[SENT])))
        return {name: numbers_of(found[name])[order] for name in found.column_names}

    @cached_property
    def _second_uses(self) -> Integers:
        """The events that have an earlier one's id. The dead letters that remove them may yet come."""
        firsts = np.unique(self._surveyed[KEY], return_index=True)[1]
        return np.delete(self._surveyed[EVENT], firsts)

    def _times_of(self, keys: Integers) -> Doubles:
        """NaN for a transaction that is not in these days."""
        at = np.flatnonzero(np.isin(self._surveyed[KEY], keys))[::-1]
        times = dict(zip(self._surveyed[KEY][at].tolist(), self._surveyed[TIME][at].tolist(), strict=True))
        return np.array([times.get(key, math.nan) for key in keys.tolist()])

    @cached_property
    def reports(self) -> dict[str, list[Report]]:
        """Those that stand on each id. Each has the time from which the workers counted it."""
        standing = standing_reports(self.archive["labels"].read(), self.profile.id)
        sent, times = self._surveyed[SENT], self._surveyed[TIME]
        reports = {}
        for (id_, own), made in zip(
            standing.items(), self._times_of(keys_of(standing)).tolist(), strict=True
        ):
            # A report that gives its time outranks one that does not, and must go on doing so.
            limit = min((r.reported_at for r in own if r.reported_at is not None), default=math.inf)
            timed = []
            for report in (report for report in own if report.reported_at is None):
                before = int(sent.searchsorted(own[report], "right"))
                moment = np.nanmax([made, times.item(before - 1) if before else min(self.days) * DAY])
                timed.append(replace(report, reported_at=min(float(moment), limit)))
            reports[id_] = timed + [report for report in own if report.reported_at is not None]
        return reports

    @cached_property
    def _verdicts(self) -> tuple[Integers, Integers]:
        """The keys of the frauds, and those of all that are reported."""
        keys = keys_of(self.reports)
        return keys[np.array(list(map(ends_as_fraud, self.reports.values())), np.bool_)], keys

    def labelled_by_reports(self, ids: list[str]) -> Mask:
        """Which of these are reported, and were not backfilled with a label."""
        return np.isin(keys_of(ids), self._reported_only)

    @cached_property
    def _reported_only(self) -> Integers:
        given = self._table.read([KEY, self.profile.label], self._in_range).drop_null()
        reported = self._verdicts[1]
        return np.setdiff1d(reported, numbers_of(given[KEY])) if given.num_columns > 1 else reported

    @cached_property
    def latest(self) -> float:
        """The whole archive's latest time, leaving out any that is over a day past 99.9% of them."""
        counts = np.cumsum(list(self._all_days.values()))
        day = list(self._all_days)[int(counts.searchsorted(counts[-1] - counts[-1] // 1000))]
        return float(max(file[f"max.{TIME}"] for file in self._table.files() if file["day"] <= day + 1))

    @property
    def ripe_until(self) -> float:
        """The time until which a transaction with no report is taken for honest."""
        return self.latest - self.delay

    def _labels(self, found: pa.Table, days: list[int]) -> Doubles:
        """A declined payment could not be charged back, so with no report it is not known to be honest."""
        keys, label, (frauds, reported) = numbers_of(found[KEY]), self.profile.label, self._verdicts
        given = numbers_of(found[label]) if label in found.column_names else np.full(len(found), np.nan)
        is_reported = np.isin(keys, reported)
        is_ripe = numbers_of(found[TIME]) <= self.ripe_until
        if LABELLED in found.column_names:
            is_ripe |= numbers_of(found[LABELLED].fill_null(False))
        known = is_ripe & (is_reported | ~self._declined(keys, days))
        labels = np.where(known, np.isin(keys, frauds), np.nan)
        return np.where(
            np.isnan(given), labels, np.where(is_reported & (given == 0), np.isin(keys, frauds), given)
        )

    def _declined(self, keys: Integers, days: list[int]) -> Mask:
        """By the first decision, on which a checkout has acted. A backfilled payment has none."""
        where = f"{among(DAY_OF, days)} AND revision = 0 AND action = 'decline'"
        declined = self.archive["decisions"].read([KEY], where)
        return np.isin(keys, numbers_of(declined[KEY]) if len(declined) else [])


def standing_reports(labels: pa.Table, id_column: str) -> dict[str, dict[Report, int]]:
    """By id, the reports that a worker keeps, with the epoch millisecond at which each was sent."""
    if not len(labels):
        return {}
    labels = labels.sort_by([(PARTITION, "ascending"), (OFFSET, "ascending")])
    sent, partitions = numbers_of(labels[SENT]).copy(), numbers_of(labels[PARTITION])
    for own in (partitions == partition for partition in np.unique(partitions)):
        sent[own] = np.maximum.accumulate(sent[own])  # Workers go by a partition's order, not its clocks.
    labels = labels.take(order := np.argsort(sent, kind="stable"))
    heard: dict[str, tuple[list[Report], dict[Report, int]]] = {}
    for id_, report, moment in zip(
        labels[id_column].to_pylist(), reports_of(labels), sent[order].tolist(), strict=True
    ):
        reports, first_sent = heard.setdefault(id_, ([], {}))
        if report not in in_force(reports):
            first_sent[report] = moment
        reports[:] = add_report(reports, report)
    standing = (
        (id_, {report: times[report] for report in in_force(own)}) for id_, (own, times) in heard.items()
    )
    return {id_: own for id_, own in standing if own}


class ArchivedTable:
    """A `Format` of `ingest.files.formats`."""

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        read: Callable[[Sequence[str]], Iterator[pa.Table]],
        reader: Profile,
    ) -> None:
        self.name, self.header, self._read, self._reader = name, header, read, reader

    def read(self, texts: Mapping[str, int], numbers: Mapping[str, int]) -> Iterator[Cells]:
        stored = {name: self.header[at] for name, at in {**texts, **numbers}.items()}
        done = 0
        for found in self._read([*stored.values(), *(name + AS_TEXT for name in stored.values())]):
            for part in (found.slice(start, _CELLS) for start in range(0, len(found), _CELLS)):
                columns = {
                    name: _cells(part, own, name in numbers or name in self._reader.code_columns)
                    for name, own in stored.items()
                }
                yield Cells(columns, len(part), lambda row, done=done: f"{self.name} row {done + row + 1}")  # type: ignore[misc]
                done += len(part)


def _cells(table: pa.Table, name: str, as_number: bool) -> pa.Array:
    """Nobody can mend the archive, so among numbers a stray text is missing, as it was to the workers."""
    if name not in table.column_names:
        return pa.nulls(len(table), pa.float64())
    column = whole_column(table, name)
    return simple_column(numbers_only(column) if as_number else column, exact=True)


def numbers_only(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return (
        pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None)
        if column.type == pa.string()
        else column
    )
