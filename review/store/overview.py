"""The overview's figures."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from sqlite3 import Connection, Row

from more_itertools import split_when

from features.clock import DAY, HOUR
from review.period import Period
from review.store.database import fact, one
from review.store.sums import BANDS
from review.store.trail import DESK, WAITS

COLUMNS = 48
_HOURS_A_COLUMN = (1, 3, 6, 12, 24, 7 * 24)
_LONGEST_CHART = COLUMNS * _HOURS_A_COLUMN[-1]
_AGES = [*WAITS, "Older"]
_MISSED_SHOWN = 10


@dataclass(frozen=True)
class Chart:
    step: int
    """Seconds that a column covers."""
    columns: dict[int, Counter[str]]
    """Outcomes by the start of each column, on the transactions' clock."""
    left_out: int = 0


@dataclass
class Work:
    counts: Counter[str] = field(default_factory=Counter)
    """By kind of action: payments for verdicts, and cases for "closed"."""
    waited: float = 0.0


@dataclass(frozen=True)
class Overview:
    counts: Counter[str]
    """Payments by outcome. "chargebacks" are those of the missed that the labels topic told of."""
    amounts: dict[str, float]
    bands: dict[tuple[float, float], Counter[str]]
    """Outcomes by range of scores, the highest first."""
    chart: Chart
    missed: list[Row]
    work: dict[str, Work]
    closed_waits: dict[str, int]
    open_waits: dict[str, int]
    oldest: float | None
    skipped: int


def precision(counts: Counter[str]) -> float | None:
    """The share of frauds among the alerts that have a verdict."""
    judged = counts["fraud"] + counts["legitimate"]
    return counts["fraud"] / judged if judged else None


def payments_in(period: Period, dated: bool) -> str:
    """A condition on alerts. Where transactions have no dates, they go by when the desk heard of them."""
    return period.test("time" if dated else "arrived") if period.given else "1"


def overview(db: Connection, period: Period, dated: bool) -> Overview:
    counts, amounts = Counter[str](), defaultdict[str, float](float)
    bands: list[Counter[str]] = [Counter() for _ in range(BANDS)]
    in_period = period.test(f"hour * {HOUR}" if dated else f"day * {DAY}") if period.given else "1"
    tallies = f"FROM tallies WHERE alerts AND {in_period}"
    query = f"SELECT band, outcome, reported, sum(alerts), sum(amount) {tallies} GROUP BY 1, 2, 3"
    for band, outcome, reported, alerts, amount in db.execute(query):
        for name in (outcome, "chargebacks") if reported and outcome == "missed" else (outcome,):
            counts[name] += alerts
            amounts[name] += amount
        if band >= 0:  # Else no model scored them.
            bands[band][outcome] += alerts
    missed = f"""SELECT alerts.*, source FROM alerts INDEXED BY missed_by_time LEFT JOIN reports USING (id)
        WHERE unflagged AND outcome = 'missed' AND {payments_in(period, dated)} ORDER BY time DESC LIMIT ?"""
    work, closed_waits = _work(db, period)
    return Overview(
        counts=counts,
        amounts=amounts,
        bands={(band / BANDS, (band + 1) / BANDS): bands[band] for band in reversed(range(BANDS))},
        chart=_chart(db, tallies),
        missed=db.execute(missed, (_MISSED_SHOWN * bool(counts["missed"]),)).fetchall(),
        work=work,
        closed_waits=closed_waits,
        open_waits=_open_waits(db),
        oldest=one(db, "SELECT min(since) FROM cases WHERE status = 'open'"),
        skipped=fact(db, "skipped") or 0,
    )


def _chart(db: Connection, tallies: str) -> Chart:
    alerted = f"{tallies} AND outcome IN ('waiting', 'fraud', 'legitimate')"
    rows = db.execute(f"SELECT hour, outcome, sum(alerts) {alerted} GROUP BY 1, 2 ORDER BY 1").fetchall()
    if not rows:
        return Chart(HOUR, {})
    # A stray time must not push the others off the chart, so it shows the stretch with the most alerts.
    stretches = split_when(rows, lambda one, next_: next_[0] - one[0] > _LONGEST_CHART / 4)
    stretch = max(reversed([*stretches]), key=lambda own: sum(row[2] for row in own))
    first, last = stretch[0][0], stretch[-1][0]
    hours = next((n for n in _HOURS_A_COLUMN if last // n - first // n < COLUMNS), _HOURS_A_COLUMN[-1])
    shown = range(max(first // hours, last // hours - COLUMNS + 1), last // hours + 1)
    columns: dict[int, Counter[str]] = {column * hours * HOUR: Counter() for column in shown}
    for hour, outcome, alerts in (row for row in stretch if row[0] // hours in shown):
        columns[hour // hours * hours * HOUR][outcome] += alerts
    left_out = sum(row[2] for row in rows) - sum(column.total() for column in columns.values())
    return Chart(hours * HOUR, columns, left_out)


def _work(db: Connection, period: Period) -> tuple[dict[str, Work], dict[str, int]]:
    work, waits = defaultdict[str, Work](Work), dict.fromkeys(_AGES, 0)
    query = f"""SELECT analyst, kind, band, sum(count), sum(waited) FROM work
        WHERE day BETWEEN {period.first} AND {period.last} AND analyst <> ? AND kind <> 'erasure'
        GROUP BY 1, 2, 3 ORDER BY 1"""
    for analyst, kind, band, count, waited in db.execute(query, (DESK,)):
        work[analyst].counts[kind] += count
        work[analyst].waited += waited
        waits[_AGES[band]] += count if kind == "closed" else 0
    return work, waits


def _open_waits(db: Connection) -> dict[str, int]:
    now = time.time()
    edges = [float("inf"), *(now - age for age in WAITS.values()), float("-inf")]
    query = "SELECT count(*) FROM cases WHERE status = 'open' AND since <= ? AND since > ?"
    return {name: one(db, query, *edges[at : at + 2]) for at, name in enumerate(_AGES)}


def rule_counts(db: Connection) -> dict[str, Counter[str]]:
    """By rule, the outcomes of the alerts that it matched."""
    counts = defaultdict[str, Counter[str]](Counter)
    for rule, outcome, alerts in db.execute("SELECT * FROM rule_tallies"):
        counts[rule][outcome] = alerts
    return counts
