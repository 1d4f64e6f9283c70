"""Kafka clients with the properties that the promises need, and the namespace's topics."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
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
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from features.errors import BadInput, Failure
from stream.errors import Unavailable
from stream.settings import Settings, Topic

TIMEOUT = 10.0
Partition = tuple[str, int]
Config = dict[str, Any]
_FETCH_BYTES = 64 << 10

_log = logging.getLogger("kafka")
_log.addHandler(logging.NullHandler())


def properties(settings: Settings) -> dict[str, Any]:
    """What every client gets: the address, and the user's file of librdkafka properties."""
    found: dict[str, Any] = {"client.id": "fraudline", "reconnect.backoff.max.ms": 2000, "log_level": 3}
    found |= read_properties(settings.kafka_config) if settings.kafka_config else {}
    # The file that a hosted Kafka hands out names its brokers, and the default address must not hide them.
    if "kafka" in settings.model_fields_set or "bootstrap.servers" not in found:
        found["bootstrap.servers"] = settings.kafka
    return found | {"logger": _log}


def read_properties(path: Path) -> Iterator[tuple[str, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise BadInput(f"Cannot read the properties in {path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(("#", "!")):
            # librdkafka quotes a name that it does not know, so a name must not run on into a password.
            if not (match := re.fullmatch(r"([\w.]+)\s*[=:]\s*(.*)", line)):
                raise BadInput(f"{path} line {number}: expected name=value.")
            yield match[1], match[2]


def _client[Client](
    kind: Callable[[Config], Client], settings: Settings, tuning: Config, fixed: Config
) -> Client:
    """The user's file can override the tuning, but not what is fixed."""
    try:
        return kind({**tuning, **properties(settings), **fixed})
    except KafkaException as error:
        raise BadInput(
            f"The Kafka properties in {settings.kafka_config} are wrong: {error.args[0].str()}"
        ) from None


def producer(settings: Settings, **fixed: Any) -> Producer:
    # The default partitioner, CRC32, disagrees with other clients.
    safe = {"enable.idempotence": True, "partitioner": "murmur2_random"}
    return _client(
        Producer, settings, {"message.max.bytes": 100_000_000, "batch.size": 500_000}, safe | fixed
    )


def consumer(settings: Settings, tuning: Mapping[str, Any] | None = None, /, **fixed: Any) -> Consumer:
    """It commits nothing by itself."""
    tuning = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100, **(tuning or {})}
    safe = {
        "group.id": f"{settings.group_id}.reader",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
    }
    return _client(Consumer, settings, tuning, safe | fixed)


def bounded_consumer(settings: Settings, ahead_kib: int = 16 << 10, /, **fixed: Any) -> Consumer:
    """One that holds little in memory, even of messages that were compressed a thousand times over.

    librdkafka unpacks a whole fetch at once, so only small fetches bound that. A producer's batch that is
    larger still comes whole.
    """
    tuning = {"fetch.max.bytes": _FETCH_BYTES, "queued.max.messages.kbytes": ahead_kib}
    # This one limits only what a producer sends, but librdkafka will have no smaller fetch.
    return consumer(settings, tuning, **{"message.max.bytes": _FETCH_BYTES}, **fixed)


def admin(settings: Settings, **fixed: Any) -> AdminClient:
    return _client(AdminClient, settings, {}, fixed)


def reach(settings: Settings, patience: float = TIMEOUT) -> tuple[AdminClient, ClusterMetadata]:
    """A connected client, and what it sees. Raises Unavailable, or at once BadInput if it is turned away."""
    errors: list[KafkaError] = []
    client, deadline = admin(settings, error_cb=errors.append), time.monotonic() + patience
    where = f"Kafka at {properties(settings)['bootstrap.servers']}"
    # Short waits show a refusal soon, and growing ones let a slow broker answer.
    wait = 0.5
    while True:
        try:
            return client, client.list_topics(timeout=min(wait, max(deadline - time.monotonic(), 0.1)))
        except KafkaException as error:
            client.poll(0)
            cause = next((e for e in errors[::-1] if e.code() != KafkaError._ALL_BROKERS_DOWN), error.args[0])
        text = re.sub(r"^\S+: | \(after \d+ms in state.*", "", cause.str()).rstrip(".")
        if cause.code() == KafkaError._AUTHENTICATION:
            raise BadInput(
                f"{where} refused the login: {text}. "
                "Check sasl.mechanism, sasl.username and sasl.password in FRAUDLINE_KAFKA_CONFIG."
            )
        if "certificate verify failed" in text:
            raise BadInput(
                f"The certificate of {where} is not trusted, or is for another host name. "
                "Name its authority's file as ssl.ca.location in FRAUDLINE_KAFKA_CONFIG."
            )
        if time.monotonic() >= deadline:
            raise Unavailable(f"Cannot reach {where} (FRAUDLINE_KAFKA): {text}.")
        wait *= 2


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
    """Each partition's offset at OFFSET_BEGINNING, at OFFSET_END (of what is committed), or an epoch ms."""
    asked = [TopicPartition(topic, number, moment) for topic, number in which]
    answers, deadline = list[TopicPartition](), time.monotonic() + TIMEOUT
    while asked and not answers:
        try:
            answers = client.offsets_for_times(asked, timeout=TIMEOUT)
        except KafkaException as error:
            # A new topic is listed a moment before its leaders answer for it.
            if error.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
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
    with closing(reader(settings)) as client:
        which = partitions(client, [settings.topic(topic)])
        ends = offsets_at(client, which, OFFSET_END)
        starts = offsets_at(client, which, OFFSET_BEGINNING) if from_beginning else ends
        yield from read_spans(client, {p: (starts[p], ends[p]) for p in which}, follow)


def reader(settings: Settings) -> Consumer:
    """A consumer for `read_spans`. It reads little ahead, since the next spans make that useless."""
    return bounded_consumer(
        settings, 4 << 10, **{"enable.partition.eof": True, "auto.offset.reset": "earliest"}
    )


def read_spans(
    client: Consumer, spans: Mapping[Partition, tuple[int, int]], follow: bool = False
) -> Iterator[list[Message]]:
    """Batches from each partition's first offset until it has reached its second, and perhaps beyond."""
    client.assign([TopicPartition(*partition, start) for partition, (start, _) in spans.items()])
    unread = {partition: end for partition, (start, end) in spans.items() if start < end}
    heard = time.monotonic()
    while follow or unread:
        fetched = client.consume(1000, 0.1)
        if not (fetched or follow) and time.monotonic() - heard > 3 * TIMEOUT:
            raise Failure(f"Kafka stopped answering before the end of {next(iter(unread))[0]}.")
        for message in fetched:
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            partition, passed = partition_of(message), (message.offset() or 0) + (not error)
            if partition in unread and passed >= unread[partition]:
                del unread[partition]
        yield [message for message in fetched if not message.error()]
        heard = time.monotonic() if fetched else heard


def partition_of(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0


def follows_a_delete(message: Message) -> bool:
    """Whether it is the tombstone that Debezium sends after a delete, whose key is a record."""
    return message.value() is None and (message.key() or b"").startswith((b"{", b"\0", b"Struct{"))


def headers_of(message: Message) -> dict[str, str]:
    found = dict(message.headers() or ())
    return {name: own.decode(errors="replace") for name, own in found.items() if isinstance(own, bytes)}
