"""The worker's consumer: batches of raw messages, in lock step, from positions that Redis agrees with."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition
from redis import RedisError

from features.errors import Failure
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.errors import StateLost
from stream.settings import INPUTS
from stream.state.checkpoint import Checkpoint
from stream.state.namespace import Namespace
from stream.state.offsets import Offsets
from stream.worker.merge import Batch, Merge, size_of
from stream.worker.positions import Position, Start, find_positions

log = logging.getLogger(__name__)

_COMMIT_EVERY = 0.5
_SLICE = 128
"""The most messages taken at once. Each may have a megabyte."""
_GROUP = {
    # Only the classic protocol lets a client choose a session short enough to move partitions in seconds.
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 30_000,
    # Any other choice would silently skip expired events.
    "auto.offset.reset": "error",
    # The end of a partition carries the offset past transaction markers, which no message does.
    "enable.partition.eof": True,
}


class WorkerState(Enum):
    STARTING = auto()
    """It has no model yet, or has not opened the state in Redis."""
    JOINING = auto()
    """It waits for the group to give it partitions."""
    SUSPENDED = auto()
    """After a rebalance, an outage or a loss: it must check the servers, and find its offsets again."""
    RUNNING = auto()


def _failure_of(error: KafkaError) -> Exception:
    """A consumer cannot be replaced as a producer can, since it holds the worker's place in its group."""
    return Failure(f"Kafka failed for good: {error.str()}") if error.fatal() else KafkaException(error)


class BatchConsumer:
    """Used from one thread. Unless it is RUNNING, it polls to stay in its group, but reads nothing."""

    def __init__(self, namespace: Namespace, start: Start, confirm: Callable[[], None]) -> None:
        """`confirm` comes before each commit, and raises KafkaException unless all outputs are delivered."""
        self._namespace, self._start, self._settings = namespace, start, namespace.settings
        self._confirm = confirm
        self._topics = {self._settings.topic(topic): topic for topic in INPUTS}
        own = {"group.id": self._settings.group_id, "on_commit": self._on_commit, "error_cb": self._on_error}
        self._consumer = kafka.bounded_consumer(self._settings, **_GROUP, **own)
        self.state = WorkerState.STARTING
        self.assigned: set[Partition] = set()
        self._positions: dict[Partition, Position] = {}
        self.ends: Mapping[Partition, int] = {}
        """What the partitions are known to hold. Any thread may replace it with fresher news."""
        self._merge, self._paused = Merge({}, self._topics), set[Partition]()
        self._batch = Batch()
        self._epochs: dict[Partition, int] = {}
        self._lost_kafka = False
        self._backlog: dict[Partition, int] = {}
        self._gate: dict[Partition, int] = {}
        self._backfilled, self._committed, self._commit_due = 0, list[tuple[int, int]](), 0.0

    def subscribe(self) -> None:
        self.state = WorkerState.JOINING
        self._consumer.subscribe(
            list(self._topics), on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def fetch(self) -> Batch:
        """Waits a moment for messages that are next in order. The batch may be empty.

        Empties the batch before it, which Faust would keep in memory until this one has been delivered.
        Raises KafkaException for an error that Kafka reports among the messages.
        """
        self._batch.clear()
        deadline = time.monotonic() + (0.25 if self.state is WorkerState.RUNNING and not self._gate else 0.02)
        wait = 0.0 if self._merge.has_waiting else deadline - time.monotonic()
        while True:
            self._receive(wait)
            # After a rebalance inside the poll, what was fetched before it is read again.
            if self.state is not WorkerState.RUNNING:
                return Batch()
            batch = self._batch = self._merge.take(self._settings.batch_size, self.ends)
            self._pause_only(self._merge.full)
            if batch.spans or (wait := deadline - time.monotonic()) <= 0:
                return batch

    def _receive(self, wait: float) -> None:
        """Waits for one message, then takes what else has come, up to a bound on memory."""
        fetched: defaultdict[Partition, list[Message]] = defaultdict(list)
        ends, room, asked = {}, self._merge.room, 1
        # A call frees what a pause has made stale only as it returns. If it waited, a second fetch would be
        # unpacked beside the stale one.
        messages = self._consume(asked, 0) or (self._consume(asked, wait) if wait > 0 else [])
        while messages:
            for message in messages:
                if (error := message.error()) is None:
                    fetched[message.topic(), message.partition()].append(message)  # type: ignore[index]
                elif error.code() == KafkaError._PARTITION_EOF:
                    ends[kafka.partition_of(message)] = message.offset() or 0
                else:
                    raise _failure_of(error)
            room -= (size := size_of(messages))
            # As many as would fit, if they are as large as these.
            asked = min(room * asked // size, _SLICE) if len(messages) == asked else 0
            messages = self._consume(asked, 0) if asked > 0 else []
        if self._lost_kafka or any(self._has_new_leader(p, own[-1]) for p, own in fetched.items()):
            self._lost_kafka = False
            self.suspend()  # The log may have been cut, which `resume` finds out.
        if self.state is WorkerState.RUNNING:
            for partition, own in fetched.items():
                self._merge.add(partition, own)
            for partition, end in ends.items():
                self._merge.add_end(partition, end)

    def _consume(self, count: int, wait: float) -> list[Message]:
        try:
            return self._consumer.consume(count, wait)
        except KafkaException as error:
            raise _failure_of(error.args[0]) from None

    def _has_new_leader(self, partition: Partition, message: Message) -> bool:
        epoch = message.leader_epoch() or 0
        before, self._epochs[partition] = self._epochs.get(partition, epoch), epoch
        # The log had been checked when the backlog was measured.
        return epoch > before and (message.offset() or 0) >= self._backlog.get(partition, 0)

    def _pause_only(self, which: set[Partition]) -> None:
        """Stops fetching from these partitions, and goes on with all others."""
        if more := which - self._paused:
            self._consumer.pause([TopicPartition(*partition) for partition in more])
        if fewer := self._paused - which:
            self._consumer.resume([TopicPartition(*partition) for partition in fewer])
        self._paused = set(which)

    def resume(self) -> None:
        """Reads on from where Redis and the group agree: first the identities and labels that are waiting."""
        positions, self._backfilled = find_positions(
            self._consumer, self._namespace, self.assigned, self._start, self._backfilled
        )
        # The flag accepts the loss that the operator saw, and no later one.
        self._start = replace(self._start, accept_loss=False)
        self._backlog = kafka.offsets_at(
            self._consumer, kafka.partitions(self._consumer, self._topics), OFFSET_END
        )
        self._gate = {p: end for p, end in self._backlog.items() if self._topics[p[0]] != "transactions"}
        self.state, self._positions, self.ends = WorkerState.RUNNING, positions, self._backlog
        for partition, position in positions.items():
            if position.leader_epoch is not None:
                self._epochs[partition] = position.leader_epoch
        self._commit(wait=True)
        self._read(set(positions) & set(self._gate))

    @property
    def caught_up(self) -> bool:
        """Whether all that was waiting at the latest `resume` is done."""
        return all(p.offset >= self._backlog.get(partition, 0) for partition, p in self._positions.items())

    @property
    def gated(self) -> bool:
        """Whether transactions are held back until every worker has taken in its identities and labels."""
        return bool(self._gate)

    def _read(self, which: Iterable[Partition]) -> None:
        """Not pause and seek: a fetcher that has once met an expired offset refuses every later seek."""
        starts = {partition: self._positions[partition].offset for partition in which}
        self._merge = Merge(starts, self._topics)
        self._pause_only(set())
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])

    def suspend(self) -> None:
        if self.state is WorkerState.RUNNING:
            self.state = WorkerState.SUSPENDED
        self._positions = {}
        with suppress(KafkaException):
            self._read(())

    def done(self, batch: Batch, checkpoint: Checkpoint) -> None:
        """Call once all of a batch's outputs are sent. `checkpoint` is from before its write."""
        if not checkpoint.reached(
            {partition: position.offset for partition, position in self._positions.items()}
        ):
            raise StateLost
        if checkpoint.count("backfilled") < self._backfilled:
            raise StateLost
        self._backfilled = checkpoint.count("backfilled")
        for partition, (_, end) in batch.spans.items():
            self._positions[partition].offset = end
        if self._gate and checkpoint.reached(self._gate):
            self._gate = {}
            self._read(self._positions)
        if time.monotonic() >= self._commit_due:
            self._commit(wait=False)

    def _commit(self, wait: bool) -> None:
        positions = self._positions
        standing = [(position.offset, self._backfilled) for position in positions.values()]
        if standing and (wait or standing != self._committed):
            self._confirm()
            commits = [
                position.commit(partition, self._backfilled) for partition, position in positions.items()
            ]
            self._consumer.commit(offsets=commits, asynchronous=not wait)  # type: ignore[call-overload]
            self._committed, self._commit_due = standing, time.monotonic() + _COMMIT_EVERY
            # This serves only if the group's offsets are lost, and an older one will do.
            with suppress(RedisError):
                Offsets(self._namespace).note_delivered({p: own.offset for p, own in positions.items()})

    def _on_error(self, error: KafkaError) -> None:
        self._lost_kafka |= error.code() == KafkaError._ALL_BROKERS_DOWN

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error or any(partition.error for partition in partitions):
            self._committed = []  # So that it is sent again, even if no further message comes.

    def _on_assign(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.state, self.assigned = WorkerState.SUSPENDED, {(p.topic, p.partition) for p in partitions}
        self.suspend()
        log.info("Assigned %d partitions.", len(partitions))

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        try:
            self._commit(wait=True)
        except KafkaException as error:
            log.warning("The partitions' next owner will repeat some outputs: %s", error.args[0].str())
        self._on_lost(consumer, partitions)

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self.state, self.assigned, self._positions = WorkerState.JOINING, set(), {}
        self._pause_only(set())

    def close(self) -> None:
        """Commits and leaves the group, or gives up, since `close` can hang without a broker."""
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(5)
