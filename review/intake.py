"""Reading the alerts topic. Positions are stored with the alerts, so a crash loses none and doubles none."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from sqlite3 import Connection

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from review.desk import Desk
from review.store.cases import Arrival, take_in
from review.store.database import fact, one, set_fact
from review.store.erasing import follow_erasures
from review.store.verdicts import record
from stream.clients.kafka import TIMEOUT, admin, consumer
from stream.clients.topics import ensure_topics, topic_ids
from stream.settings import Settings
from stream.state.erasures import Erased, ErasedInKafka

log = logging.getLogger(__name__)

BATCH = 3000
_CHECK_SECONDS = 5


def read_alerts(desk: Desk, working: Callable[[], None]) -> None:
    """Returns when the desk stops, or when the topic has changed and must be opened anew."""
    topic, client = desk.settings.topic("alerts"), admin(desk.settings)
    ensure_topics(desk.settings, desk.profile, only=["alerts", "labels"])
    identity, partitions = _describe(client, desk.settings)
    with desk.database.write() as db:
        if fact(db, "topic") != identity and db.execute("DELETE FROM positions").rowcount:
            _notice(db, f"found that {topic} is not the topic it read before, and read it from the start")
        set_fact(db, "topic", identity)
        starts = dict(db.execute("SELECT partition, next FROM positions").fetchall())
    with (
        closing(consumer(desk.settings, **{"auto.offset.reset": "earliest"})) as reader,
        closing(ErasedInKafka(desk.settings)) as erasures,
    ):
        reader.assign([TopicPartition(topic, p, starts.get(p, OFFSET_BEGINNING)) for p in range(partitions)])
        working()
        checked = 0.0
        while not desk.stopping.is_set():
            if messages := _fetch(reader):
                _store(desk, messages, erasures.latest())
            # A poll is silent about a dead broker, new partitions, and a topic deleted and made again.
            if time.monotonic() - checked > _CHECK_SECONDS:
                if _describe(client, desk.settings) != (identity, partitions):
                    return
                follow_erasures(desk.database, erasures.latest().acts)
                checked = time.monotonic()


def _describe(client: AdminClient, settings: Settings) -> tuple[str, int]:
    """What tells the alerts topic from any other of the same name, and how many partitions it has."""
    ((name, id_),) = topic_ids(client, settings, ["alerts"]).items()
    cluster = client.list_topics(timeout=TIMEOUT)
    partitions = cluster.topics[name].partitions if name in cluster.topics else {}
    return f"{cluster.cluster_id} {name} {id_}", len(partitions)


def _fetch(reader: Consumer) -> list[Message]:
    first = reader.poll(0.2)
    messages = [] if first is None else [first, *reader.consume(BATCH - 1, 0)]
    for message in messages:
        if error := message.error():
            raise KafkaException(error)
    return messages


def _store(desk: Desk, messages: list[Message], erased: Erased) -> None:
    arrivals, now = [], time.time()
    for message in messages:
        stamp = message.timestamp()[1] / 1000
        try:
            arrivals.append(Arrival.read(message.value() or b"", stamp if 0 < stamp < now else now))
        except ValueError as error:
            log.warning(
                "Skipped %s offset %s, which is not an alert: %s", _place(message), message.offset(), error
            )
    first = {message.partition(): message for message in reversed(messages)}
    ends = {message.partition(): (message.offset() or 0) + 1 for message in messages}
    with desk.database.write() as db:
        gone = erased.among(str(arrival.alert.id) for arrival in arrivals)
        take_in(db, (arrival for arrival in arrivals if str(arrival.alert.id) not in gone))
        set_fact(db, "skipped", (fact(db, "skipped") or 0) + len(messages) - len(arrivals))
        for partition, message in first.items():
            expected = one(db, "SELECT next FROM positions WHERE partition = ?", partition)
            found = message.offset()
            if expected is not None and found and found > expected:
                _notice(
                    db,
                    f"missed offsets {expected} to {found - 1} of {_place(message)}, which Kafka had deleted",
                )
        db.executemany("REPLACE INTO positions VALUES (?, ?)", ends.items())


def _place(message: Message) -> str:
    return f"{message.topic()} partition {message.partition()}"


def _notice(db: Connection, what: str) -> None:
    log.warning("The desk %s.", what)
    record(db, "The desk", "notice", what)
