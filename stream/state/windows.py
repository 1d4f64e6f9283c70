"""The two windows that bound what Redis keeps for events that come apart from their transaction."""

import secrets
from pathlib import Path

from features.clock import duration
from stream.state.namespace import Namespace

_DROPPED_AT_ONCE = 1000


class Windows:
    def __init__(self, namespace: Namespace) -> None:
        self._settings, self._redis, self._keys = namespace.settings, namespace.redis, namespace.keys
        self._late, self._early = duration(self._settings.late_window), duration(self._settings.early_window)
        self._trim, self._drop_waiting = (
            self._redis.register_script(Path(__file__).with_name(name).read_text())
            for name in ("trim.lua", "drop_waiting.lua")
        )

    def close_late(self, second: int, scored: int) -> None:
        """Drops the recent inputs that had left the late-identity window by that second and count."""
        while self._trim([self._keys.recent], [scored - self._settings.late_count, second - self._late]):
            pass

    def close_early(self, second: int) -> int:
        """Drops the oldest of the identities and labels whose transaction has not come. Returns how many."""
        index = self._keys.waiting
        expired = self._redis.zcount(index, "-inf", second - self._early)
        due, dropped = max(expired, self._redis.zcard(index) - self._settings.early_count), 0
        for start in range(0, due, _DROPPED_AT_ONCE):
            count = min(due - start, _DROPPED_AT_ONCE)
            if not (keys := self._redis.zrangebyscore(index, "-inf", f"({second}", 0, count)):
                break
            dropped += self._drop_waiting([self._keys.checkpoint, index, *keys], [secrets.token_hex(8)])
        return dropped
