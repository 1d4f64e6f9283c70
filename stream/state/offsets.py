"""The changes to the checkpoint that no batch makes."""

from collections.abc import Mapping

from stream.clients.kafka import Partition
from stream.state.checkpoint import delivered_field, mark_field, offset_field, origin_field
from stream.state.namespace import Namespace


class Offsets:
    def __init__(self, namespace: Namespace) -> None:
        self._redis, self._key = namespace.redis, namespace.keys.checkpoint

    def begin_at(self, origins: Mapping[Partition, int]) -> None:
        """Only for the partitions that have no offset yet."""
        with self._redis.pipeline() as pipe:
            for partition, offset in origins.items():
                pipe.hsetnx(self._key, offset_field(partition), offset)
                pipe.hsetnx(self._key, origin_field(partition), offset)
            pipe.execute()

    def move(self, partition: Partition, offset: int, origin: int) -> None:
        """Past a gap, or back to where Kafka cut its log."""
        fields = {offset_field(partition): offset, delivered_field(partition): offset}
        with self._redis.pipeline() as pipe:
            pipe.hset(self._key, mapping=fields | {origin_field(partition): origin})
            pipe.hdel(self._key, mark_field(partition)).execute()

    def note_delivered(self, offsets: Mapping[Partition, int]) -> None:
        self._redis.hset(self._key, mapping={delivered_field(p): offset for p, offset in offsets.items()})

    def note_topic_ids(self, ids: Mapping[str, str]) -> None:
        if known := {f"id {name}": id_ for name, id_ in ids.items() if id_}:
            self._redis.hset(self._key, mapping=known)

    def set_count(self, name: str, count: int) -> None:
        self._redis.hset(self._key, name, count)
