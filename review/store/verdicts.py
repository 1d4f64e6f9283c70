"""Verdicts, their undoing and the audit trail. A verdict and its label are stored in one transaction."""

import time
from collections.abc import Sequence
from sqlite3 import Connection, Row

from features.errors import BadInput
from review.store.cases import recounted, settle
from review.store.database import first, one

_ACTIONS = """
    SELECT actions.*, (
        SELECT min(alerts.action IS changes.action) FROM changes JOIN alerts ON number = alert
        WHERE changes.action = actions.id) AS stands
    FROM actions"""


class Conflict(BadInput):
    """Someone else changed what the analyst was looking at."""


def record(
    db: Connection, analyst: str, kind: str, what: str, note: str = "", case: int | None = None
) -> int:
    """Add a line to the audit trail, and return its id."""
    line = (time.time(), analyst, kind, what, note, case)
    return db.execute("INSERT INTO actions VALUES (NULL, ?, ?, ?, ?, ?, ?)", line).lastrowid or 0


def latest_action(db: Connection) -> int:
    return one(db, "SELECT max(id) FROM actions") or 0


def action(db: Connection, id_: int) -> Row | None:
    """A line of the trail. `stands` is true for a verdict that can be undone."""
    return first(db, f"{_ACTIONS} WHERE id = ?", id_)


def trail(db: Connection, limit: int, offset: int = 0, case: int | None = None) -> list[Row]:
    """The latest lines first."""
    where = "" if case is None else "WHERE case_id = :case"
    query = f"{_ACTIONS} {where} ORDER BY id DESC LIMIT :limit OFFSET :offset"
    return db.execute(query, {"case": case, "limit": limit, "offset": offset}).fetchall()


def judge(
    db: Connection, case: int, ids: Sequence[str], *, fraud: bool, analyst: str, note: str, seen: int
) -> int:
    """Mark transactions of a case, and return the action.

    `seen` is the latest action when the page was drawn. Raises Conflict if a later one touched them.
    """
    query = "SELECT number, id, fraud, action, touched FROM alerts WHERE id = ? AND case_id = ?"
    alerts = [db.execute(query, (id_, case)).fetchone() for id_ in dict.fromkeys(ids)]
    if not alerts or not all(alerts):
        raise BadInput("Tick at least one of this case's transactions.")
    if (touched := max(alert["touched"] for alert in alerts)) > seen and (other := action(db, touched)):
        raise Conflict(
            f"Nothing was saved, because {other['analyst']} {other['what']} while you were looking. "
            "To overrule that, tick and mark again."
        )
    what = f"marked {', '.join(alert['id'] for alert in alerts)} as {'fraud' if fraud else 'not fraud'}"
    done = record(db, analyst, "fraud" if fraud else "legitimate", what, note, case)
    for alert in alerts:
        db.execute(
            "INSERT INTO changes VALUES (?, ?, ?, ?)",
            (done, alert["number"], alert["fraud"], alert["action"]),
        )
        _set(db, alert["number"], fraud, done, done)
    settle(db, case)
    return done


def undo(db: Connection, id_: int, analyst: str) -> int:
    """Put back what a verdict replaced, and return the action. Raises Conflict if it no longer stands."""
    verdict = action(db, id_)
    if verdict is None or not verdict["stands"]:
        raise Conflict("That verdict has been undone or overruled since, so nothing was changed.")
    what = f"undid “{verdict['analyst']} {verdict['what']}”"
    done = record(db, analyst, "undo", what, case=verdict["case_id"])
    for change in db.execute("SELECT * FROM changes WHERE action = ?", (id_,)).fetchall():
        _set(db, change["alert"], change["earlier_fraud"], change["earlier_action"], done)
    settle(db, verdict["case_id"])
    return done


def _set(db: Connection, number: int, fraud: bool | None, given_by: int | None, touched: int) -> None:
    with recounted(db, number):
        update = "UPDATE alerts SET fraud = ?, action = ?, touched = ? WHERE number = ?"
        db.execute(update, (fraud, given_by, touched, number))
    db.execute(
        "REPLACE INTO outbox (id, fraud) SELECT id, fraud IS 1 FROM alerts WHERE number = ?", (number,)
    )
