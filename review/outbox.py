"""Sending verdicts to the labels topic. Each stays in the outbox until Kafka has confirmed it."""

from collections.abc import Callable
from sqlite3 import Row

from features.errors import Failure
from features.labels import VERDICT, Report
from review.desk import Desk
from review.store.cases import era
from stream.clients.kafka import TIMEOUT
from stream.clients.sender import Sender
from stream.messages import encode_label

_UNSENT = """
    SELECT outbox.number, id, alerts.fraud, era, time, amount FROM outbox JOIN alerts USING (id)
    WHERE replaced = 0 ORDER BY outbox.number LIMIT 1000"""
"""An alert with no verdict has had it undone."""


def send_labels(desk: Desk, working: Callable[[], None]) -> None:
    sender = Sender(desk.settings, TIMEOUT)
    while not desk.stopping.wait(0.1):
        with desk.database.read() as db:
            labels, now = db.execute(_UNSENT).fetchall(), era(db)
        if not labels:
            continue
        if desk.profile is None:
            raise Failure("A label needs the workers' profile, and no worker has run in this namespace yet.")
        for _, id_, fraud, *_ in (own for own in labels if own["era"] == now or _still_stands(desk, own)):
            report = Report(bool(fraud), None, VERDICT, retracted=fraud is None)
            sender.producer.produce(
                desk.settings.topic("labels"), encode_label(desk.profile, id_, report), id_
            )
        sender.confirm()
        with desk.database.write() as db:
            # A verdict given meanwhile has a higher number, and stays.
            db.execute("DELETE FROM outbox WHERE number <= ?", (labels[-1]["number"],))
        working()


def _still_stands(desk: Desk, alert: Row) -> bool:
    """After a reset, the id of an earlier alert may be another payment's."""
    (record,) = desk.namespace.records([alert["id"]])
    return record is not None and abs(record.time - alert["time"]) < 1 and record.amount == alert["amount"]
