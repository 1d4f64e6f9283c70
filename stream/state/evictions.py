"""Notices that Redis has evicted keys, which drops history and the guard against counting twice."""

import re

from stream.state.namespace import Namespace

_COUNT = re.compile(rb"^evicted_keys:(\d+)", re.MULTILINE)


class Evictions:
    """Redis counts them from its start. The count is also kept in the state, for when no worker runs."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._server: str | None = None
        self._count = 0

    def unchanged(self, info: bytes) -> bool:
        """`info` is Redis's answer to INFO stats."""
        return not (found := _COUNT.search(info)) or int(found[1]) == self._count

    def note(self) -> None:
        """Adds to the state's "evicted" any that have happened since the last look."""
        redis, checkpoint = self._namespace.redis, self._namespace.checkpoint()
        info = redis.info()
        server, count = str(info.get("run_id", "unnamed")), int(info.get("evicted_keys", 0))
        looks = (self._server, self._count), (checkpoint.text("server"), checkpoint.count("evictions"))
        evicted = max((count - then for looked_at, then in looks if looked_at == server), default=0)
        with redis.pipeline() as pipe:
            pipe.hincrby(self._namespace.keys.checkpoint, "evicted", max(evicted, 0))
            pipe.hset(
                self._namespace.keys.checkpoint, mapping={"server": server, "evictions": count}
            ).execute()
        self._server, self._count = server, count
