"""The worker's consumer: batches of raw messages, in lock step, from positions that Redis agrees with."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.namespace import Namespace, Summary
from stream.positions import Position, Start, find_positions
from stream.settings import INPUTS, Topic
from stream.store import Rewound

log = logging.getLogger(__name__)

_COMMIT_EVERY = 0.5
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


@dataclass
class Batch:
    messages: dict[Topic, list[Message]] = field(default_factory=lambda: {topic: [] for topic in INPUTS})
    spans: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    error: KafkaError | None = None

    def __len__(self) -> int:
        return sum(map(len, self.messages.values()))


class Inbox:
    """Used from one thread. After a rebalance or `suspend`, it polls but reads nothing until `resume`."""

    def __init__(self, namespace: Namespace, start: Start, confirm: Callable[[], None]) -> None:
        """`confirm` comes before each commit, and raises KafkaException unless all outputs are delivered."""
        self._namespace, self._start, self._settings = namespace, start, namespace.settings
        self._confirm = confirm
        self._topics = {self._settings.topic(topic): topic for topic in INPUTS}
        own = {"group.id": self._settings.group_id, "on_commit": self._on_commit}
        self._consumer = kafka.consumer(self._settings, **_GROUP, **own)
        self.assigned: set[Partition] | None = None
        """None until this worker has joined its group."""
        self.positions: dict[Partition, Position] | None = None
        """None while suspended."""
        self._backlog: dict[Partition, int] = {}
        self._gate: dict[Partition, int] = {}
        self._backfilled, self._committed, self._commit_due = 0, list[tuple[int, int]](), 0.0

    def subscribe(self) -> None:
        self._consumer.subscribe(
            list(self._topics), on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def fetch(self) -> Batch:
        """Waits a moment for one message, then takes what else has come. The batch may be empty."""
        deadline = time.monotonic() + (0.02 if self._gate or self.positions is None else 0.25)
        while True:
            messages = self._consumer.consume(1, max(deadline - time.monotonic(), 0))
            if messages and self._settings.batch_size > 1:
                messages += self._consumer.consume(self._settings.batch_size - 1, 0)
            batch = self._sort(messages)
            if batch.spans or batch.error or time.monotonic() >= deadline:
                return batch

    def _sort(self, messages: list[Message]) -> Batch:
        batch, ends = Batch(), {}
        lists = {name: batch.messages[topic] for name, topic in self._topics.items()}
        for message in messages:
            if (error := message.error()) is None:
                lists[topic := message.topic()].append(message)  # type: ignore[index]
                ends[topic, message.partition()] = message.offset() + 1  # type: ignore[operator]
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[message.topic(), message.partition()] = message.offset()  # type: ignore[assignment]
            else:
                return Batch(error=error)
        # A rebalance inside the poll leaves no positions, and what was fetched before it is read again.
        if self.positions is None:
            return Batch()
        for partition, position in self.positions.items():
            if ends.get(partition, 0) > position.offset:
                batch.spans[partition] = position.offset, ends[partition]
        return batch

    def resume(self) -> None:
        """Reads on from where Redis and the group agree: first the identities and labels that are waiting."""
        assert self.assigned is not None
        positions, self._backfilled = find_positions(
            self._consumer, self._namespace, self.assigned, self._start, self._backfilled
        )
        # The flag accepts the loss that the operator saw, and no later one.
        self._start = replace(self._start, accept_loss=False)
        self._backlog = kafka.offsets_at(
            self._consumer, kafka.partitions(self._consumer, self._topics), OFFSET_END
        )
        self._gate = {p: end for p, end in self._backlog.items() if self._topics[p[0]] != "transactions"}
        self.positions = positions
        self._commit(wait=True)
        self._read(set(positions) & set(self._gate))

    @property
    def caught_up(self) -> bool:
        """Whether all that was waiting at the latest `resume` is done."""
        return all(
            p.offset >= self._backlog.get(partition, 0) for partition, p in (self.positions or {}).items()
        )

    @property
    def gated(self) -> bool:
        """Whether transactions are held back until every worker has taken in its identities and labels."""
        return bool(self._gate)

    def _read(self, which: Iterable[Partition]) -> None:
        """Not pause and seek: a fetcher that has once met an expired offset refuses every later seek."""
        positions = self.positions or {}
        self._consumer.assign(
            [TopicPartition(*partition, positions[partition].offset) for partition in which]
        )

    def suspend(self) -> None:
        self.positions = None
        with suppress(KafkaException):
            self._read(())

    def done(self, batch: Batch, summary: Summary) -> None:
        """Call once all of a batch's outputs are sent. `summary` is from before its write."""
        assert self.positions is not None
        if not summary.reached(
            {partition: position.offset for partition, position in self.positions.items()}
        ):
            raise Rewound
        if summary.count("backfilled") < self._backfilled:
            raise Rewound
        self._backfilled = summary.count("backfilled")
        for partition, (_, end) in batch.spans.items():
            self.positions[partition].offset = end
        if self._gate and summary.reached(self._gate):
            self._gate = {}
            self._read(self.positions)
        if time.monotonic() >= self._commit_due:
            self._commit(wait=False)

    def _commit(self, wait: bool) -> None:
        positions = self.positions or {}
        standing = [(position.offset, self._backfilled) for position in positions.values()]
        if standing and (wait or standing != self._committed):
            self._confirm()
            commits = [
                position.commit(partition, self._backfilled) for partition, position in positions.items()
            ]
            self._consumer.commit(offsets=commits, asynchronous=not wait)  # type: ignore[call-overload]
            self._committed, self._commit_due = standing, time.monotonic() + _COMMIT_EVERY

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error or any(partition.error for partition in partitions):
            self._committed = []  # So that it is sent again, even if no further message comes.

    def _on_assign(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.assigned = {(p.topic, p.partition) for p in partitions}
        self.suspend()
        log.info("Assigned %d partitions.", len(partitions))

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        try:
            self._commit(wait=True)
        except KafkaException as error:
            log.warning("The partitions' next owner will repeat some outputs: %s", error.args[0].str())
        self._on_lost(consumer, partitions)

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self.assigned = self.positions = None

    def close(self) -> None:
        """Commits and leaves the group, or gives up, since `close` can hang without a broker."""
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(5)
