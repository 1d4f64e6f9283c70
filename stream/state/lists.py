"""Block and allow lists: entries on a client or link key, which workers apply to what they score next."""

import time
from typing import Literal

import msgspec
import numpy as np

from scoring.outputs import Listed
from scoring.recent import KEYS
from stream.state.control import Control
from stream.state.namespace import Namespace

_MATCHED_BATCHES = 20_000


class Entry(msgspec.Struct, frozen=True):
    id: str
    action: Literal["block", "allow"]
    key: str
    """A name in the profile's `list_keys`."""
    value: int
    text: str
    reason: str
    author: str
    expires: float
    """Epoch seconds on the wall clock."""


class Lists:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._redis, self._key = namespace, namespace.redis, namespace.keys.lists
        self._stamp, self._until = "", 0.0
        self._in_force: dict[int, Listed] = {}

    def entries(self) -> list[Entry]:
        """Those that have not expired."""
        return _unexpired(self._redis.hvals(self._key))

    def stored(self) -> list[Entry]:
        """With those that have expired, and are not yet gone."""
        return [msgspec.json.decode(entry, type=Entry) for entry in self._redis.hvals(self._key)]

    def put(self, *entries: Entry) -> None:
        """Returns once Kafka has them."""
        Control(self._namespace).set_entries({entry.id: msgspec.json.encode(entry) for entry in entries})

    def remove(self, entry: Entry) -> None:
        # Kafka forgets a tombstone after a day, and a backup of Redis may be older than that.
        self.put(msgspec.structs.replace(entry, expires=0))

    def in_force(self, stamp: str) -> dict[int, Listed]:
        """The entries by key value.

        They are read again only when the stamp changes or one expires.
        """
        if stamp != self._stamp or time.time() >= self._until:
            self._stamp, stored = self._namespace.copy_of_control(self._key)
            entries = sorted(_unexpired(stored), key=lambda entry: (entry.action == "block", entry.id))
            self._in_force = {e.value: Listed(e.id, e.action, e.text, e.reason) for e in entries}
            self._until = min((entry.expires for entry in entries), default=np.inf)
        return self._in_force

    def matches(self, key: str, values: list[int]) -> tuple[int, int]:
        """How many transactions in the late-identity window have one of these keys, and out of how many."""
        if (profile := self._namespace.profile()) is None:
            return 0, 0
        with self._redis.pipeline(transaction=False) as pipe:
            for batch in self._redis.lrange(self._namespace.keys.recent, -_MATCHED_BATCHES, -1):
                pipe.hget(batch.split()[0], KEYS)
            stored = b"".join(filter(None, pipe.execute()))
        keys = np.frombuffer(stored, np.int64).reshape(-1, len(profile.keys))
        return int(np.isin(keys[:, list(profile.keys).index(key)], values).sum()), len(keys)


def _unexpired(stored: list[bytes]) -> list[Entry]:
    entries = (msgspec.json.decode(entry, type=Entry) for entry in stored)
    return [entry for entry in entries if entry.expires > time.time()]
