"""The audit trail, and the tally of each analyst's work."""

import time
from bisect import bisect_right
from collections.abc import Collection
from sqlite3 import Connection, Row

from features.clock import DAY, HOUR
from review.period import Period
from review.store.database import first, one

DESK = "The desk"
"""The author of its own notices."""
WAITS = {"Under 10 minutes": 600, "Up to an hour": HOUR, "Up to a day": DAY, "Up to a week": 7 * DAY}
"""The bands of waiting time. One more follows them."""

_ACTIONS = """
    SELECT actions.*, (
        SELECT min(alerts.action IS changes.action) FROM changes JOIN alerts ON number = alert
        WHERE changes.action = actions.id) AS stands
    FROM actions"""


def record(
    db: Connection,
    analyst: str,
    kind: str,
    what: str,
    note: str = "",
    cases: Collection[int] = (),
    payments: int = 0,
    scores: str = "",
) -> int:
    """Add a line to the audit trail, and return its id."""
    at, only = time.time(), next(iter(cases)) if len(cases) == 1 else None
    line = (at, analyst, kind, what, note, only, payments, scores)
    id_ = db.execute("INSERT INTO actions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", line).lastrowid or 0
    db.executemany("INSERT INTO case_actions VALUES (?, ?, NULL)", [(case, id_) for case in cases])
    if note:
        db.execute("INSERT INTO notes (rowid, text) VALUES (?, ?)", (id_, note))
    count_work(db, at, analyst, kind, payments or 1)
    return id_


def count_work(db: Connection, at: float, analyst: str, kind: str, count: int, waited: float = 0.0) -> None:
    db.execute(
        """INSERT INTO work VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET count = count + excluded.count, waited = waited + excluded.waited""",
        (int(at // DAY), analyst, kind, bisect_right([*WAITS.values()], waited), count, count * waited),
    )


def note_closing(db: Connection, id_: int, case: int, waited: float | None) -> None:
    """That an action closed a case after so many seconds or, with None, that this has been undone."""
    at, analyst = db.execute("SELECT at, analyst FROM actions WHERE id = ?", (id_,)).fetchone()
    which = "WHERE case_id = ? AND action = ?"
    for sign, own in ((-1, one(db, f"SELECT waited FROM case_actions {which}", case, id_)), (+1, waited)):
        if own is not None:
            count_work(db, at, analyst, "closed", sign, own)
    db.execute(f"UPDATE case_actions SET waited = ? {which}", (waited, case, id_))


def action(db: Connection, id_: int) -> Row | None:
    """A line of the trail. `stands` is true for a verdict that can be undone."""
    return first(db, f"{_ACTIONS} WHERE id = ?", id_)


def of_case(db: Connection, case: int, limit: int) -> list[Row]:
    """The latest lines first."""
    own = "SELECT action FROM case_actions WHERE case_id = ? ORDER BY action DESC LIMIT ?"
    return db.execute(f"{_ACTIONS} WHERE id IN ({own}) ORDER BY id DESC", (case, limit)).fetchall()


def of_period(db: Connection, period: Period, limit: int, offset: int, query: str = "") -> list[Row]:
    """The latest lines first. With a query, only those whose note matches."""
    found = "id IN (SELECT rowid FROM notes WHERE notes MATCH :query)" if query else "1"
    own = f"""SELECT id FROM actions WHERE {period.test("at")} AND {found}
        ORDER BY at DESC, id DESC LIMIT :limit OFFSET :offset"""
    values = {"query": query, "limit": limit, "offset": offset}
    return db.execute(f"{_ACTIONS} WHERE id IN ({own}) ORDER BY id DESC", values).fetchall()
