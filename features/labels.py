"""Labels: what was reported about a transaction, and over which times that makes it a known fraud."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from features.clock import DAY
from features.rows import Doubles, Floats, Mask

USUAL_DELAY = 7.0 * DAY
"""How long a fraud takes to be reported, unless the user says."""
CHARGEBACK = "chargeback"
VERDICT = "verdict"
_CHANGES = 8
"""So many of a transaction's latest untimed reports each keep their own place in the stream."""


class Report(msgspec.Struct, frozen=True, array_like=True, gc=False):
    fraud: bool
    reported_at: float | None = None
    """Seconds on the transactions' clock. With None the report counts for all that is sent after it."""
    source: str | None = None
    retracted: bool = False
    """Takes back the earlier reports of this source, and says nothing itself."""
    sent: float = 0.0
    """Kafka's timestamp of a report with no `reported_at`, in epoch seconds."""

    def yields_to(self, other: Report) -> bool:
        """A chargeback outranks any other named source."""
        return other.source == CHARGEBACK and self.source not in (CHARGEBACK, None)


class Interval(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A validity interval: from event time `start` up to `end`, a transaction is a known fraud."""

    start: float
    end: float
    timed: bool
    """Whether the report gave its own time."""
    sent_from: float = 0.0
    sent_until: float = math.inf
    """It holds only for transactions sent from `sent_from` up to this. Rows of a file are sent last."""


def add_report(reports: Sequence[Report], new: Report) -> list[Report]:
    """A transaction's reports, in the order of their arrival. The same report twice changes nothing."""
    if new.reported_at is not None:
        return list(reports) if new in in_force(reports) else [*reports, new]
    if reports and replace(reports[-1], sent=new.sent) == new:
        return list(reports)
    # Arrival decides, whatever the senders' clocks say.
    new = replace(new, sent=max([new.sent, *(report.sent for report in reports)]))
    own = [at for at, old in enumerate(reports) if old.reported_at is None and old.source == new.source]
    forgotten = own[: 1 - _CHANGES]
    return [*(old for at, old in enumerate(reports) if at not in forgotten), new]


def in_force(reports: Sequence[Report]) -> list[Report]:
    """Without those that a later report with no time has retracted or replaced."""
    retractions = {r.source: at for at, r in enumerate(reports) if r.retracted and r.reported_at is None}
    kept: list[Report] = []
    for at, report in enumerate(reports):
        if at > retractions.get(report.source, -1):
            kept = [*(filter(report.yields_to, kept) if report.reported_at is None else kept), report]
    return kept


def intervals(reports: Sequence[Report], time: float) -> list[Interval]:
    """When the transaction made at `time` counts as fraud, and for which transactions."""
    moments = sorted({0.0, *sorted(report.sent for report in reports)[-_CHANGES:]})
    return [
        Interval(start, end, timed, sent_from, sent_until)
        for sent_from, sent_until in pairwise([*moments, math.inf])
        for start, end, timed in _spans(in_force([r for r in reports if r.sent <= sent_from]), time)
        if start < end
    ]


def _spans(reports: Sequence[Report], time: float) -> Iterator[tuple[float, float, bool]]:
    def start(report: Report) -> float:
        # A report cannot tell on transactions of the same instant, whose order no worker can know.
        return time if report.reported_at is None else max(report.reported_at, math.nextafter(time, math.inf))

    heard: list[Report] = []
    opening: Report | None = None
    for report in sorted(reports, key=lambda r: -math.inf if r.reported_at is None else r.reported_at):
        if report.retracted:
            heard = [old for old in heard if old.source != report.source]
        else:
            heard.append(report)
        fraud = _says_fraud(heard)
        if fraud and not opening:
            opening = report
        elif opening and not fraud:
            yield start(opening), start(report), opening.reported_at is not None
            opening = None
    if opening:
        yield start(opening), math.inf, opening.reported_at is not None


def _says_fraud(reports: Sequence[Report]) -> bool:
    """The latest report wins unless outranked."""
    standing = Report(fraud=False)
    for report in reports:
        standing = standing if report.yields_to(standing) else report
    return standing.fraud


def ends_as_fraud(reports: Sequence[Report]) -> bool:
    """What the reports come to once all of them count."""
    return any(interval.end == interval.sent_until == math.inf for interval in intervals(reports, 0))


@dataclass(frozen=True)
class LabelFeed:
    """Where a file's labels come from: real reports by id, else its label column after a delay."""

    delay: float | None
    """Seconds, or None to leave the label column out. It also dates the reports that have no time."""
    reports: dict[str, list[Report]] | None = None
    beside_column: bool = False
    """Whether the label column still holds for the rows with no report, as in an archive."""

    def of(self, ids: Sequence[str], time: Doubles, is_fraud: Floats) -> dict[int, list[Report]]:
        """The reports on these transactions, by row."""
        found: dict[int, list[Report]] = {}
        if self.delay is not None and not self.replaces_column:
            frauds = np.flatnonzero(is_fraud == 1).tolist()
            found = {row: [Report(True, float(time[row]) + self.delay, CHARGEBACK)] for row in frauds}
        if self.reports is None:
            return found
        real = ((row, in_force(self.reports[id_])) for row, id_ in enumerate(ids) if id_ in self.reports)
        found |= {row: _dated(own, float(time[row]) + (self.delay or 0)) for row, own in real}
        return {row: found[row] for row in sorted(found) if found[row]}

    @property
    def replaces_column(self) -> bool:
        return self.reports is not None and not self.beside_column

    def tells(self, is_fraud: Floats) -> Mask:
        """The rows that are known to be honest if it has no report on them."""
        return self.replaces_column | (~np.isnan(is_fraud) & (self.delay is not None))

    def reported(self, ids: Sequence[str], time: Doubles, is_fraud: Floats) -> Floats:
        """1 where the reports come to fraud, and else 0."""
        reported = np.zeros(len(ids), np.float32)
        for row, reports in self.of(ids, time, is_fraud).items():
            reported[row] = ends_as_fraud(reports)
        return reported

    def outcomes(self, ids: Sequence[str], time: Doubles, is_fraud: Floats) -> Floats:
        """The label column. Where that is empty, real reports decide, and no report means legitimate."""
        if not self.replaces_column:
            return is_fraud
        return np.where(np.isnan(is_fraud), self.reported(ids, time, is_fraud), is_fraud)


def _dated(reports: list[Report], due: float) -> list[Report]:
    """In a file, "at once" would mean at the transaction's own time, when nobody could have known.

    A report with no time stays ahead of those that have one, so that they can still overrule it.
    """
    due = min([due, *(report.reported_at for report in reports if report.reported_at is not None)])
    return [replace(r, reported_at=due) if r.reported_at is None else r for r in reports]
