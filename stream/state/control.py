"""The control topic: what people decided, kept where a loss in Redis cannot reach it.

A change goes to this compacted topic first. Redis holds a copy for the workers, with the offset up to which
the copy goes, so whatever Redis loses is read again. All messages stand on partition 0.

| Key                | Value                                                     |
| `list:<id>`        | A block or allow entry. One that was removed has expired. |
| `rules:<n>:<id>`   | The nth push of a rule set.                               |
| `erased:<id>`      | An erasure, with the hashes of its transactions' ids.     |
| `promotions`       | The promoted models' ids, with the one in force last.     |
| `model:<id>:<n>`   | The nth piece of a promoted bundle.                       |
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer

from stream.clients import kafka
from stream.clients.sender import Sender
from stream.clients.topics import ensure_topics
from stream.errors import OUTAGES
from stream.state.namespace import Namespace

Changes = Mapping[str, bytes | None]

_PATIENCE = 5.0
_PIECE = 500_000
"""Bytes. A broker takes messages of up to 1 MB by default."""
_PROMOTIONS, _LIST, _RULES, _MODEL = "promotions", "list:", "rules:", "model:"
ERASED = "erased:"


class _Expiring(msgspec.Struct):
    expires: float


class Control:
    """Each method blocks, and raises an error of OUTAGES if Kafka or Redis does not answer."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._redis, self._keys = namespace, namespace.redis, namespace.keys
        self._settings = namespace.settings
        self._copies = {_RULES: self._keys.rules, ERASED: self._keys.erased}
        """By the prefix of its messages' keys, each hash that copies them as they are."""
        self.partition = self._settings.topic("control"), 0

    def set_entries(self, entries: Changes) -> None:
        self._change({_LIST + id_: entry for id_, entry in entries.items()})

    def set_rules(self, pushes: Changes) -> None:
        self._change({_RULES + key: push for key, push in pushes.items()})

    def add_erasure(self, id_: str, erasure: bytes) -> None:
        self._change({ERASED + id_: erasure})

    def set_promotions(self, before: list[str], after: list[str]) -> None:
        """The bundles must be in Redis. Those that no rollback can reach any more leave the topic."""
        added = self._pieces(id_ for id_ in after if id_ not in before)
        dropped = dict.fromkeys(self._pieces(id_ for id_ in before if id_ not in after))
        self._change({**added, _PROMOTIONS: msgspec.json.encode(after), **dropped})

    def _change(self, changes: Changes) -> None:
        self._send(changes)
        with suppress(*OUTAGES):  # The change stands, and a worker will copy it.
            self.catch_up()

    def catch_up(self) -> None:
        """Brings Redis's copy up to date. Call it before a change, which must start from the latest one."""
        self._ensure_topic()
        with closing(kafka.reader(self._settings)) as reader:
            self._redis.transaction(
                lambda pipe: self._copy(reader, pipe),
                self._keys.promotions,
                self._keys.lists,
                *self._copies.values(),
            )

    def _ensure_topic(self) -> None:
        ensure_topics(self._settings, only=["control"], patience=_PATIENCE)

    def _copy(self, reader: Consumer, pipe: Any) -> None:
        copied = self._namespace.checkpoint().text("control")
        end = self._offset(reader, OFFSET_END)
        if copied == str(end):
            return
        if copied and int(copied) < end:
            changes = self._read(reader, int(copied), end)
        else:
            # Redis is empty, or the topic is new. Then Redis may hold the only copy.
            changes = self._read(reader, 0, end)
            if unsent := self._only_in_redis(changes):
                self._send(unsent)
        entries = _under(_LIST, changes)
        promotions = msgspec.json.decode(changes.get(_PROMOTIONS) or b"[]", type=list[str])
        lacking = [id_ for id_ in promotions if not self._redis.exists(self._keys.model(id_))]
        pieces = self._read(reader, 0, end, lacking) if lacking else {}
        pipe.multi()
        for id_, entry in (self._stored(self._keys.lists) | entries).items() if entries else ():
            if not entry or msgspec.json.decode(entry, type=_Expiring).expires <= time.time():
                pipe.hdel(self._keys.lists, id_)
            elif id_ in entries:
                pipe.hset(self._keys.lists, id_, entry)
        for prefix, key in self._copies.items():
            for field, value in _under(prefix, changes).items():
                if value:
                    pipe.hset(key, field, value)
                else:
                    pipe.hdel(key, field)
        for id_ in lacking:
            with suppress(msgspec.DecodeError):  # A later rollback has dropped it, and comes next.
                files = msgspec.msgpack.decode(b"".join(_in_order(pieces, id_)))
                pipe.hset(self._keys.model(id_), mapping=files).zadd(self._keys.models, {id_: time.time()})
        if promotions:
            pipe.unlink(self._keys.promotions).rpush(self._keys.promotions, *promotions)
        pipe.hset(self._keys.checkpoint, "control", end)

    def _only_in_redis(self, on_topic: Changes) -> Changes:
        unsent = {
            prefix + field: value
            for prefix, key in ((_LIST, self._keys.lists), *self._copies.items())
            for field, value in self._stored(key).items()
            if prefix + field not in on_topic
        }
        promotions = [id_.decode() for id_ in self._redis.lrange(self._keys.promotions, 0, -1)]
        if promotions and _PROMOTIONS not in on_topic:
            unsent |= {**self._pieces(promotions), _PROMOTIONS: msgspec.json.encode(promotions)}
        return unsent

    def _stored(self, key: str) -> dict[str, bytes]:
        return {field.decode(): value for field, value in self._redis.hgetall(key).items()}

    def _pieces(self, ids: Iterable[str]) -> dict[str, bytes]:
        pieces = {}
        for id_ in ids:
            files = self._redis.hgetall(self._keys.model(id_))
            packed = msgspec.msgpack.encode(dict(sorted(files.items())))
            for number, start in enumerate(range(0, len(packed) if files else 0, _PIECE)):
                pieces[f"{_MODEL}{id_}:{number}"] = packed[start : start + _PIECE]
        return pieces

    def _send(self, changes: Changes) -> None:
        self._ensure_topic()  # Else the broker might create it, and not compacted.
        sender = Sender(self._settings, kafka.TIMEOUT)
        for key, value in changes.items():
            sender.producer.produce(self.partition[0], value, key, partition=self.partition[1])
        sender.confirm()

    def _read(self, reader: Consumer, start: int, end: int, models: Iterable[str] = ()) -> Changes:
        """The latest value of each key. Of the bundles' pieces, only those of `models` are kept."""
        wanted = (_LIST, _PROMOTIONS, *self._copies, *(_MODEL + id_ for id_ in models))
        return read_control(reader, self.partition[0], start, wanted, end)[0]

    def _offset(self, reader: Consumer, where: int) -> int:
        return kafka.offsets_at(reader, [self.partition], where)[self.partition]


def read_control(
    reader: Consumer, topic: str, start: int, prefixes: tuple[str, ...], end: int | None = None
) -> tuple[Changes, int]:
    """The latest value of each key that begins so, up to `end` or the topic's end, and that offset."""
    partition, changes = (topic, 0), dict[str, bytes | None]()
    end = kafka.offsets_at(reader, [partition], OFFSET_END)[partition] if end is None else end
    if start == end:
        return changes, end
    # A topic that is shorter than `start` was made anew.
    start = max(start * (start < end), kafka.offsets_at(reader, [partition], OFFSET_BEGINNING)[partition])
    for messages in kafka.read_spans(reader, {partition: (start, end)}):
        for message in messages:
            key = (message.key() or b"").decode(errors="replace")
            if (message.offset() or 0) < end and key.startswith(prefixes):
                changes[key] = message.value()
    reader.unassign()
    return changes, end


def _under(prefix: str, changes: Changes) -> dict[str, bytes | None]:
    return {key.removeprefix(prefix): value for key, value in changes.items() if key.startswith(prefix)}


def _in_order(pieces: Changes, id_: str) -> Iterator[bytes]:
    for number in range(len(pieces)):
        yield pieces.get(f"{_MODEL}{id_}:{number}") or b""
