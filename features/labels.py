"""Labels: what was reported about a transaction, and over which times that makes it a known fraud."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from features.rows import Doubles, Floats

CHARGEBACK = "chargeback"
VERDICT = "verdict"


class Report(msgspec.Struct, frozen=True, array_like=True, gc=False):
    fraud: bool
    reported_at: float | None = None
    """Seconds on the transactions' clock. With None the report counts at once."""
    source: str | None = None

    def yields_to(self, other: "Report") -> bool:
        """A chargeback outranks any other named source."""
        return other.source == CHARGEBACK and self.source not in (CHARGEBACK, None)


class Spell(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A stretch of event time, from `start` up to `end`, in which a transaction is a known fraud."""

    start: float
    end: float
    timed: bool
    """Whether the report gave its own time."""


def add_report(reports: Sequence[Report], new: Report) -> list[Report]:
    """The reports that matter once `new` has come. The same report twice changes nothing."""
    if new.reported_at is None:
        return [*filter(new.yields_to, reports), new]
    return list(reports) if new in reports else [*reports, new]


def spells(reports: Sequence[Report], time: float) -> list[Spell]:
    """When the transaction made at `time` counts as fraud. The latest report wins unless outranked."""

    def start(report: Report) -> float:
        # A report cannot tell on transactions of the same instant, whose order no worker can know.
        return time if report.reported_at is None else max(report.reported_at, math.nextafter(time, math.inf))

    found: list[Spell] = []
    standing = Report(fraud=False)
    for report in sorted(reports, key=lambda r: -math.inf if r.reported_at is None else r.reported_at):
        if report.yields_to(standing):
            continue
        if report.fraud and not standing.fraud:
            found.append(Spell(start(report), math.inf, report.reported_at is not None))
        elif standing.fraud and not report.fraud:
            found[-1] = msgspec.structs.replace(found[-1], end=start(report))
        standing = report
    return [spell for spell in found if spell.start < spell.end]


def stands(found: Sequence[Spell]) -> bool:
    """Whether a transaction with these spells is a fraud in the end."""
    return any(spell.end == math.inf for spell in found)


@dataclass(frozen=True)
class LabelFeed:
    """Where a file's labels come from: real reports by id, else its label column after a delay."""

    delay: float | None
    """Seconds, or None to leave the label column out. It also dates the reports that have no time."""
    reports: dict[str, list[Report]] | None = None

    def of(self, ids: Sequence[str], time: Doubles, is_fraud: Floats) -> dict[int, list[Report]]:
        """The reports on these transactions, by row."""
        if self.reports is not None:
            found = ((row, self.reports[id_]) for row, id_ in enumerate(ids) if id_ in self.reports)
            return {row: _dated(reports, float(time[row]) + (self.delay or 0)) for row, reports in found}
        if self.delay is None:
            return {}
        frauds = np.flatnonzero(is_fraud == 1).tolist()
        return {row: [Report(True, float(time[row]) + self.delay, CHARGEBACK)] for row in frauds}


def _dated(reports: list[Report], due: float) -> list[Report]:
    """In a file, "at once" would mean at the transaction's own time, when nobody could have known.

    A report with no time stays ahead of those that have one, so that they can still overrule it.
    """
    due = min([due, *(report.reported_at for report in reports if report.reported_at is not None)])
    return [Report(r.fraud, due, r.source) if r.reported_at is None else r for r in reports]
