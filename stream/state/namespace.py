"""What a namespace keeps in Redis, and the reads that any process may make of it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from more_itertools import chunked

from features.catalog import fingerprint
from features.errors import BadInput
from features.profile import Profile
from scoring.records import Record, decode_record
from stream.clients.redis import check_server, connect
from stream.settings import Settings, load_settings
from stream.state.checkpoint import Checkpoint
from stream.state.keys import RedisKeys

FORMAT = 3
OLDER_FORMATS = ("2", "2 to 3")
"""See `stream.state.migration`. Only workers and backfills read what differs in them."""
HEARTBEAT_SECONDS = 10
"""A worker that has been silent for this long is taken for gone."""


class WorkerInfo(msgspec.Struct, frozen=True):
    name: str
    model: str
    url: str
    partitions: int
    seen: int
    """Epoch seconds on Redis's clock."""
    format: int = 2
    """That of the state which it writes."""
    rule_set: str = ""


class Namespace:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.keys = settings, RedisKeys(settings.namespace)
        self.redis = connect(settings.redis)

    def checkpoint(self) -> Checkpoint:
        """Raises BadInput if the state has a format that this version does not know."""
        return self.checked(self.redis.hgetall(self.keys.checkpoint))

    def checked(self, fields: Mapping[bytes, bytes]) -> Checkpoint:
        checkpoint = Checkpoint(fields)
        if checkpoint.text("format") not in ("", *OLDER_FORMATS, str(FORMAT)):
            raise BadInput(
                f"Namespace {self.settings.namespace} holds state of format version "
                f"{checkpoint.text('format')}, "
                f"and this fraudline reads version {FORMAT}. Upgrade fraudline, or use another namespace."
            )
        return checkpoint

    def check_fits(self, profile: Profile) -> None:
        """Raises BadInput if the stored history was built with other keys."""
        if self.checkpoint().text("fingerprint") not in ("", fingerprint(profile)):
            raise BadInput(
                f"The history in namespace {self.settings.namespace} was built with other keys, "
                "another horizon or "
                "another secret key than this bundle's. Backfill a new namespace, or clear this one with "
                "`fraudline reset`."
            )

    def claim(self, profile: Profile) -> None:
        """Makes an empty namespace this profile's. Raises BadInput if the state or the server is unfit."""
        check_server(self.redis)
        self.check_fits(profile)
        with self.redis.pipeline() as pipe:
            pipe.hsetnx(self.keys.checkpoint, "format", FORMAT)
            pipe.hsetnx(self.keys.checkpoint, "fingerprint", fingerprint(profile)).execute()
        self.check_fits(profile)
        self.redis.set(self.keys.profile, msgspec.json.encode(profile))

    def profile(self) -> Profile | None:
        stored = self.redis.get(self.keys.profile)
        return msgspec.json.decode(stored, type=Profile) if stored else None

    def copy_of_control(self, key: str) -> tuple[str, list[bytes]]:
        """The values of a hash that copies the control topic, after the offset that they reflect."""
        offset, values = self.redis.pipeline().hget(self.keys.checkpoint, "control").hvals(key).execute()
        return (offset or b"").decode(), values

    def note_desk(self, database: Path) -> None:
        self.redis.set(self.keys.desk, os.fsencode(database.absolute()))

    def desk(self) -> Path | None:
        """Where the latest desk kept its database, perhaps on another host."""
        return Path(os.fsdecode(path)) if (path := self.redis.get(self.keys.desk)) else None

    def note_archive(self, address: str) -> None:
        self.redis.set(self.keys.archive, os.fsencode(address))

    def archive(self) -> str | None:
        """Where it was last written, perhaps on another host."""
        return os.fsdecode(address) if (address := self.redis.get(self.keys.archive)) else None

    def note_columns(self, columns: Iterable[str]) -> None:
        self.redis.sadd(self.keys.columns, *columns)

    def columns(self) -> set[str]:
        return {name.decode() for name in self.redis.smembers(self.keys.columns)}

    def records(self, ids: list[str]) -> list[Record | None]:
        """The record of each transaction that has been scored."""
        found = (stored and decode_record(stored) for stored in self.redis.mget(self.keys.records(ids)))
        return [record if record and record.model else None for record in found]

    def clear(self) -> int:
        """Deletes every key, and returns how many there were."""
        keys = self.redis.scan_iter(self.keys.everything, count=10_000)
        return sum(self.redis.unlink(*some) for some in chunked(keys, 10_000))

    def now(self) -> int:
        return int(self.redis.time()[0])

    def workers(self) -> list[WorkerInfo]:
        every = [msgspec.json.decode(info, type=WorkerInfo) for info in self.redis.hvals(self.keys.workers)]
        now = self.now()
        return [worker for worker in every if now - worker.seen <= HEARTBEAT_SECONDS]

    def announce(self, worker: WorkerInfo) -> None:
        """A heartbeat. It also forgets the workers that are gone."""
        self.redis.hset(self.keys.workers, worker.name, msgspec.json.encode(worker))
        self.redis.expire(self.keys.workers, 3600)
        listed = {name.decode() for name in self.redis.hkeys(self.keys.workers)}
        for name in listed - {alive.name for alive in self.workers()}:
            self.withdraw(name)

    def withdraw(self, worker: str) -> None:
        self.redis.hdel(self.keys.workers, worker)


def open_namespace(**flags: object) -> Namespace:
    """That of the environment's settings, under the flags that were given."""
    return Namespace(load_settings(**flags))
