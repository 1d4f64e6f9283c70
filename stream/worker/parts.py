"""Cuts a batch into the parts that are stored at once, and decodes each."""

import time
from dataclasses import dataclass

import more_itertools
import numpy as np
from confluent_kafka import Message
from msgspec.structs import replace

from features.clock import HOUR
from features.labels import Report
from ingest.messages.decoder import Decoded, Decoder
from ingest.messages.fields import PassedOver, Rejected
from scoring.step import Events, Outcome
from stream.clients.kafka import follows_a_delete, partition_of
from stream.settings import INPUTS, Topic
from stream.state.checkpoint import Checkpoint
from stream.state.store import Consumed
from stream.worker.merge import Batch, cut_between_timestamps
from stream.worker.truncation import mark_of

Rejects = list[tuple[Message, Rejected]]
_PART = 2000
"""A larger batch is stored in parts of so many messages, so that Redis and the worker can work at once."""


@dataclass(frozen=True)
class Part:
    batch: Batch
    events: Events
    origins: dict[str, list[Message]]
    """By topic, the message behind each event."""
    unreadable: Rejects
    passed_over: Rejects
    """A database's updates and deletes."""

    @property
    def consumed(self) -> Consumed:
        return Consumed(self.batch.spans, {p: mark_of(last) for p, last in self.batch.lasts.items()})

    def settled_labels(self, checkpoint: Checkpoint) -> frozenset[int]:
        """Those that Redis has applied before."""
        labels = enumerate(self.origins["labels"])
        return frozenset(
            row for row, m in labels if (m.offset() or 0) < (checkpoint.offset(partition_of(m)) or 0)
        )

    def rejects(self, outcome: Outcome) -> Rejects:
        return self.unreadable + [
            (self.origins[topic][row], reject) for topic, row, reject in outcome.rejects
        ]


def cut(batch: Batch) -> list[Batch]:
    """Identities and labels come first. Each part's spans cover just its messages, and the last the rest."""
    if len(batch) <= _PART:
        return [batch]
    parts, reached = [], {partition: start for partition, (start, _) in batch.spans.items()}
    for topic in reversed(INPUTS):
        in_order, first = topic == "transactions", 0
        while first < len(batch.messages[topic]):
            end = cut_between_timestamps(batch.sent, first, _PART) if in_order else first + _PART
            part = Batch(sent=batch.sent[first:end] if in_order else [])
            messages = part.messages[topic] = batch.messages[topic][first:end]
            for last in dict(zip(map(Message.partition, messages), messages, strict=True)).values():
                partition, after = partition_of(last), (last.offset() or 0) + 1
                part.spans[partition], reached[partition] = (reached[partition], after), after
                part.lasts[partition] = last
            parts.append(part)
            first = end
    parts[-1].spans.update(batch.spans)
    return parts


def decode(decoder: Decoder, batch: Batch, drained: int) -> Part:
    """`drained` is the latest second at which nothing was waiting. All still to be scored came later."""
    origins: dict[str, list[Message]] = {"labels": []}
    unreadable, rows, moments, labels = Rejects(), [], [], []
    sent: dict[Topic, list[int]] = {
        "transactions": batch.sent,
        "identities": [message.timestamp()[1] for message in batch.messages["identities"]],
    }
    for topic, read in zip(sent, (decoder.transactions, decoder.identities), strict=True):
        messages = batch.messages[topic]
        decoded = read(list(map(Message.value, messages)))
        if topic == "transactions" and decoder.profile.signals_cross_partitions:
            decoded = _in_event_order(decoded, batch)
        seconds = np.maximum(np.array(sent[topic]) / 1000, drained)
        rows.append(decoded.rows)
        moments.append(seconds[decoded.kept])
        origins[topic] = [messages[at] for at in decoded.kept]
        unreadable += [(messages[at], reject) for at, reject in decoded.rejects.items()]
    for message in batch.messages["labels"]:
        try:
            id_, report = decoder.label(message.value())
            labels.append((id_, report if report.reported_at is not None else _placed(report, message)))
            origins["labels"].append(message)
        except Rejected as reject:
            unreadable.append((message, reject))
    faults, changes = map(list, more_itertools.partition(_is_change, unreadable)) if unreadable else ([], [])
    return Part(batch, Events(rows[0], rows[1], labels, *moments), origins, faults, changes)


def _is_change(rejected: tuple[Message, Rejected]) -> bool:
    return isinstance(rejected[1], PassedOver) or follows_a_delete(rejected[0])


def _in_event_order(decoded: Decoded, batch: Batch) -> Decoded:
    """Kafka's timestamps cannot order the partitions within a millisecond, so there the events' times do."""
    times = decoded.rows.time
    if (times[1:] >= times[:-1]).all():
        return decoded
    kept = np.array(decoded.kept)
    partitions = np.array(list(map(Message.partition, batch.messages["transactions"])))[kept]
    places = np.array([times, np.array(batch.sent)[kept]])
    for own in (partitions == partition for partition in np.unique(partitions)):
        places[:, own] = np.maximum.accumulate(places[:, own], axis=1)  # Each keeps its own order.
    order = np.lexsort(places)
    return Decoded(decoded.rows.take(order), kept[order].tolist(), decoded.rejects)


def _placed(report: Report, message: Message) -> Report:
    """A sender's clock that is far ahead must not keep its label from ever counting."""
    return replace(report, sent=min(max(message.timestamp()[1] / 1000, 0), time.time() + HOUR))
