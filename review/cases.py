"""Folding alerts into cases, and keeping the cases' sums true."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from sqlite3 import Connection

from features.clock import HOUR, Clock
from features.values import number_of
from review.database import one
from stream.messages import Alert, decode_alert

BANDS = 5
OUTCOME = """CASE
    WHEN revision < 0 THEN iif(fraud, 'missed', 'withdrawn')
    WHEN fraud IS NULL THEN 'waiting'
    ELSE iif(fraud, 'fraud', 'legitimate') END"""

_INDEX = "REPLACE INTO words (rowid, text, case_id) VALUES (?, ?, ?)"
# As seconds, these are the years 68 and 5138.
_EARLIEST, _LATEST = -6e10, 1e11


@dataclass(frozen=True)
class Arrival:
    alert: Alert
    body: bytes
    seconds: float
    arrived: float

    @classmethod
    def read(cls, body: bytes, arrived: float) -> "Arrival":
        """Raises ValueError for a message that could not be stored or shown."""
        try:
            alert = decode_alert(body)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        weights = (reason.weight for reason in alert.reasons)
        for number in (alert.amount, alert.expected_loss, alert.revision, *weights):
            number_of(number)
        if not (0 <= alert.score <= 1 and alert.revision >= 0):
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


def take_in(db: Connection, arrivals: Iterable[Arrival]) -> None:
    """Store each alert in its client's case. A repeat, or an older revision, changes nothing."""
    changed, words = set(), []
    for arrival in arrivals:
        alert, id_ = arrival.alert, str(arrival.alert.id)
        values = (
            *(alert.revision, arrival.seconds, alert.amount, alert.score),
            *(alert.expected_loss, bool(alert.links), alert.model, arrival.body),
        )
        columns = "revision, time, amount, score, loss, linked, model, body"
        known = db.execute("SELECT number, case_id, revision FROM alerts WHERE id = ?", (id_,)).fetchone()
        if known is None:
            case = _case_of(db, None if alert.client.partial else alert.client.key)
            insert = f"INSERT INTO alerts (id, case_id, arrived, {columns}) VALUES (?{', ?' * 10})"
            number = db.execute(insert, (id_, case, arrival.arrived, *values)).lastrowid
            _count(db, number, +1)
        elif alert.revision > known["revision"]:
            number, case, _ = known
            with recounted(db, number):
                update = f"UPDATE alerts SET ({columns}) = (?{', ?' * 7}) WHERE number = ?"
                db.execute(update, (*values, number))
        else:
            continue
        words.append((number, " ".join([id_, alert.client.text, *alert.fields.values()]), case))
        changed.add(case)
    for case in sorted(changed):
        settle(db, case)
    # Together and last, as FTS5 writes out its index whenever a statement with a trigger comes between.
    db.executemany(_INDEX, words)


def add_unflagged(db: Connection, id_: str, seconds: float, amount: float, score: float, model: str) -> int:
    """Give a transaction that had no alert a case of its own, and return the case."""
    case = _case_of(db, None)
    number = db.execute(
        "INSERT INTO alerts (id, case_id, revision, arrived, time, amount, score, model)"
        " VALUES (?, ?, -1, ?, ?, ?, ?, ?)",
        (id_, case, time.time(), seconds, amount, score, model),
    ).lastrowid
    _count(db, number, +1)
    db.execute(_INDEX, (number, id_, case))
    return case


def _case_of(db: Connection, client: str | None) -> int:
    found = one(db, "SELECT id FROM cases WHERE client = ?", client)
    return int(found or db.execute("INSERT INTO cases (client) VALUES (?)", (client,)).lastrowid or 0)


@contextmanager
def recounted(db: Connection, number: int) -> Iterator[None]:
    """Wraps every change to a stored alert. Call `settle` on its case afterwards."""
    _count(db, number, -1)
    yield
    _count(db, number, +1)


def _count(db: Connection, number: int | None, sign: int) -> None:
    values = {"number": number, "sign": sign}
    db.execute(
        """UPDATE cases SET (alerts, waiting, frauds, linked, amount, loss) = (
            SELECT cases.alerts + :sign, cases.waiting + :sign * a.waiting,
                cases.frauds + :sign * (a.fraud IS 1), cases.linked + :sign * a.linked,
                cases.amount + :sign * a.amount, cases.loss + :sign * a.waiting * a.loss
            FROM alerts a WHERE number = :number)
        WHERE id = (SELECT case_id FROM alerts WHERE number = :number)""",
        values,
    )
    db.execute(
        f"""INSERT INTO tallies
        SELECT CAST(time / {HOUR} AS INTEGER), min(CAST(score * {BANDS} AS INTEGER), {BANDS - 1}), {OUTCOME},
            :sign, :sign * amount
        FROM alerts WHERE number = :number
        ON CONFLICT DO UPDATE SET alerts = alerts + excluded.alerts, amount = amount + excluded.amount""",
        values,
    )


def settle(db: Connection, case: int) -> None:
    """Open or close a case by its alerts, at a cost that does not grow with their number."""
    db.execute(
        """UPDATE cases SET
            status = CASE WHEN waiting THEN 'open' WHEN frauds THEN 'fraud' ELSE 'legitimate' END,
            loss = iif(waiting, loss, 0),
            (lead, score) = (
                SELECT number, score FROM alerts WHERE case_id = :case
                ORDER BY waiting DESC, score DESC LIMIT 1),
            since = coalesce(
                (SELECT min(arrived) FROM alerts WHERE case_id = :case AND waiting = 1),
                iif(status = 'open', :now, since)),
            version = version + 1
        WHERE id = :case""",
        {"case": case, "now": time.time()},
    )
