"""Merges a worker's partitions by Kafka's timestamp, so that a backlog is scored in the order it was sent.

Identities and labels are never held back. An identity belongs before its transaction, and a label carries
its own place in the order: see `features.labels.Report`.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, repeat

from confluent_kafka import Message

from stream.clients.kafka import Partition
from stream.settings import INPUTS, Topic

BUFFER_BYTES = 64 << 20
"""Shared among the transactions' partitions. One that has its share waiting is not fetched from."""
_LEAST_SHARE = 1 << 20
_MESSAGE_OVERHEAD = 500


@dataclass
class Batch:
    messages: dict[Topic, list[Message]] = field(default_factory=lambda: {topic: [] for topic in INPUTS})
    sent: list[int] = field(default_factory=list)
    """Kafka's timestamp of each transaction, in epoch milliseconds."""
    spans: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    """For each partition, the first offset of the batch and the first after it."""
    lasts: dict[Partition, Message] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.messages.values()))

    def clear(self) -> None:
        self.messages, self.sent, self.spans, self.lasts = {topic: [] for topic in INPUTS}, [], {}, {}


def size_of(messages: Sequence[Message]) -> int:
    return sum(map(len, messages)) + _MESSAGE_OVERHEAD * len(messages)


def cut_between_timestamps(timestamps: Sequence[int], start: int, size: int) -> int:
    """Where a run of at most `size` from `start` ends.

    Messages of one millisecond have no order across partitions, so they stay together if they can.
    """
    if (end := start + size) >= len(timestamps):
        return len(timestamps)
    return next((at for at in range(end, start, -1) if timestamps[at - 1] != timestamps[at]), end)


@dataclass
class _Buffer:
    """What has been fetched from one partition, and not yet handed on."""

    topic: Topic
    handed_on: int
    fetched: int
    """The first offset that has not come. It passes the markers of Kafka transactions too."""
    messages: list[Message] = field(default_factory=list)
    sent: list[int] = field(default_factory=list)
    order: list[int] = field(default_factory=list)
    """The running maximum of `sent`, since a partition's own order outranks its producers' clocks."""
    reached: float = -math.inf
    """The last value of `order`, kept after the buffer has emptied."""
    size: int = 0

    def add(self, messages: list[Message]) -> None:
        sent = [message.timestamp()[1] for message in messages]
        self.order += accumulate([max(self.order[-1:] + sent[:1]), *sent[1:]], max)
        self.messages += messages
        self.sent += sent
        self.size += size_of(messages)
        self.reached, self.fetched = self.order[-1], (messages[-1].offset() or 0) + 1

    def hand_on(self, count: int, partition: Partition, batch: Batch) -> None:
        end = self.fetched
        if count:
            last = batch.lasts[partition] = self.messages[count - 1]
            end = end if count == len(self.messages) else (last.offset() or 0) + 1
            self.size -= size_of(self.messages[:count])
            del self.messages[:count], self.sent[:count], self.order[:count]
        elif self.messages:
            return
        if end > self.handed_on:
            batch.spans[partition], self.handed_on = (self.handed_on, end), end


class Merge:
    def __init__(self, starts: Mapping[Partition, int], topics: Mapping[str, Topic]) -> None:
        self._buffers = {p: _Buffer(topics[p[0]], offset, offset) for p, offset in starts.items()}
        paying = sum(buffer.topic == "transactions" for buffer in self._buffers.values())
        self._share = max(BUFFER_BYTES // max(paying, 1), _LEAST_SHARE)
        self._waiting: dict[Partition, _Buffer] = {}
        """The buffers that have something to hand on."""
        self.full: set[Partition] = set()
        """The partitions that must not be fetched from for now."""

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def room(self) -> int:
        """How many bytes to add at once.

        They may all be of one partition and pass its share, so there is less room once several have done so.
        """
        held = sum(buffer.size for buffer in self._waiting.values())
        return max(min(2 * BUFFER_BYTES - held, BUFFER_BYTES // 2), _LEAST_SHARE)

    def add(self, partition: Partition, messages: list[Message]) -> None:
        buffer = self._waiting[partition] = self._buffers[partition]
        buffer.add(messages)
        if buffer.size > self._share:
            self.full.add(partition)

    def add_end(self, partition: Partition, offset: int) -> None:
        buffer = self._waiting[partition] = self._buffers[partition]
        buffer.fetched = max(buffer.fetched, offset)

    def take(self, size: int, ends: Mapping[Partition, int]) -> Batch:
        """Up to `size` messages, before which no other can belong. Kafka is known to hold `ends`."""
        batch, counts = Batch(), Counter[Partition]()
        for partition, buffer in self._waiting.items():
            if buffer.topic != "transactions":
                counts[partition] = min(len(buffer.messages), size)
                batch.messages[buffer.topic] += buffer.messages[:size]
                size -= counts[partition]
        counts.update(self._take_transactions(size, ends, batch))
        for partition, buffer in list(self._waiting.items()):
            buffer.hand_on(counts[partition], partition, batch)
            if not buffer.messages:
                del self._waiting[partition]
            if buffer.size < self._share / 2:
                self.full.discard(partition)
        return batch

    def _take_transactions(self, size: int, ends: Mapping[Partition, int], batch: Batch) -> list[Partition]:
        """Puts them in the batch, and returns the partition of each."""
        behind = {p: b.reached for p, b in self._buffers.items() if b.fetched < ends.get(p, 0)}
        limit = min(behind.values(), default=math.inf)
        # More may come with the limit's own timestamp, but not from a partition that is no longer fetched.
        count_ready = bisect_right if any(behind.get(p) == limit for p in self.full) else bisect_left
        messages, sent, order, partitions = list[Message](), list[int](), list[int](), list[Partition]()
        for partition, buffer in self._waiting.items():
            if buffer.topic == "transactions":
                ready = min(count_ready(buffer.order, limit), size + 1)
                messages += buffer.messages[:ready]
                sent += buffer.sent[:ready]
                order += buffer.order[:ready]
                partitions += repeat(partition, ready)
        merged = sorted(range(len(order)), key=order.__getitem__)
        del merged[cut_between_timestamps(sorted(order), 0, size) :]
        batch.messages["transactions"] = [messages[at] for at in merged]
        batch.sent = [sent[at] for at in merged]
        return [partitions[at] for at in merged]
