"""Sending verdicts to the labels topic. Each stays in the outbox until Kafka has confirmed it."""

from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException

from features.errors import Failure
from features.labels import VERDICT, Report
from review.desk import Desk
from stream.clients.kafka import producer
from stream.messages import encode_label

_UNSENT = """
    SELECT outbox.number, id, alerts.fraud FROM outbox JOIN alerts USING (id)
    ORDER BY outbox.number LIMIT 1000"""
"""An alert with no verdict has had it undone."""


def send_labels(desk: Desk, working: Callable[[], None]) -> None:
    writer = producer(desk.settings)
    errors: list[KafkaError | None] = []
    while not desk.stopping.wait(0.1):
        with desk.database.read() as db:
            labels = db.execute(_UNSENT).fetchall()
        if not labels:
            continue
        if desk.profile is None:
            raise Failure("A label needs the workers' profile, and no worker has run in this namespace yet.")
        errors.clear()
        for _, id_, fraud in labels:
            writer.produce(
                desk.settings.topic("labels"),
                key=id_.encode(),
                value=encode_label(
                    desk.profile, id_, Report(bool(fraud), None, VERDICT, retracted=fraud is None)
                ),
                on_delivery=lambda error, _: errors.append(error),
            )
        while writer.flush(0.2):
            if desk.stopping.is_set():
                return
        if error := next(filter(None, errors), None):
            raise KafkaException(error)
        with desk.database.write() as db:
            # A verdict given meanwhile has a higher number, and stays.
            db.execute("DELETE FROM outbox WHERE number <= ?", (labels[-1]["number"],))
        working()
