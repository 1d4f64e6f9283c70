"""Finds where Kafka has cut a log short and written other messages over the old offsets.

That follows an unclean leader election, or a broker that lost the end of its disk. Offsets alone do not show
it, so Redis keeps a mark of the last message that was applied from each partition.
"""

from collections.abc import Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.settings import Settings
from stream.state.checkpoint import MessageMark


def mark_of(message: Message) -> MessageMark:
    return MessageMark(message.offset() or 0, message.leader_epoch() or 0, message.timestamp()[1])


def truncations(
    settings: Settings, marks: Mapping[Partition, MessageMark], logs: Mapping[Partition, tuple[int, int]]
) -> dict[Partition, int]:
    """For each partition that no longer holds its marked message, an offset before which nothing changed.

    `logs` has each one's first and end offset. A mark that retention has passed cannot be checked.
    """
    marks = {partition: mark for partition, mark in marks.items() if mark.offset >= logs[partition][0]}
    if not marks:
        return {}
    with closing(kafka.reader(settings)) as reader:
        found = _first_from(reader, {p: (mark.offset, logs[p][1]) for p, mark in marks.items()})
        return {
            partition: _first_newer(reader, partition, mark, *logs[partition])
            for partition, mark in marks.items()
            if found.get(partition) != mark
        }


def _first_newer(reader: Consumer, partition: Partition, mark: MessageMark, low: int, end: int) -> int:
    """A binary search, as all that was written after the cut is newer than the marked message."""
    high = min(mark.offset, end)
    while low < high:
        middle = (low + high) // 2
        found = _first_from(reader, {partition: (middle, end)}).get(partition)
        if not found or found.leader_epoch > mark.leader_epoch or found.timestamp > mark.timestamp:
            high = middle
        else:
            low = middle + 1
    return low


def _first_from(reader: Consumer, spans: Mapping[Partition, tuple[int, int]]) -> dict[Partition, MessageMark]:
    """The mark of the first message in each span, where there is one."""
    unread = {partition for partition, (start, end) in spans.items() if start < end}
    reader.assign([TopicPartition(*partition, spans[partition][0]) for partition in unread])
    found = {}
    while unread:
        if (message := reader.poll(kafka.TIMEOUT)) is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"no answer for {min(unread)[0]}"))
        if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if (partition := kafka.partition_of(message)) in unread:
            unread.remove(partition)
            reader.incremental_unassign([TopicPartition(*partition)])
            if not error:
                found[partition] = mark_of(message)
    return found
