"""Where each partition must be read from, given what Redis has applied and what the group has delivered.

A commit in Kafka says that all before it was published. Its metadata is the witness that outlives Redis:
the offset at which the namespace began, and how many transactions had been backfilled.
"""

import logging
import re
from dataclasses import dataclass

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from features.errors import Failure
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.settings import INPUTS, Settings
from stream.state.namespace import Namespace, Summary, delivered_field, mark_field, offset_field
from stream.worker.truncation import MessageMark, truncations

log = logging.getLogger(__name__)

WITNESS = re.compile(r"origin=(\d+) backfilled=(\d+)")

_GAP_CURE = (
    "Load the missing transactions from your files with `fraudline backfill`, if you have them. "
    "Then start one worker with `fraudline serve --accept-loss`."
)


@dataclass(frozen=True)
class Start:
    """What `serve` was told about where to begin."""

    moment: int = OFFSET_BEGINNING
    """For a namespace that has never been served: OFFSET_BEGINNING, OFFSET_END or an epoch millisecond."""
    accept_loss: bool = False


@dataclass
class Position:
    offset: int
    origin: int
    leader_epoch: int | None = None
    """That of the last message applied."""

    def commit(self, partition: Partition, backfilled: int) -> TopicPartition:
        return TopicPartition(*partition, self.offset, f"origin={self.origin} backfilled={backfilled}")


def find_positions(
    consumer: Consumer, namespace: Namespace, own: set[Partition], start: Start, backfilled: int
) -> tuple[dict[Partition, Position], int]:
    """Positions for the `own` partitions, and how many transactions were backfilled: `backfilled` or more.

    Raises Failure, with the cure, if going on would skip anything.
    """
    every = kafka.partitions(consumer, map(namespace.settings.topic, INPUTS))
    # The group is read first: Redis is written before it, and so can look behind only if it truly is.
    commits = _commits(consumer, every)
    summary = namespace.summary()
    if not commits and all(summary.offset(partition) is None for partition in every):
        _store(namespace, kafka.offsets_at(consumer, every, start.moment), replace=False)
        summary = namespace.summary()
    backfilled = max(backfilled, summary.count("backfilled"), *(count for _, count in commits.values()))
    if lacking := backfilled - summary.count("backfilled"):
        _stop_unless_accepted(
            start,
            f"Redis has lost {lacking:,} backfilled transactions, which Kafka never had.",
            "Run the same `fraudline backfill` again, then `fraudline serve`. "
            "To go on without them, start one worker with `fraudline serve --accept-loss`.",
        )
        namespace.redis.hset(namespace.key("state"), "backfilled", backfilled)
    if evicted := summary.count("evicted"):
        _stop_unless_accepted(
            start,
            f"Redis has evicted {evicted:,} keys, so history may have gaps and a repeat could count twice.",
            "Restore a backup from before that, or delete the namespace's keys so that the workers rebuild "
            "them from Kafka. To go on as it is, start one worker with `fraudline serve --accept-loss`.",
        )
        namespace.redis.hdel(namespace.key("state"), "evicted")
    ids = topic_ids(consumer, kafka.admin(namespace.settings), namespace.settings)
    remade = made_anew(ids, summary)
    for name in remade:
        _stop_unless_accepted(start, f"Topic {name} was made anew, and what was unread is gone.", _GAP_CURE)
    # A loss is accepted for the whole namespace, so that the other workers need no flag.
    checked = {*every, *own} if start.accept_loss else own
    lows, highs = (kafka.offsets_at(consumer, checked, end) for end in (OFFSET_BEGINNING, OFFSET_END))
    logs = {partition: (lows[partition], highs[partition]) for partition in own if partition[0] not in remade}
    if cut := _go_back_to_truncations(namespace, summary, logs):
        summary = namespace.summary()
    positions, missing, skipped = {}, {}, {}
    for partition in sorted(checked):
        low, high, applied = lows[partition], highs[partition], summary.offset(partition)
        origin = summary.offset(_origin(partition))
        position = commits[partition][0] if partition in commits else _without_commit(summary, partition, low)
        if origin is not None:
            position = Position(max(position.offset, origin), origin)
        if applied is None:
            applied = missing[partition] = position.origin
        delivered, position.offset = position.offset, min(position.offset, applied)
        if partition[0] in remade:
            position.offset = position.origin = skipped[partition] = low
        elif not low <= position.offset <= applied <= high:
            _stop_unless_accepted(
                start,
                f"Kafka no longer has offset {position.offset if position.offset < low else applied:,} of "
                f"{partition[0]} partition {partition[1]}, which now runs from {low:,} to {high:,}.",
                _GAP_CURE,
            )
            position.offset = position.origin = skipped[partition] = low
        elif applied < delivered and partition not in cut:
            log.warning(
                "Redis has lost writes. Reading %s partition %d again from offset %d.", *partition, applied
            )
        if partition not in skipped and (mark := _mark(summary, partition)):
            position.leader_epoch = mark.leader_epoch
        positions[partition] = position
    _store(namespace, missing, replace=False)
    _store(namespace, skipped, replace=True)
    for name, id_ in ids.items():
        namespace.redis.hset(namespace.key("state"), f"id {name}", id_)
    return {partition: positions[partition] for partition in own}, backfilled


def topic_ids(consumer: Consumer, admin: AdminClient, settings: Settings) -> dict[str, str]:
    """Offsets alone cannot tell a topic from one that was deleted, made again and filled as far."""
    names = [settings.topic(topic) for topic in INPUTS]
    cluster = consumer.list_topics(names[0], timeout=kafka.TIMEOUT)
    if cluster.controller_id not in cluster.brokers:
        return {}  # The embedded broker can neither describe nor delete a topic.
    described = admin.describe_topics(TopicCollection(names), request_timeout=kafka.TIMEOUT)
    return {name: str(answer.result().topic_id) for name, answer in described.items()}


def made_anew(ids: dict[str, str], summary: Summary) -> list[str]:
    return [name for name, id_ in ids.items() if summary.text(f"id {name}") not in ("", id_)]


def _origin(partition: Partition) -> Partition:
    """The name under which Redis keeps the offset where the partition began, or last skipped a gap."""
    return f"origin {partition[0]}", partition[1]


def _without_commit(summary: Summary, partition: Partition, low: int) -> Position:
    """Redis's note of what was delivered stands in for the group's."""
    origin, applied = summary.offset(_origin(partition)), summary.offset(partition)
    origin = low if origin is None else origin
    offset = low if applied is None else min(max(origin, low, summary.delivered(partition)), applied)
    return Position(offset, origin)


def _mark(summary: Summary, partition: Partition) -> MessageMark | None:
    stored = summary.text(mark_field(partition))
    return msgspec.json.decode(stored, type=MessageMark) if stored else None


def _go_back_to_truncations(
    namespace: Namespace, summary: Summary, logs: dict[Partition, tuple[int, int]]
) -> dict[Partition, int]:
    """Makes the messages that took the place of lost ones count as unread. Returns where they begin."""
    marks = {partition: mark for partition in logs if (mark := _mark(summary, partition))}
    cut = truncations(namespace.settings, marks, logs)
    for partition, offset in cut.items():
        log.error(
            "Kafka has lost messages of %s partition %d, and may have others in their place. Reading again "
            "from offset %d. Any that it lost before they were read must be sent again.",
            *partition,
            offset,
        )
        origin = min(summary.offset(_origin(partition)) or 0, offset)
        fields = {offset_field(partition): offset, offset_field(_origin(partition)): origin}
        with namespace.redis.pipeline() as pipe:
            pipe.hset(namespace.key("state"), mapping=fields | {delivered_field(partition): offset})
            pipe.hdel(namespace.key("state"), mark_field(partition)).execute()
    return cut


def _commits(consumer: Consumer, which: list[Partition]) -> dict[Partition, tuple[Position, int]]:
    found = {}
    for commit in consumer.committed(
        [TopicPartition(*partition) for partition in which], timeout=kafka.TIMEOUT
    ):
        if commit.error:
            raise KafkaException(commit.error)
        if commit.offset >= 0:
            noted = WITNESS.fullmatch(commit.metadata or "")
            origin, backfilled = map(int, noted.groups()) if noted else (commit.offset, 0)
            found[commit.topic, commit.partition] = Position(commit.offset, origin), backfilled
    return found


def _store(namespace: Namespace, origins: dict[Partition, int], replace: bool) -> None:
    with namespace.redis.pipeline() as pipe:
        write = pipe.hset if replace else pipe.hsetnx
        for partition, offset in origins.items():
            for name in (partition, _origin(partition)):
                write(namespace.key("state"), offset_field(name), offset)
            if replace:
                pipe.hdel(namespace.key("state"), mark_field(partition), delivered_field(partition))
        pipe.execute()


def _stop_unless_accepted(start: Start, loss: str, cure: str) -> None:
    if not start.accept_loss:
        raise Failure(f"{loss} {cure}")
    log.error("%s Going on, as --accept-loss asks.", loss)
