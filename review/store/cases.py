"""Folding alerts into cases."""

import json
import math
import time
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from sqlite3 import Connection, Row

from features.clock import Clock
from features.values import number_of
from review.store import search
from review.store.database import fact, first, one, set_fact
from review.store.sums import count_in, recounted, settle
from scoring.outputs import Alert
from stream.messages import decode_alert

NO_SCORE = -1.0
"""Stands for the score of an alert that no model scored. Its band is below all others."""

# As seconds, these are the years 68 and 5138.
_EARLIEST, _LATEST = -6e10, 1e11


@dataclass(frozen=True)
class Arrival:
    alert: Alert
    body: bytes
    seconds: float
    arrived: float

    @classmethod
    def read(cls, body: bytes, arrived: float) -> Arrival:
        """Raises ValueError for a message that could not be stored or shown."""
        try:
            alert = decode_alert(body)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        weights = (reason.weight for reason in alert.reasons)
        for number in (alert.amount, alert.expected_loss, alert.revision, *weights):
            number_of(number)
        if not (0 <= (alert.score or 0) <= 1 and alert.revision >= 0):
            raise ValueError("its score or revision is out of range")
        return cls(alert, body, _seconds(alert.time), arrived)


def _seconds(value: int | float | str) -> float:
    # The profile names the clock, but it comes from Redis, for which alerts do not wait.
    if isinstance(value, str):
        seconds = Clock("datetime").read(value)
    else:
        seconds = Clock("epoch_ms" if value > _LATEST else "epoch").read(value)
    if not _EARLIEST <= seconds <= _LATEST:
        raise ValueError("its time is out of range")
    return seconds


@dataclass(frozen=True)
class Unalerted:
    """A payment of which the desk has had no alert."""

    id: str
    time: float
    amount: float
    score: float | None
    model: str
    flagged: bool
    """Its alert may be on its way."""
    client: str | None = None


def alert_of(db: Connection, id_: str) -> Row | None:
    return first(db, "SELECT * FROM alerts WHERE id = ? AND replaced = 0", id_)


def era(db: Connection) -> int:
    """After `fraudline reset`, an id may stand for another payment."""
    return fact(db, "era") or 0


def take_in(db: Connection, arrivals: Iterable[Arrival]) -> None:
    """Store each alert in its client's case. A repeat, or an older revision, changes nothing."""
    counted, now, words, cases = _last_number(db), era(db), {}, []
    set_fact(db, "intakes", intake := (fact(db, "intakes") or 0) + 1)
    for arrival in arrivals:
        alert, id_ = arrival.alert, str(arrival.alert.id)
        if (known := _of_this_era(db, id_, now)) and alert.revision <= known["revision"]:
            continue
        case = (known and known["case_id"]) or case_of(db, None if alert.client.partial else alert.client.key)
        values = {
            "id": id_,
            "era": now,
            "case_id": case,
            "arrived": arrival.arrived,
            "revised": intake,
            **_columns(arrival),
        }
        if known is None:
            number = _insert(db, values | {"revised": 0})
        else:
            with recounted(db, number := known["number"]) if known["number"] <= counted else nullcontext():
                _revise(db, known, values)
            if number not in words:
                search.unindex(db, known)
        words[number] = search.words_of(id_, arrival.seconds, alert.amount, alert)
        cases.append(case)
    count_in(db, counted + 1, _last_number(db), +1)
    settle(db, *cases)
    search.index(db, words.items())


def _columns(arrival: Arrival) -> dict[str, object]:
    alert = arrival.alert
    return {
        "revision": alert.revision,
        "time": arrival.seconds,
        "amount": alert.amount,
        "score": _stored_score(alert.score),
        # With no model, the whole amount is at stake.
        "loss": alert.amount if alert.expected_loss is None else alert.expected_loss,
        "linked": bool(alert.links),
        "declined": alert.action == "decline",
        "model": alert.model,
        "rules": json.dumps(sorted(set(alert.rules))) if alert.rules else None,
        "body": arrival.body,
    }


def _of_this_era(db: Connection, id_: str, now: int) -> Row | None:
    """One of an earlier era gives up its id, and keeps its verdict."""
    if not (known := alert_of(db, id_)) or known["era"] == now:
        return known
    with recounted(db, known["number"]):
        db.execute("UPDATE alerts SET replaced = number WHERE number = ?", (known["number"],))
    db.execute("DELETE FROM outbox WHERE id = ?", (id_,))
    settle(db, known["case_id"])
    return None


def _insert(db: Connection, values: dict[str, object]) -> int:
    names, reported = ", ".join(values), "(SELECT fraud FROM reports WHERE id = :id)"
    insert = f"INSERT INTO alerts ({names}, reported) VALUES (:{', :'.join(values)}, {reported})"
    return db.execute(insert, values).lastrowid or 0


def _revise(db: Connection, known: Row, values: dict[str, object]) -> None:
    """A fraud that was reported as missed stays so, though a late identity flags it."""
    stays_missed = known["outcome"] == "missed" and values["revision"] != 0
    values = values | {"unflagged": stays_missed, "arrived": known["arrived"]}
    changes = ", ".join(f"{name} = :{name}" for name in values if name != "id")
    db.execute(f"UPDATE alerts SET {changes} WHERE number = {known['number']}", values)


def _stored_score(score: float | None) -> float:
    return NO_SCORE if score is None or math.isnan(score) else score


def _last_number(db: Connection) -> int:
    return one(db, "SELECT max(number) FROM alerts") or 0


def add_unalerted(db: Connection, payment: Unalerted) -> Row:
    """Gives it a row if it has none, and returns that. It is in no case yet."""
    if not _of_this_era(db, payment.id, now := era(db)):
        values = {name: getattr(payment, name) for name in ("id", "time", "amount", "model")}
        values |= {"era": now, "revision": -1, "arrived": time.time(), "unflagged": not payment.flagged}
        number = _insert(db, values | {"score": _stored_score(payment.score)})
        count_in(db, number, number, +1)
        search.index(db, [(number, search.words_of(payment.id, payment.time, payment.amount, None))])
    row = alert_of(db, payment.id)
    assert row
    return row


def put_in_case(db: Connection, row: Row, client: str | None) -> int:
    """Returns its case, which is that of `client` if it had none."""
    if not (case := row["case_id"]):
        with recounted(db, row["number"]):
            case = case_of(db, client)
            db.execute("UPDATE alerts SET case_id = ? WHERE number = ?", (case, row["number"]))
        settle(db, case)
    return int(case)


def case_of(db: Connection, client: str | None) -> int:
    found = one(db, "SELECT id FROM cases WHERE client = ?", client)
    return int(found or db.execute("INSERT INTO cases (client) VALUES (?)", (client,)).lastrowid or 0)
