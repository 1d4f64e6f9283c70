"""Reading the alerts topic. Positions are stored with the alerts, so a crash loses none and doubles none."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition

from review.cases import Arrival, take_in
from review.database import fact, set_fact
from review.desk import Desk
from review.verdicts import record
from stream.clients.kafka import consumer, ensure_topics

log = logging.getLogger(__name__)

BATCH = 3000
_CHECK_SECONDS = 5


def read_alerts(desk: Desk, working: Callable[[], None]) -> None:
    """Returns when the desk stops, or when the topic has changed and must be opened anew."""
    topic = desk.settings.topic("alerts")
    partitions = ensure_topics(desk.settings)["alerts"]
    with desk.database.read() as db:
        rows = db.execute("SELECT partition, offset, stamp FROM positions WHERE topic = ?", (topic,))
        unchecked = {partition: (offset, stamp) for partition, offset, stamp in rows}
    properties = {"auto.offset.reset": "earliest"}
    with closing(consumer(desk.settings, **properties)) as reader:
        # Each partition starts at the last message already stored, to see that it is still the same one.
        starts = dict.fromkeys(range(partitions), OFFSET_BEGINNING) | {
            p: at[0] for p, at in unchecked.items()
        }
        reader.assign([TopicPartition(topic, p, starts[p]) for p in range(partitions)])
        working()
        checked = time.monotonic()
        while not desk.stopping.is_set():
            messages = _fetch(reader)
            for message in messages:
                stored = unchecked.pop(message.partition(), None)
                if stored and not _continues(desk, message, *stored):
                    return
            if messages:
                _store(desk, topic, messages)
            # A poll is silent about a dead broker and about new partitions.
            if time.monotonic() - checked > _CHECK_SECONDS:
                if len(reader.list_topics(topic, timeout=10).topics[topic].partitions) != partitions:
                    return
                checked = time.monotonic()


def _fetch(reader: Consumer) -> list[Message]:
    first = reader.poll(0.2)
    messages = [] if first is None else [first, *reader.consume(BATCH - 1, 0)]
    for message in messages:
        if error := message.error():
            raise KafkaException(error)
    return messages


def _continues(desk: Desk, first: Message, offset: int, stamp: int) -> bool:
    """Whether a partition is the one that was read before. If not, its position is forgotten."""
    place = f"{first.topic()} partition {first.partition()}"
    at = first.offset() or 0
    replaced = at < offset or (at == offset and first.timestamp()[1] != stamp)
    if replaced:
        what = f"found that {place} was made anew, and read it from the start"
    elif at > offset + 1:
        what = f"missed offsets {offset + 1} to {at - 1} of {place}, which Kafka had already deleted"
    else:
        return True
    log.warning("The desk %s.", what)
    with desk.database.write() as db:
        record(db, "The desk", "notice", what)
        db.execute(
            "DELETE FROM positions WHERE topic = ? AND partition = ?", (first.topic(), first.partition())
        )
    return not replaced


def _store(desk: Desk, topic: str, messages: list[Message]) -> None:
    arrivals, faults, now = [], [], time.time()
    for message in messages:
        stamp = message.timestamp()[1] / 1000
        try:
            arrivals.append(Arrival.read(message.value() or b"", stamp if 0 < stamp < now else now))
        except ValueError as error:
            faults.append((message, error))
    latest = {message.partition(): message for message in messages}
    with desk.database.write() as db:
        take_in(db, arrivals)
        for message, fault in faults:
            place = (topic, message.partition(), message.offset())
            query = "SELECT 1 FROM positions WHERE topic = ? AND partition = ? AND offset = ?"
            if not db.execute(query, place).fetchone():
                log.warning("Skipped %s partition %s offset %s, which is not an alert: %s", *place, fault)
                set_fact(db, "skipped", (fact(db, "skipped") or 0) + 1)
        db.executemany(
            "REPLACE INTO positions VALUES (?, ?, ?, ?)",
            [(topic, partition, last.offset(), last.timestamp()[1]) for partition, last in latest.items()],
        )
