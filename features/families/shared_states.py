"""States that several workers add to at once, such as a merchant's, and their store in memory."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from features.rows import Doubles, Integers

_REDIS_BYTES_A_KEY = 120
"""What Redis takes for a key's name, its expiry and their tables."""


@dataclass(frozen=True)
class Update:
    """The new states of one group's keys. A store whose copy has changed appends the additions instead."""

    group: str
    keep: float
    """Seconds."""
    keys: Integers
    read: Sequence[bytes]
    states: Doubles
    state_ends: Integers
    additions: Doubles
    addition_ends: Integers
    """Each key's states end at so many words, and its additions at so many rows."""

    def by_key(self) -> dict[int, bytes]:
        whole = self.states.tobytes()
        bounds = pairwise([0, *(8 * self.state_ends).tolist()])
        return {key: whole[start:end] for key, (start, end) in zip(self.keys.tolist(), bounds, strict=True)}


class SharedStates(Protocol):
    def get(self, wanted: Mapping[str, Integers]) -> dict[str, list[bytes]]:
        """By group, the states of these keys. One that has none is empty."""

    def put(self, update: Update) -> None: ...


class StatesInMemory:
    """It forgets a key that has not been written for its group's `keep`, or up to twice that."""

    def __init__(self) -> None:
        self._young, self._old = (defaultdict[str, dict[int, bytes]](dict) for _ in range(2))
        self._turned: dict[str, float] = {}
        self.growth = Counter[str]()
        """By group, about how many bytes Redis would have gained."""

    def get(self, wanted: Mapping[str, Integers]) -> dict[str, list[bytes]]:
        found = {}
        for group, keys in wanted.items():
            young, old = self._young[group], self._old[group]
            found[group] = [young.get(key) or old.get(key, b"") for key in keys.tolist()]
        return found

    def put(self, update: Update) -> None:
        group, now = update.group, update.additions[:, 0].min()
        if now - self._turned.setdefault(group, now) > update.keep:
            self._old[group], self._young[group], self._turned[group] = (
                self._young[group],
                {},
                update.additions[:, 0].max(),
            )
        self._young[group] |= update.by_key()
        self.growth[group] += update.states.nbytes - sum(map(len, update.read))
        self.growth[group] += _REDIS_BYTES_A_KEY * update.read.count(b"")
