"""The checkpoint: one hash of offsets and counts, which every write changes with what it describes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from features.families.tracking import Tracking
from features.time_limits import TimeLimits, time_limits
from scoring.bundle import Manifest
from stream.clients.kafka import Partition


class MessageMark(msgspec.Struct, frozen=True, array_like=True):
    """Tells a message from any other that Kafka may later put at its offset."""

    offset: int
    leader_epoch: int
    timestamp: int
    """A broker that was restored from a copy uses an epoch twice, and then only this tells."""


def offset_field(partition: Partition) -> str:
    return f"@{partition[0]}:{partition[1]}"


def origin_field(partition: Partition) -> str:
    return f"@origin {partition[0]}:{partition[1]}"


def delivered_field(partition: Partition) -> str:
    return f"delivered {offset_field(partition)}"


def mark_field(partition: Partition) -> str:
    return f"last {offset_field(partition)}"


def filled_field(cohort: int) -> str:
    return f"filled {cohort}"


@lru_cache(maxsize=4)
def _tracking(stored: str) -> Tracking:
    return msgspec.json.decode(stored or "{}", type=Tracking)


@dataclass(frozen=True)
class Checkpoint:
    """Besides the offsets, it counts what was "scored", "backfilled" and "evicted"."""

    fields: Mapping[bytes, bytes]

    def text(self, name: str) -> str:
        return self.fields.get(name.encode(), b"").decode()

    def count(self, name: str) -> int:
        return int(self.fields.get(name.encode(), 0))

    @property
    def time(self) -> float | None:
        """That of the latest transaction."""
        return float(stored) if (stored := self.text("time")) else None

    @property
    def tracking(self) -> Tracking:
        return _tracking(self.text("signals"))

    def time_limits(self, manifest: Manifest, jump: float) -> TimeLimits:
        """For the next transactions. `jump` is FRAUDLINE_TIME_JUMP."""
        now = time.time()
        limits = time_limits(manifest.profile, manifest.training_span, now, jump)
        return (
            limits if self.time is None else limits.after(self.time, now - float(self.text("time reached")))
        )

    def offset(self, partition: Partition) -> int | None:
        """The first offset whose message has not been applied."""
        return self._optional(offset_field(partition))

    def origin(self, partition: Partition) -> int | None:
        """The offset at which the namespace began, or last skipped a gap."""
        return self._optional(origin_field(partition))

    def delivered(self, partition: Partition) -> int:
        """All outputs of the messages before this offset are on the broker."""
        return self.count(delivered_field(partition))

    def mark(self, partition: Partition) -> MessageMark | None:
        """That of the last message applied."""
        stored = self.text(mark_field(partition))
        return msgspec.json.decode(stored, type=MessageMark) if stored else None

    def reached(self, ends: Mapping[Partition, int]) -> bool:
        return all((self.offset(partition) or 0) >= end for partition, end in ends.items())

    def made_anew(self, topic_ids: Mapping[str, str]) -> list[str]:
        """The topics whose offsets here are those of an earlier topic of the same name."""
        return [name for name, id_ in topic_ids.items() if id_ and self.text(f"id {name}") not in ("", id_)]

    def _optional(self, name: str) -> int | None:
        stored = self.fields.get(name.encode())
        return None if stored is None else int(stored)
