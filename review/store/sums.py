"""Keeps the sums of cases and tallies true as alerts change."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection

from features.clock import DAY, HOUR

BANDS = 5


@contextmanager
def recounted(db: Connection, number: int) -> Iterator[None]:
    """Wraps every change to a stored alert. Call `settle` on its case afterwards."""
    count_in(db, number, number, -1)
    yield
    count_in(db, number, number, +1)


def count_in(db: Connection, first: int, last: int, sign: int) -> None:
    """Add the alerts with these numbers to the sums, or take them away."""
    values = {"first": first, "last": last, "sign": sign}
    # Left to itself, SQLite might walk the whole of an index that is in the order of the cases.
    source, chosen = "FROM alerts NOT INDEXED", "WHERE number BETWEEN :first AND :last"
    sums = {
        "alerts": "1",
        "waiting": "urgency > 0",
        "for_review": "urgency = 2",
        "frauds": "outcome IN ('fraud', 'missed')",
        "cleared": "outcome IN ('legitimate', 'honest')",
        "linked": "linked",
        "amount": "amount",
        "loss": "(urgency = 2) * loss",
    }
    db.execute(
        f"""UPDATE cases SET {", ".join(f"{name} = cases.{name} + :sign * a.{name}" for name in sums)}
        FROM (
            SELECT case_id, {", ".join(f"sum({each}) AS {name}" for name, each in sums.items())}
            {source} {chosen} GROUP BY case_id) AS a
        WHERE id = a.case_id""",
        values,
    )
    db.execute(
        f"""INSERT INTO tallies
        SELECT CAST(time / {HOUR} AS INTEGER), CAST(arrived / {DAY} AS INTEGER),
            min(CAST(score * {BANDS} AS INTEGER), {BANDS - 1}), outcome, reported IS 1,
            :sign * count(*), :sign * sum(amount)
        {source} {chosen} GROUP BY 1, 2, 3, 4, 5
        ON CONFLICT DO UPDATE SET alerts = alerts + excluded.alerts, amount = amount + excluded.amount""",
        values,
    )
    db.execute(
        f"""INSERT INTO rule_tallies
        SELECT rule.value, outcome, :sign * count(*) {source}, json_each(rules) AS rule {chosen} GROUP BY 1, 2
        ON CONFLICT DO UPDATE SET alerts = alerts + excluded.alerts""",
        values,
    )


def settle(db: Connection, *cases: int | None) -> None:
    """Open or close cases by their alerts, at a cost that does not grow with the number of those."""
    db.execute(
        """UPDATE cases SET
            status = CASE WHEN for_review THEN 'open' WHEN waiting THEN 'declined' WHEN frauds THEN 'fraud'
                WHEN cleared THEN 'legitimate' ELSE 'withdrawn' END,
            loss = iif(for_review, loss, 0),
            (lead, score) = (
                SELECT number, score FROM alerts WHERE case_id = cases.id
                ORDER BY urgency DESC, score DESC LIMIT 1),
            largest = (
                SELECT amount FROM alerts WHERE case_id = cases.id
                ORDER BY urgency DESC, amount DESC LIMIT 1),
            since = CASE
                WHEN waiting THEN (
                    SELECT min(arrived) FROM alerts
                    WHERE case_id = cases.id AND urgency = 1 + (cases.for_review > 0))
                WHEN status IN ('open', 'declined') THEN :now
                ELSE since END,
            version = version + 1
        WHERE id IN (SELECT value FROM json_each(:cases))""",
        {"cases": json.dumps(cases), "now": time.time()},
    )
