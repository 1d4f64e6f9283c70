"""Kafka clients with the properties that the promises need, and the namespace's topics."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from features.errors import BadInput, Failure
from stream.outages import Unreachable
from stream.settings import TOPICS, Settings, Topic

TIMEOUT = 10.0
Partition = tuple[str, int]

_log = logging.getLogger("kafka")
_log.addHandler(logging.NullHandler())


def properties(settings: Settings) -> dict[str, Any]:
    """What every client gets: the address, and the user's file of librdkafka properties."""
    found: dict[str, Any] = {"client.id": "fraudline", "reconnect.backoff.max.ms": 2000, "log_level": 3}
    if path := settings.kafka_config:
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise BadInput(f"Cannot read the Kafka properties in {path}: {error}.") from None
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith(("#", "!")):
                name, equals, value = line.partition("=")
                if not equals:
                    raise BadInput(f"{path} line {number}: expected name=value.")
                found[name.strip()] = value.strip()
    return found | {"bootstrap.servers": settings.kafka, "logger": _log}


def _client(kind: Any, settings: Settings, tuning: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
    """The user's file can override the tuning, but not what is fixed."""
    try:
        return kind({**tuning, **properties(settings), **fixed})
    except KafkaException as error:
        raise BadInput(f"The Kafka properties are wrong: {error.args[0].str()}") from None


def producer(settings: Settings, **fixed: Any) -> Producer:
    # The default partitioner, CRC32, disagrees with other clients.
    safe = {"enable.idempotence": True, "partitioner": "murmur2_random"}
    made: Producer = _client(
        Producer, settings, {"message.max.bytes": 100_000_000, "batch.size": 500_000}, safe | fixed
    )
    return made


def consumer(settings: Settings, **fixed: Any) -> Consumer:
    """It commits nothing by itself."""
    tuning = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
    safe = {
        "group.id": f"{settings.group_id}.reader",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
    }
    made: Consumer = _client(Consumer, settings, tuning, safe | fixed)
    return made


def admin(settings: Settings, **fixed: Any) -> AdminClient:
    made: AdminClient = _client(AdminClient, settings, {}, fixed)
    return made


def ensure_topics(settings: Settings) -> dict[Topic, int]:
    """Creates the missing topics, with the broker's replication factor.

    Returns each one's partition count.
    """
    errors: list[KafkaError] = []
    client = admin(settings, error_cb=errors.append)
    try:
        cluster = client.list_topics(timeout=TIMEOUT)
    except KafkaException as error:
        client.poll(0)
        cause = next((e for e in reversed(errors) if e.code() != KafkaError._ALL_BROKERS_DOWN), error.args[0])
        raise Unreachable(
            f"Cannot reach Kafka at {settings.kafka} (FRAUDLINE_KAFKA): {cause.str()}"
        ) from None
    names = {topic: settings.topic(topic) for topic in TOPICS}
    missing = [topic for topic, name in names.items() if name not in cluster.topics]
    if not missing:
        return {topic: len(cluster.topics[name].partitions) for topic, name in names.items()}
    refusals = {}
    # The embedded broker has no controller. It makes a topic when a producer asks about it, as below.
    if cluster.controller_id in cluster.brokers:
        # A dead letter is the original plus headers, so it can pass the limit that the original met.
        roomy = {"dead-letters": {"max.message.bytes": str(4 << 20)}}
        new = [NewTopic(names[topic], settings.partitions, config=roomy.get(topic, {})) for topic in missing]
        for name, made in client.create_topics(new, request_timeout=TIMEOUT).items():
            if (fault := made.exception()) and fault.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refusals[name] = fault.args[0].str()
    return {topic: _await_topic(client, name, refusals.get(name)) for topic, name in names.items()}


def _await_topic(client: AdminClient, name: str, refusal: str | None) -> int:
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        # Asking by name would make a real broker create the topic with its own partition count.
        cluster = client.list_topics(timeout=TIMEOUT)
        if name not in cluster.topics and cluster.controller_id not in cluster.brokers:
            cluster = client.list_topics(name, timeout=TIMEOUT)
        if (topic := cluster.topics.get(name)) and topic.partitions:
            return len(topic.partitions)
        if refusal:
            break
        time.sleep(0.05)
    raise Unreachable(
        f"Topic {name} is missing, and Kafka would not create it: {refusal or 'timed out'}. Create it."
    )


def partitions(client: Consumer, topics: Iterable[str]) -> list[Partition]:
    """Raises KafkaException if a topic is missing."""
    found = []
    for name in topics:
        topic = client.list_topics(name, timeout=TIMEOUT).topics[name]
        if topic.error:
            raise KafkaException(KafkaError(topic.error.code(), f"{name}: {topic.error.str()}"))
        found += [(name, number) for number in sorted(topic.partitions)]
    return found


def offsets_at(client: Consumer, which: Iterable[Partition], moment: int) -> dict[Partition, int]:
    """Each partition's offset at OFFSET_BEGINNING, OFFSET_END (past all that is committed), or an epoch
    ms."""
    asked = [TopicPartition(topic, number, moment) for topic, number in which]
    answers = client.offsets_for_times(asked, timeout=TIMEOUT) if asked else []
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    found = {(answer.topic, answer.partition): answer.offset for answer in answers}
    after_all = [partition for partition, offset in found.items() if offset < 0 <= moment]
    return found | offsets_at(client, after_all, OFFSET_END) if after_all else found


def read_topic(
    settings: Settings, topic: Topic, from_beginning: bool = True, follow: bool = False
) -> Iterator[list[Message]]:
    """Batches of a topic's messages up to its present end or, with `follow`, for ever and at times empty."""
    with closing(
        consumer(settings, **{"enable.partition.eof": True, "auto.offset.reset": "earliest"})
    ) as reader:
        which = partitions(reader, [settings.topic(topic)])
        ends = offsets_at(reader, which, OFFSET_END)
        starts = offsets_at(reader, which, OFFSET_BEGINNING) if from_beginning else ends
        reader.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])
        unread = {number: end for (name, number), end in ends.items() if starts[name, number] < end}
        heard = time.monotonic()
        while follow or unread:
            fetched = reader.consume(5000, 0.1)
            heard = time.monotonic() if fetched else heard
            if not follow and time.monotonic() - heard > 3 * TIMEOUT:
                raise Failure(f"Kafka stopped answering before the end of {settings.topic(topic)}.")
            for message in fetched:
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if (number := message.partition()) in unread and (message.offset() or 0) + (
                    not error
                ) >= unread[number]:
                    del unread[number]
            yield [message for message in fetched if not message.error()]
