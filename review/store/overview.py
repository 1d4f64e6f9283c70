"""The overview's figures."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from sqlite3 import Connection

from features.clock import DAY, HOUR
from review.store.cases import BANDS
from review.store.database import fact, one

COLUMNS = 48
_HOURS_A_COLUMN = (1, 3, 6, 12, 24, 7 * 24)
_AGES = {"Under 10 minutes": 600, "Up to an hour": HOUR, "Up to a day": DAY, "Up to a week": 7 * DAY}


@dataclass(frozen=True)
class Overview:
    counts: Counter[str]
    """Alerts by outcome."""
    amounts: dict[str, float]
    bands: dict[tuple[float, float], Counter[str]]
    """Outcomes by range of scores, the highest first."""
    step: int
    """Seconds that a column covers."""
    columns: dict[int, Counter[str]]
    """Outcomes by the start of each column, on the transactions' clock."""
    ages: dict[str, int]
    oldest: float | None
    skipped: int


def precision(counts: Counter[str]) -> float | None:
    """The share of frauds among the alerts that have a verdict."""
    judged = counts["fraud"] + counts["legitimate"]
    return counts["fraud"] / judged if judged else None


def overview(db: Connection) -> Overview:
    counts: Counter[str] = Counter()
    amounts: dict[str, float] = defaultdict(float)
    bands: list[Counter[str]] = [Counter() for _ in range(BANDS)]
    query = "SELECT band, outcome, sum(alerts), sum(amount) FROM tallies WHERE alerts GROUP BY 1, 2"
    for band, outcome, alerts, amount in db.execute(query):
        counts[outcome] += alerts
        amounts[outcome] += amount
        if band >= 0:  # Else no model scored them.
            bands[band][outcome] = alerts
    step, columns = _columns(db)
    return Overview(
        counts=counts,
        amounts=amounts,
        bands={(band / BANDS, (band + 1) / BANDS): bands[band] for band in reversed(range(BANDS))},
        step=step,
        columns=columns,
        ages=_ages(db),
        oldest=one(db, "SELECT min(since) FROM cases WHERE status = 'open'"),
        skipped=fact(db, "skipped") or 0,
    )


def _columns(db: Connection) -> tuple[int, dict[int, Counter[str]]]:
    alerted = "FROM tallies WHERE alerts AND outcome IN ('waiting', 'fraud', 'legitimate')"
    first, last = db.execute(f"SELECT min(hour), max(hour) {alerted}").fetchone()
    if first is None:
        return HOUR, {}
    hours = next((n for n in _HOURS_A_COLUMN if last // n - first // n < COLUMNS), _HOURS_A_COLUMN[-1])
    shown = range(max(first // hours, last // hours - COLUMNS + 1), last // hours + 1)
    columns: dict[int, Counter[str]] = {column * hours * HOUR: Counter() for column in shown}
    query = f"SELECT hour, outcome, sum(alerts) {alerted} AND hour >= ? GROUP BY 1, 2"
    for hour, outcome, alerts in db.execute(query, (shown[0] * hours,)):
        columns[hour // hours * hours * HOUR][outcome] += alerts
    return hours * HOUR, columns


def _ages(db: Connection) -> dict[str, int]:
    now = time.time()
    edges = [float("inf"), *(now - age for age in _AGES.values()), float("-inf")]
    query = "SELECT count(*) FROM cases WHERE status = 'open' AND since <= ? AND since > ?"
    return {name: one(db, query, *edges[at : at + 2]) for at, name in enumerate([*_AGES, "Older"])}
