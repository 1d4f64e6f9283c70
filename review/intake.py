"""Reading the alerts and labels topics. Positions are stored with the rows, so a crash loses nothing."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from sqlite3 import Connection
from typing import Literal

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from review.desk import Desk
from review.payments import unalerted
from review.store import reports, trail
from review.store.cases import Arrival, era, take_in
from review.store.database import fact, one, set_fact
from review.store.erasing import follow_erasures
from stream.clients.kafka import TIMEOUT, admin, consumer
from stream.clients.topics import ensure_topics, topic_ids
from stream.settings import Settings
from stream.state.erasures import Erased, ErasedInKafka
from stream.state.registry import registry_of

log = logging.getLogger(__name__)

Topic = Literal["alerts", "labels"]
BATCH = 3000
_CHECK_SECONDS = 5


def read_alerts(desk: Desk, working: Callable[[], None]) -> None:
    """Returns when the desk stops, or when the topic has changed and must be opened anew."""
    for messages, erased in _batches(desk, "alerts", working):
        arrivals = [*_arrivals(messages)]
        gone = erased.among(str(arrival.alert.id) for arrival in arrivals)
        with desk.database.write() as db:
            take_in(db, (arrival for arrival in arrivals if str(arrival.alert.id) not in gone))
            set_fact(db, "skipped", (fact(db, "skipped") or 0) + len(messages) - len(arrivals))
            _advance(db, "alerts", messages)


def _arrivals(messages: list[Message]) -> Iterator[Arrival]:
    now = time.time()
    for message in messages:
        stamp = message.timestamp()[1] / 1000
        try:
            yield Arrival.read(message.value() or b"", stamp if 0 < stamp < now else now)
        except ValueError as error:
            log.warning(
                "Skipped %s offset %s, which is not an alert: %s", _place(message), message.offset(), error
            )


def read_labels(desk: Desk, working: Callable[[], None]) -> None:
    """As `read_alerts`. A message that is no label is the workers' to report."""
    if not (profile := desk.profile):
        desk.stopping.wait(0.2)
        return
    decoder = Decoder(profile, profile.identity_schema, registry_of(desk.namespace))
    for messages, erased in _batches(desk, "labels", working):
        if desk.profile is not profile:
            return
        labels = []
        for message in messages:
            with suppress(Rejected):
                labels.append(decoder.label(message.value()))
        gone = erased.among(id_ for id_, _ in labels)
        with desk.database.write() as db:
            reports.take_in_labels(db, (label for label in labels if label[0] not in gone))
            _advance(db, "labels", messages)


def find_missed(desk: Desk, working: Callable[[], None]) -> None:
    """Asks what the workers decided on each reported fraud that had no alert."""
    while not desk.stopping.wait(0.2):
        with desk.database.read() as db:
            ids = reports.to_look_at(db)
        if ids:
            found = {id_: own for id_, own in unalerted(desk, ids).items() if own.model}  # Else undecided.
            with desk.database.write() as db:
                # However many labels lack their payment, they take a small share of the time.
                waiting = one(db, "SELECT count(*) FROM reports WHERE look_at IS NOT NULL")
                reports.note_looked_at(db, ids, found, pause=5 + waiting / 100)
            working()


def _batches(desk: Desk, topic: Topic, working: Callable[[], None]) -> Iterator[tuple[list[Message], Erased]]:
    name, client = desk.settings.topic(topic), admin(desk.settings)
    ensure_topics(desk.settings, desk.profile, only=["alerts", "labels"])
    identity, partitions = _describe(client, desk.settings, topic)
    with desk.database.write() as db:
        if fact(db, topic) not in (None, identity):
            _start_afresh(db, topic, name)
        set_fact(db, topic, identity)
        starts = dict(
            db.execute("SELECT partition, next FROM positions WHERE topic = ?", (topic,)).fetchall()
        )
    with (
        closing(consumer(desk.settings, **{"auto.offset.reset": "earliest"})) as reader,
        closing(ErasedInKafka(desk.settings)) as erasures,
    ):
        reader.assign([TopicPartition(name, p, starts.get(p, OFFSET_BEGINNING)) for p in range(partitions)])
        working()
        checked = 0.0
        while not desk.stopping.is_set():
            messages = _fetch(reader)
            # A poll is silent about a dead broker, new partitions, and a topic deleted and made again.
            if time.monotonic() - checked > _CHECK_SECONDS:
                if _describe(client, desk.settings, topic) != (identity, partitions):
                    return
                if topic == "alerts":
                    follow_erasures(desk.database, erasures.latest().acts)
                checked = time.monotonic()
            if messages:
                yield messages, erasures.latest()


def _start_afresh(db: Connection, topic: Topic, name: str) -> None:
    if db.execute("DELETE FROM positions WHERE topic = ?", (topic,)).rowcount:
        _notice(db, f"found that {name} is not the topic it read before, and read it from the start")
    if topic == "alerts":
        set_fact(db, "era", era(db) + 1)
    else:
        db.execute("DELETE FROM reports")


def _describe(client: AdminClient, settings: Settings, topic: Topic) -> tuple[str, int]:
    """What tells a topic from any other of the same name, and how many partitions it has."""
    ((name, id_),) = topic_ids(client, settings, [topic]).items()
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


def _advance(db: Connection, topic: Topic, messages: list[Message]) -> None:
    for partition, message in {message.partition(): message for message in reversed(messages)}.items():
        expected = one(db, "SELECT next FROM positions WHERE topic = ? AND partition = ?", topic, partition)
        # Producers of labels may use Kafka's transactions, whose markers take up offsets.
        if topic == "alerts" and expected is not None and (found := message.offset() or 0) > expected:
            _notice(
                db, f"missed offsets {expected} to {found - 1} of {_place(message)}, which Kafka had deleted"
            )
    ends = {message.partition(): (message.offset() or 0) + 1 for message in messages}
    db.executemany("REPLACE INTO positions VALUES (?, ?, ?)", [(topic, *end) for end in ends.items()])


def _place(message: Message) -> str:
    return f"{message.topic()} partition {message.partition()}"


def _notice(db: Connection, what: str) -> None:
    log.warning("The desk %s.", what)
    trail.record(db, trail.DESK, "notice", what)
