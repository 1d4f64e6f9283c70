"""What a namespace keeps in Redis, and the reads that any process may make of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import msgspec

from features.errors import BadInput
from features.profile import Profile
from scoring.records import Record, decode_record
from stream.clients.kafka import Partition
from stream.clients.redis import check_server, connect
from stream.settings import Settings

FORMAT = 3
OLDER_FORMATS = ("2", "2 to 3")
"""See `stream.state.migration`. Only workers and backfills read what differs in them."""
HEARTBEAT_SECONDS = 10
"""A worker that has been silent for this long is taken for gone."""


@dataclass(frozen=True)
class Summary:
    """The `state` hash, which every write changes together with what it describes."""

    fields: Mapping[bytes, bytes]

    def text(self, name: str) -> str:
        return self.fields.get(name.encode(), b"").decode()

    def count(self, name: str) -> int:
        return int(self.fields.get(name.encode(), 0))

    def offset(self, partition: Partition) -> int | None:
        """The first offset whose message has not been applied."""
        stored = self.fields.get(offset_field(partition).encode())
        return None if stored is None else int(stored)

    def delivered(self, partition: Partition) -> int:
        """All outputs of the messages before this offset are on the broker."""
        return self.count(delivered_field(partition))

    def reached(self, ends: Mapping[Partition, int]) -> bool:
        return all((self.offset(partition) or 0) >= end for partition, end in ends.items())


@cache
def offset_field(partition: Partition) -> str:
    return f"@{partition[0]}:{partition[1]}"


def delivered_field(partition: Partition) -> str:
    return f"delivered {offset_field(partition)}"


def mark_field(partition: Partition) -> str:
    """Holds the `MessageMark` of the last message that was applied."""
    return f"last {offset_field(partition)}"


class WorkerInfo(msgspec.Struct, frozen=True):
    name: str
    model: str
    url: str
    partitions: int
    seen: int
    """Epoch seconds on Redis's clock."""
    format: int = 2
    """That of the state which it writes."""


class Namespace:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.key = settings, settings.key
        self.redis = connect(settings.redis)

    def summary(self) -> Summary:
        """Raises BadInput if the state has a format that this version does not know."""
        return self.checked(self.redis.hgetall(self.key("state")))

    def checked(self, fields: Mapping[bytes, bytes]) -> Summary:
        summary = Summary(fields)
        if summary.text("format") not in ("", *OLDER_FORMATS, str(FORMAT)):
            raise BadInput(
                f"Namespace {self.settings.namespace} holds state of format version "
                f"{summary.text('format')}, "
                f"and this fraudline reads version {FORMAT}. Upgrade fraudline, or use another namespace."
            )
        return summary

    def check_fits(self, profile: Profile) -> None:
        """Raises BadInput if the stored history was built with other keys."""
        if self.summary().text("fingerprint") not in ("", profile.fingerprint):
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
            pipe.hsetnx(self.key("state"), "format", FORMAT)
            pipe.hsetnx(self.key("state"), "fingerprint", profile.fingerprint).execute()
        self.check_fits(profile)
        self.redis.set(self.key("profile"), msgspec.json.encode(profile))

    def profile(self) -> Profile | None:
        stored = self.redis.get(self.key("profile"))
        return msgspec.json.decode(stored, type=Profile) if stored else None

    def record(self, id_: str) -> Record | None:
        """The record of a transaction that has been scored."""
        stored = self.redis.get(self.key(f"t:{id_}"))
        return record if stored and (record := decode_record(stored)).model else None

    def now(self) -> int:
        return int(self.redis.time()[0])

    def workers(self) -> list[WorkerInfo]:
        every = [msgspec.json.decode(info, type=WorkerInfo) for info in self.redis.hvals(self.key("workers"))]
        now = self.now()
        return [worker for worker in every if now - worker.seen <= HEARTBEAT_SECONDS]
