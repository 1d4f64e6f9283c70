"""Which transactions have been erased. The control topic keeps hashes of their ids, to keep them out."""

import hashlib
import secrets
from collections.abc import Iterable

import msgspec
import numpy as np

from features.rows import Integers
from features.values import token_of
from stream.clients import kafka
from stream.settings import Settings
from stream.state.control import ERASED, Control, read_control
from stream.state.namespace import Namespace

MOST_ERASED = 50_000
"""The transactions of one erasure. Their hashes must fit a Kafka message."""


class Erasure(msgspec.Struct, frozen=True):
    """It holds nothing of the value."""

    at: float
    author: str
    column: str
    hashes: bytes
    format: int = 1

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.hashes).hexdigest()[:16]

    def among(self, ids: Iterable[str]) -> list[str]:
        hashes = set(np.frombuffer(self.hashes, "<i8").tolist())
        return [id_ for id_ in ids if token_of(id_) in hashes]


class Erased:
    def __init__(self, erasures: Iterable[bytes | None] = ()) -> None:
        self.acts = [msgspec.msgpack.decode(erasure, type=Erasure) for erasure in erasures if erasure]
        self.hashes: Integers = np.unique(np.frombuffer(b"".join(act.hashes for act in self.acts), "<i8"))
        self._lookup = frozenset(self.hashes.tolist())

    def among(self, ids: Iterable[str]) -> frozenset[str]:
        return frozenset(id_ for id_ in ids if token_of(id_) in self._lookup) if self._lookup else frozenset()


def record_erasure(namespace: Namespace, author: str, column: str, hashes: Integers) -> None:
    """Returns once Kafka and Redis have it."""
    erasure = Erasure(namespace.now(), author, column, hashes.astype("<i8").tobytes())
    (control := Control(namespace)).add_erasure(secrets.token_hex(8), msgspec.msgpack.encode(erasure))
    control.catch_up()


class ErasedInRedis:
    """For workers and backfills."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._stamp, self._erased = namespace, "", Erased()

    def at(self, stamp: str) -> Erased:
        """They are read again only when the checkpoint's control offset changes."""
        if stamp != self._stamp:
            self._stamp, stored = self._namespace.copy_of_control(self._namespace.keys.erased)
            self._erased = Erased(stored)
        return self._erased


class ErasedInKafka:
    """For readers of the topics, which must not trust a Redis that may have been emptied."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._reader = settings, kafka.reader(settings)
        self._erasures: dict[str, bytes | None] = {}
        self._offset, self._erased, self._has_topic = 0, Erased(), False

    def latest(self) -> Erased:
        name = self._settings.topic("control")
        # Asking for a missing topic by name could make the broker create it, and not compacted.
        self._has_topic = self._has_topic or name in self._reader.list_topics(timeout=kafka.TIMEOUT).topics
        if self._has_topic:
            new, self._offset = read_control(self._reader, name, self._offset, (ERASED,))
            if new:
                self._erasures |= new
                self._erased = Erased(self._erasures.values())
        return self._erased

    def close(self) -> None:
        self._reader.close()
