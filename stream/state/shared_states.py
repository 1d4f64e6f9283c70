"""The signals' states in Redis, for one run of a step. Its updates are written by commit.lua."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from features.families.shared_states import Update
from features.families.signals import Signals
from features.rows import Integers
from stream.clients.redis import exchange
from stream.state.namespace import Namespace

_MERGE = np.dtype([("version", "S8"), ("read", "<u4"), ("added", "<u4")])
"""What the script needs of each key if another writer has come between."""


class StatesInRedis:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._updates: list[Update] = []

    def get(self, wanted: Mapping[str, Integers]) -> dict[str, list[bytes]]:
        """They need not be of one instant with the records, since the write merges."""
        stored = iter(exchange(self._namespace.redis, [("MGET", *self._names(list(wanted.values())))]))
        found = {
            group: [state or b"" for state in islice(stored, len(keys))] for group, keys in wanted.items()
        }
        for update in self._updates:
            if update.group in wanted:
                newer, keys = update.by_key().get, wanted[update.group].tolist()
                found[update.group] = list(map(newer, keys, found[update.group], strict=False))
        return found

    def put(self, update: Update) -> None:
        self._updates.append(update)

    def _names(self, keys: list[Integers]) -> list[bytes]:
        return self._namespace.keys.states(Signals.name, np.concatenate(keys)) if keys else []

    def to_write(self) -> tuple[list[bytes], list[dict[str, Any]], list[bytes]]:
        """The script's keys, its plan for them, and for each update its states, merges and additions."""
        plan, arguments = [], list[bytes]()
        for update in self._updates:
            plan.append({"keep": str(int(update.keep)), "ends": (8 * update.state_ends).tolist()})
            merge = np.empty(len(update.keys), _MERGE)
            merge["version"], merge["read"] = update.read, list(map(len, update.read))
            merge["added"] = update.addition_ends * update.additions.strides[0]
            arguments += update.states.tobytes(), merge.tobytes(), update.additions.tobytes()
        return self._names([update.keys for update in self._updates]), plan, arguments
