"""What the labels topic says besides the desk's own verdicts: chargebacks, and any other source."""

import time
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

import msgspec

from features.labels import VERDICT, Report, add_report, ends_as_fraud, in_force
from review.store.cases import Unalerted, add_unalerted, alert_of, era
from review.store.database import one
from review.store.sums import recounted, settle
from scoring.step import MAX_REPORTS

_AT_ONCE = 2000
_decode = msgspec.msgpack.Decoder(list[Report]).decode


def take_in_labels(db: Connection, labels: Iterable[tuple[str, Report]]) -> None:
    """An honest payment's label is kept only if the desk knows the payment."""
    now = era(db)
    for id_, report in labels:
        stored, alert = one(db, "SELECT reports FROM reports WHERE id = ?", id_), alert_of(db, id_)
        alert = alert if alert and alert["era"] == now else None
        if report.source == VERDICT or not (report.fraud or stored or alert):
            continue
        if len(reports := add_report(_decode(stored) if stored else (), report)) > MAX_REPORTS:
            continue
        standing = [own for own in in_force(reports) if not own.retracted]
        fraud = ends_as_fraud(reports) if standing else None
        source = next((own.source for own in reversed(standing) if own.fraud == fraud), None)
        look_at = time.time() if fraud and not alert else None
        line = id_, msgspec.msgpack.encode(reports), fraud, source, look_at
        db.execute("REPLACE INTO reports VALUES (?, ?, ?, ?, ?)", line)
        if alert and alert["reported"] != fraud:
            with recounted(db, alert["number"]):
                db.execute("UPDATE alerts SET reported = ? WHERE number = ?", (fraud, alert["number"]))
            settle(db, alert["case_id"])


def to_look_at(db: Connection) -> list[str]:
    """Ids of reported frauds that had no alert, and of which it is not yet known whether they were missed."""
    query = f"SELECT id FROM reports WHERE look_at <= ? ORDER BY look_at LIMIT {_AT_ONCE}"
    return [id_ for (id_,) in db.execute(query, (time.time(),))]


def note_looked_at(db: Connection, ids: list[str], found: Mapping[str, Unalerted], pause: float) -> None:
    """A label may come before its payment, which is then looked for again after the pause."""
    for id_ in ids:
        if (payment := found.get(id_)) and not payment.flagged:
            add_unalerted(db, payment)
        db.execute(
            "UPDATE reports SET look_at = ? WHERE id = ?", (None if payment else time.time() + pause, id_)
        )
