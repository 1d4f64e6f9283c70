"""Folding alerts into cases, and keeping the cases' sums true."""

import json
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from sqlite3 import Connection

from features.clock import HOUR, Clock
from features.values import number_of
from review.store.database import fact, one, set_fact
from scoring.outputs import Alert
from stream.messages import decode_alert

BANDS = 5
NO_SCORE = -1.0
"""Stands for the score of an alert that no model scored. Its band is below all others."""
OUTCOME = """CASE
    WHEN revision < 0 THEN iif(fraud, 'missed', 'withdrawn')
    WHEN fraud IS NULL THEN 'waiting'
    ELSE iif(fraud, 'fraud', 'legitimate') END"""

CASE_SHIFT = 32
"""A row of the search index has its case in the bits of its rowid above these."""

_COLUMNS = "revision, time, amount, score, loss, linked, model, body"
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


def take_in(db: Connection, arrivals: Iterable[Arrival]) -> None:
    """Store each alert in its client's case. A repeat, or an older revision, changes nothing."""
    counted, words = _last_number(db), []
    for arrival in arrivals:
        alert, id_ = arrival.alert, str(arrival.alert.id)
        values = (
            *(alert.revision, arrival.seconds, alert.amount, _stored_score(alert.score)),
            *(_loss(alert), bool(alert.links), alert.model, arrival.body),
        )
        known = db.execute("SELECT number, case_id, revision FROM alerts WHERE id = ?", (id_,)).fetchone()
        if known is None:
            case = _case_of(db, None if alert.client.partial else alert.client.key)
            insert = f"INSERT INTO alerts (id, case_id, arrived, {_COLUMNS}) VALUES (?{', ?' * 10})"
            db.execute(insert, (id_, case, arrival.arrived, *values))
        elif alert.revision > known["revision"]:
            number, case, _ = known
            with recounted(db, number) if number <= counted else nullcontext():
                update = f"UPDATE alerts SET ({_COLUMNS}) = (?{', ?' * 7}) WHERE number = ?"
                db.execute(update, (*values, number))
        else:
            continue
        words.append((case, searchable(id_, alert)))
    count_in(db, counted + 1, _last_number(db), +1)
    settle(db, *(case for case, _ in words))
    index_words(db, words)


def _stored_score(score: float | None) -> float:
    return NO_SCORE if score is None or math.isnan(score) else score


def _loss(alert: Alert) -> float:
    """With no model, the whole amount is at stake."""
    return alert.amount if alert.expected_loss is None else alert.expected_loss


def searchable(id_: str, alert: Alert | None) -> str:
    return " ".join([id_, alert.client.text, *alert.fields.values()]) if alert else id_


def _last_number(db: Connection) -> int:
    return one(db, "SELECT max(number) FROM alerts") or 0


def index_words(db: Connection, words: list[tuple[int, str]]) -> None:
    """Make each case findable by its text."""
    done = fact(db, "indexed") or 0
    # Together and in order, as FTS5 writes out its index whenever a rowid falls or a trigger comes between.
    rows = (((case << CASE_SHIFT) + at, text) for at, (case, text) in enumerate(sorted(words), done))
    db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", rows)
    set_fact(db, "indexed", done + len(words))


def add_unflagged(db: Connection, id_: str, seconds: float, amount: float, score: float, model: str) -> int:
    """Give a transaction that had no alert a case of its own, and return the case."""
    case = _case_of(db, None)
    db.execute(
        "INSERT INTO alerts (id, case_id, revision, arrived, time, amount, score, model)"
        " VALUES (?, ?, -1, ?, ?, ?, ?, ?)",
        (id_, case, time.time(), seconds, amount, _stored_score(score), model),
    )
    number = _last_number(db)
    count_in(db, number, number, +1)
    index_words(db, [(case, id_)])
    return case


def _case_of(db: Connection, client: str | None) -> int:
    found = one(db, "SELECT id FROM cases WHERE client = ?", client)
    return int(found or db.execute("INSERT INTO cases (client) VALUES (?)", (client,)).lastrowid or 0)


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
    chosen = "FROM alerts NOT INDEXED WHERE number BETWEEN :first AND :last"
    db.execute(
        f"""UPDATE cases SET
            alerts = cases.alerts + :sign * a.alerts, waiting = cases.waiting + :sign * a.waiting,
            frauds = cases.frauds + :sign * a.frauds, linked = cases.linked + :sign * a.linked,
            amount = cases.amount + :sign * a.amount, loss = cases.loss + :sign * a.loss
        FROM (
            SELECT case_id, count(*) AS alerts, sum(waiting) AS waiting, sum(fraud IS 1) AS frauds,
                sum(linked) AS linked, sum(amount) AS amount, sum(waiting * loss) AS loss
            {chosen} GROUP BY case_id) AS a
        WHERE id = a.case_id""",
        values,
    )
    db.execute(
        f"""INSERT INTO tallies
        SELECT CAST(time / {HOUR} AS INTEGER), min(CAST(score * {BANDS} AS INTEGER), {BANDS - 1}), {OUTCOME},
            :sign * count(*), :sign * sum(amount)
        {chosen} GROUP BY 1, 2, 3
        ON CONFLICT DO UPDATE SET alerts = alerts + excluded.alerts, amount = amount + excluded.amount""",
        values,
    )


def settle(db: Connection, *cases: int) -> None:
    """Open or close cases by their alerts, at a cost that does not grow with the number of those."""
    db.execute(
        """UPDATE cases SET
            status = CASE WHEN waiting THEN 'open' WHEN frauds THEN 'fraud' ELSE 'legitimate' END,
            loss = iif(waiting, loss, 0),
            (lead, score) = (
                SELECT number, score FROM alerts WHERE case_id = cases.id
                ORDER BY waiting DESC, score DESC LIMIT 1),
            since = coalesce(
                (SELECT min(arrived) FROM alerts WHERE case_id = cases.id AND waiting = 1),
                iif(status = 'open', :now, since)),
            version = version + 1
        WHERE id IN (SELECT value FROM json_each(:cases))""",
        {"cases": json.dumps(cases), "now": time.time()},
    )
