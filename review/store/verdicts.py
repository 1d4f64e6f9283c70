"""Verdicts and their undoing. A verdict and its label are stored in one transaction."""

import json
import time
from collections.abc import Sequence
from sqlite3 import Connection, Row
from typing import NamedTuple

from features.errors import BadInput
from review.store import trail
from review.store.database import fact, one
from review.store.sums import recounted, settle
from review.wording import score_text


class Conflict(BadInput):
    """Someone else changed what the analyst was looking at."""


class Seen(NamedTuple):
    """The latest action, and the latest intake of alerts, when a page was drawn."""

    action: int = 0
    intake: int = 0

    @classmethod
    def now(cls, db: Connection) -> Seen:
        return cls(one(db, "SELECT max(id) FROM actions") or 0, fact(db, "intakes") or 0)

    def __str__(self) -> str:
        return f"{self.action}.{self.intake}"


def judge(db: Connection, alerts: Sequence[Row], *, fraud: bool, analyst: str, note: str, seen: Seen) -> int:
    """Mark payments, each of which is in a case, and return the action.

    Raises Conflict if any has been judged or scored again since `seen`.
    """
    _check_unchanged(db, alerts, seen)
    what = f"marked {', '.join(alert['id'] for alert in alerts)} as {'fraud' if fraud else 'not fraud'}"
    cases = {alert["case_id"] for alert in alerts}
    scores = ", ".join(score_text(alert["score"]) for alert in alerts)
    kind, waiting = "fraud" if fraud else "legitimate", _waiting_since(db, cases)
    done = trail.record(db, analyst, kind, what, note, cases, len(alerts), scores)
    for alert in alerts:
        change = done, alert["number"], alert["fraud"], alert["action"]
        db.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", change)
        _set(db, alert["number"], fraud, done, done)
    settle(db, *cases)
    for case in waiting.keys() - _waiting_since(db, cases):
        trail.note_closing(db, done, case, max(time.time() - waiting[case], 0))
    return done


def _check_unchanged(db: Connection, alerts: Sequence[Row], seen: Seen) -> None:
    touched = max(alert["touched"] for alert in alerts)
    if touched > seen.action and (other := trail.action(db, touched)):
        raise Conflict(
            f"Nothing was saved, because {other['analyst']} {other['what']} while you were looking. "
            "To overrule that, tick and mark again."
        )
    for alert in (alert for alert in alerts if alert["revised"] > seen.intake):
        raise Conflict(
            f"Nothing was saved, because {alert['id']} was scored again while you were looking. "
            f"Its score is now {score_text(alert['score'])}. Read its reasons, then mark again."
        )


def _waiting_since(db: Connection, cases: set[int]) -> dict[int, float]:
    query = "SELECT id, since FROM cases WHERE waiting AND id IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps([*cases]),)).fetchall())


def ids_of(db: Connection, action: int) -> list[str]:
    """The payments of a verdict."""
    query = "SELECT id FROM changes JOIN alerts ON number = alert WHERE changes.action = ?"
    return [id_ for (id_,) in db.execute(query, (action,))]


def undo(db: Connection, id_: int, analyst: str) -> int:
    """Put back what a verdict replaced, and return the action. Raises Conflict if it no longer stands."""
    verdict = trail.action(db, id_)
    if verdict is None or not verdict["stands"]:
        raise Conflict("That verdict has been undone or overruled since, so nothing was changed.")
    cases = [case for (case,) in db.execute("SELECT case_id FROM case_actions WHERE action = ?", (id_,))]
    done = trail.record(db, analyst, "undo", f"undid “{verdict['analyst']} {verdict['what']}”", cases=cases)
    for change in db.execute("SELECT * FROM changes WHERE action = ?", (id_,)).fetchall():
        _set(db, change["alert"], change["earlier_fraud"], change["earlier_action"], done)
    settle(db, *cases)
    for case in cases:
        trail.note_closing(db, id_, case, None)
    return done


def _set(db: Connection, number: int, fraud: bool | None, given_by: int | None, touched: int) -> None:
    with recounted(db, number):
        update = "UPDATE alerts SET fraud = ?, action = ?, touched = ? WHERE number = ?"
        db.execute(update, (fraud, given_by, touched, number))
    db.execute(
        "REPLACE INTO outbox (id, fraud) SELECT id, fraud IS 1 FROM alerts WHERE number = ? AND replaced = 0",
        (number,),
    )
