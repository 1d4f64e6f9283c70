"""Reads the dead-letters topic, and sends mended messages back to their own topics."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, Message

from features.errors import Failure
from features.keys import Keys
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from stream.clients import kafka
from stream.clients.sender import Sender
from stream.clients.topics import ensure_topics
from stream.settings import INPUTS, Settings, Topic

_PATIENCE = 60.0
_SLICE = 1000


@dataclass(frozen=True)
class DeadLetter:
    """`topic`, `partition` and `offset` say where the original message stood."""

    topic: str
    partition: int
    offset: int
    cause: str
    reason: str
    rejected_at: float
    """Epoch seconds."""
    key: bytes | None
    value: bytes | None
    cut_from: int | None
    """The original's size, if `value` is only its start."""


def read_letters(
    settings: Settings, causes: Collection[str] = (), within: float | None = None
) -> Iterator[DeadLetter]:
    """Each letter once, however often a worker sent it. `within` keeps those of the latest seconds."""
    if (name := settings.topic("dead-letters")) not in kafka.reach(settings)[1].topics:
        raise Failure(f"There is no topic {name}. No worker has run here: check FRAUDLINE_NAMESPACE.")
    since, seen = 0.0 if within is None else time.time() - within, set()
    for batch in kafka.read_topic(settings, "dead-letters"):
        for letter in map(_letter, batch):
            # A topic that was made again has other messages at the same offsets.
            if (origin := (letter.topic, letter.partition, letter.offset, hash(letter.value))) not in seen:
                seen.add(origin)
                if letter.rejected_at >= since and (not causes or letter.cause in causes):
                    yield letter


def _letter(message: Message) -> DeadLetter:
    said = kafka.headers_of(message)
    try:
        origin = said["topic"], int(said["partition"]), int(said["offset"])
        cause, reason = said["cause"], said["reason"]
        cut_from = int(said["cut-from"]) if "cut-from" in said else None
    except KeyError, ValueError:
        origin = *kafka.partition_of(message), message.offset() or 0
        cause, reason, cut_from = "foreign", "No worker wrote this message.", None
    return DeadLetter(
        *origin, cause, reason, message.timestamp()[1] / 1000, message.key(), message.value(), cut_from
    )


def made_whole(settings: Settings, letters: Iterable[DeadLetter]) -> Iterator[DeadLetter]:
    """The letters, with the original in place of one that was cut short wherever Kafka still has it."""
    existing = kafka.reach(settings)[1].topics.keys() & map(settings.topic, INPUTS)
    with closing(kafka.reader(settings)) as reader:
        known = kafka.partitions(reader, existing)
        for letter in letters:
            fetchable = letter.cut_from is not None and (letter.topic, letter.partition) in known
            yield _original(reader, letter) if fetchable else letter


def _original(reader: Consumer, letter: DeadLetter) -> DeadLetter:
    where = letter.topic, letter.partition
    low, high = (kafka.offsets_at(reader, [where], end)[where] for end in (OFFSET_BEGINNING, OFFSET_END))
    if not low <= letter.offset < high:
        return letter
    for batch in kafka.read_spans(reader, {where: (letter.offset, letter.offset + 1)}):
        for message in batch:
            # A topic that was made again has other messages at the same offsets.
            value = message.value() or b""
            same = len(value) == letter.cut_from and value.startswith(letter.value or b"")
            if same and message.offset() == letter.offset:
                return replace(letter, key=message.key(), value=message.value(), cut_from=None)
    return letter


def check(decoder: Decoder, topic: Topic, values: Sequence[bytes | None]) -> list[str | Rejected]:
    """Reads messages as a worker would, and gives each its Kafka key or the reason for its rejection."""
    if topic == "labels":
        return [_label_key(decoder, value) for value in values]
    if topic == "identities":
        decoded = decoder.identities(values)
        keys = decoded.rows.ids
    else:
        decoded = decoder.transactions(values)
        rows = zip(Keys(decoder.profile).fields(decoded.rows), decoded.rows.ids, strict=True)
        keys = [fields.get(decoder.profile.partition_key, id_) for fields, id_ in rows]
    found = dict(zip(decoded.kept, keys, strict=True)) | decoded.rejects
    return [found[at] for at in range(len(values))]


def _label_key(decoder: Decoder, value: bytes | None) -> str | Rejected:
    try:
        return decoder.label(value)[0]
    except Rejected as reject:
        return reject


def resend(
    settings: Settings, decoder: Decoder, messages: Sequence[tuple[Topic, bytes | None]]
) -> dict[int, Rejected]:
    """Sends those that can now be read, and returns the others by their place. Blocks until delivery.

    The key is made afresh, since the mending may have changed the field that it comes from.
    """
    ensure_topics(settings)
    sender, rejects = Sender(settings, _PATIENCE), {}
    # Transactions go last, so that they find their identities.
    for topic in reversed(INPUTS):
        places = [at for at, (own, _) in enumerate(messages) if own == topic]
        for first in range(0, len(places), _SLICE):
            part = places[first : first + _SLICE]
            for at, key in zip(part, check(decoder, topic, [messages[at][1] for at in part]), strict=True):
                if isinstance(key, Rejected):
                    rejects[at] = key
                else:
                    sender.producer.produce(settings.topic(topic), messages[at][1], key)
            sender.confirm()
    return dict(sorted(rejects.items()))
