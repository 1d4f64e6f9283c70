"""Where each partition must be read from, given what Redis has applied and what the group has delivered.

A commit in Kafka says that all before it was published. Its metadata outlives Redis, and holds
the offset at which the namespace began, and how many transactions had been backfilled.
"""

import logging
import re
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaException, TopicPartition

from features.errors import Failure
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.topics import topic_ids
from stream.settings import INPUTS
from stream.state.checkpoint import Checkpoint
from stream.state.namespace import Namespace
from stream.state.offsets import Offsets
from stream.worker.truncation import truncations

log = logging.getLogger(__name__)

_COMMIT_METADATA = re.compile(r"origin=(\d+) backfilled=(\d+)")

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
    settings, offsets = namespace.settings, Offsets(namespace)
    every = kafka.partitions(consumer, map(settings.topic, INPUTS))
    # The group is read first: Redis is written before it, and so can look behind only if it truly is.
    commits = _commits(consumer, every)
    checkpoint = namespace.checkpoint()
    if not commits and all(checkpoint.offset(partition) is None for partition in every):
        offsets.begin_at(kafka.offsets_at(consumer, every, start.moment))
        checkpoint = namespace.checkpoint()
    backfilled = max(backfilled, checkpoint.count("backfilled"), *(count for _, count in commits.values()))
    _check_counts(checkpoint, offsets, start, backfilled)
    ids = topic_ids(kafka.admin(settings), settings, INPUTS)
    for name in (remade := checkpoint.made_anew(ids)):
        _stop_unless_accepted(start, f"Topic {name} was made anew, and what was unread is gone.", _GAP_CURE)
    # A loss is accepted for the whole namespace, so that the other workers need no flag.
    checked = {*every, *own} if start.accept_loss else own
    lows, highs = (kafka.offsets_at(consumer, checked, end) for end in (OFFSET_BEGINNING, OFFSET_END))
    logs = {partition: (lows[partition], highs[partition]) for partition in own if partition[0] not in remade}
    if cut := _go_back_to_truncations(namespace, checkpoint, logs):
        checkpoint = namespace.checkpoint()
    positions, missing, skipped = {}, {}, []
    for partition in sorted(checked):
        low, high, applied = lows[partition], highs[partition], checkpoint.offset(partition)
        position = (
            commits[partition][0] if partition in commits else _without_commit(checkpoint, partition, low)
        )
        if (origin := checkpoint.origin(partition)) is not None:
            position = Position(max(position.offset, origin), origin)
        if applied is None:
            applied = missing[partition] = position.origin
        delivered, position.offset = position.offset, min(position.offset, applied)
        if partition[0] not in remade and low <= position.offset <= applied <= high:
            if applied < delivered and partition not in cut:
                log.warning(
                    "Redis has lost writes. Reading %s partition %d again from offset %d.",
                    *partition,
                    applied,
                )
            if mark := checkpoint.mark(partition):
                position.leader_epoch = mark.leader_epoch
            positions[partition] = position
            continue
        if partition[0] not in remade:
            _stop_unless_accepted(
                start,
                f"Kafka no longer has offset {position.offset if position.offset < low else applied:,} of "
                f"{partition[0]} partition {partition[1]}, which now runs from {low:,} to {high:,}.",
                _GAP_CURE,
            )
        positions[partition] = Position(low, low)
        skipped.append(partition)
    offsets.begin_at(missing)
    for partition in skipped:
        offsets.move(partition, lows[partition], origin=lows[partition])
    offsets.note_topic_ids(ids)
    return {partition: positions[partition] for partition in own}, backfilled


def _check_counts(checkpoint: Checkpoint, offsets: Offsets, start: Start, backfilled: int) -> None:
    """For the losses that reading Kafka again cannot mend."""
    if lacking := backfilled - checkpoint.count("backfilled"):
        _stop_unless_accepted(
            start,
            f"Redis has lost {lacking:,} backfilled transactions, which Kafka never had.",
            "Run the same `fraudline backfill` again, then `fraudline serve`. "
            "To go on without them, start one worker with `fraudline serve --accept-loss`.",
        )
        offsets.set_count("backfilled", backfilled)
    if evicted := checkpoint.count("evicted"):
        _stop_unless_accepted(
            start,
            f"Redis has evicted {evicted:,} keys, so history may have gaps and a repeat could count twice.",
            "Restore a backup from before that, or delete the namespace's keys so that the workers rebuild "
            "them from Kafka. To go on as it is, start one worker with `fraudline serve --accept-loss`.",
        )
        offsets.set_count("evicted", 0)


def _without_commit(checkpoint: Checkpoint, partition: Partition, low: int) -> Position:
    """Redis's note of what was delivered stands in for the group's."""
    origin, applied = checkpoint.origin(partition), checkpoint.offset(partition)
    origin = low if origin is None else origin
    offset = low if applied is None else min(max(origin, low, checkpoint.delivered(partition)), applied)
    return Position(offset, origin)


def _go_back_to_truncations(
    namespace: Namespace, checkpoint: Checkpoint, logs: dict[Partition, tuple[int, int]]
) -> dict[Partition, int]:
    """Makes the messages that took the place of lost ones count as unread. Returns where they begin."""
    marks = {partition: mark for partition in logs if (mark := checkpoint.mark(partition))}
    cut = truncations(namespace.settings, marks, logs)
    for partition, offset in cut.items():
        log.error(
            "Kafka has lost messages of %s partition %d, and may have others in their place. Reading again "
            "from offset %d. Any that it lost before they were read must be sent again.",
            *partition,
            offset,
        )
        Offsets(namespace).move(partition, offset, origin=min(checkpoint.origin(partition) or 0, offset))
    return cut


def _commits(consumer: Consumer, which: list[Partition]) -> dict[Partition, tuple[Position, int]]:
    found = {}
    for commit in consumer.committed(
        [TopicPartition(*partition) for partition in which], timeout=kafka.TIMEOUT
    ):
        if commit.error:
            raise KafkaException(commit.error)
        if commit.offset >= 0:
            noted = _COMMIT_METADATA.fullmatch(commit.metadata or "")
            origin, backfilled = map(int, noted.groups()) if noted else (commit.offset, 0)
            found[commit.topic, commit.partition] = Position(commit.offset, origin), backfilled
    return found


def _stop_unless_accepted(start: Start, loss: str, cure: str) -> None:
    if not start.accept_loss:
        raise Failure(f"{loss} {cure}")
    log.error("%s Going on, as --accept-loss asks.", loss)
