"""Reads a backlog in batches that each cover a short time, so that a day is written as few files."""

import math
from collections.abc import Iterator

from confluent_kafka import Consumer, Message

from stream.clients.kafka import Partition, partition_of, read_spans

Offsets = dict[Partition, int]
_BYTES, _FIRST_COUNT, _MOST_COUNT = 32 << 20, 10_000, 50_000


def read_evenly(reader: Consumer, starts: Offsets, ends: Offsets) -> Iterator[tuple[list[Message], Offsets]]:
    """Each batch takes the same share of every partition, and comes with the offsets that it reaches."""
    starts, count = dict(starts), _FIRST_COUNT
    while left := {own: end - starts[own] for own, end in ends.items() if end > starts[own]}:
        share = min(count / sum(left.values()), 1)
        spans = {own: (starts[own], starts[own] + math.ceil(share * size)) for own, size in left.items()}
        messages, size, reached = _read(reader, spans)
        yield messages, reached
        starts |= reached
        count = min(len(messages) * _BYTES // (size + 1) + 1, _MOST_COUNT) if messages else _MOST_COUNT
        messages.clear()


def _read(reader: Consumer, spans: dict[Partition, tuple[int, int]]) -> tuple[list[Message], int, Offsets]:
    """The messages, their bytes, and how far they reach. It stops early if they are larger than expected."""
    held, size, ends = list[Message](), 0, {own: end for own, (_, end) in spans.items()}
    for fetched in read_spans(reader, spans):
        wanted = [message for message in fetched if (message.offset() or 0) < ends[partition_of(message)]]
        held += wanted
        if (size := size + sum(map(len, wanted))) > 2 * _BYTES:
            return held, size, {partition_of(message): (message.offset() or 0) + 1 for message in held}
    return held, size, ends
