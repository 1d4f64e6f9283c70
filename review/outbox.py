"""Sending verdicts to the labels topic. Each stays in the outbox until Kafka has confirmed it."""

from collections.abc import Callable

from features.errors import Failure
from features.labels import VERDICT, Report
from review.desk import Desk
from stream.clients.kafka import TIMEOUT
from stream.clients.sender import Sender
from stream.messages import encode_label

_UNSENT = """
    SELECT outbox.number, id, alerts.fraud FROM outbox JOIN alerts USING (id)
    WHERE replaced = 0 ORDER BY outbox.number LIMIT 1000"""
"""An alert with no verdict has had it undone."""


def send_labels(desk: Desk, working: Callable[[], None]) -> None:
    sender = Sender(desk.settings, TIMEOUT)
    while not desk.stopping.wait(0.1):
        with desk.database.read() as db:
            labels = db.execute(_UNSENT).fetchall()
        if not labels:
            continue
        if desk.profile is None:
            raise Failure("A label needs the workers' profile, and no worker has run in this namespace yet.")
        for _, id_, fraud in labels:
            report = Report(bool(fraud), None, VERDICT, retracted=fraud is None)
            sender.producer.produce(
                desk.settings.topic("labels"), encode_label(desk.profile, id_, report), id_
            )
        sender.confirm()
        with desk.database.write() as db:
            # A verdict given meanwhile has a higher number, and stays.
            db.execute("DELETE FROM outbox WHERE number <= ?", (labels[-1]["number"],))
        working()
