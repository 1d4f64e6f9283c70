"""Bundles kept in Redis, so that workers share no disk."""

from functools import lru_cache
from typing import TYPE_CHECKING

from features.errors import BadInput
from scoring.bundle import FILES, Bundle, open_files
from stream.clients.namespace import Namespace

if TYPE_CHECKING:
    from scoring.scorer import Scorer

KEPT = 20
"""Bundles beyond this many are dropped, oldest push first, unless promoted or in use."""


class Models:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._redis, self._key = namespace, namespace.redis, namespace.key
        self.scorer = lru_cache(maxsize=3)(self._scorer)
        """The scorer of a stored bundle. Raises BadInput if the bundle is missing or fails its checks."""

    def push(self, bundle: Bundle) -> None:
        id_ = bundle.manifest.id
        with self._redis.pipeline() as pipe:
            pipe.hset(self._key(f"model:{id_}"), mapping=dict(bundle.files))
            pipe.zadd(self._key("models"), {id_: self._namespace.now()}).execute()
        in_use = {id_, *self.promotions()[-2:], *(worker.model for worker in self._namespace.workers())}
        for old in set(list(self.pushed())[:-KEPT]) - in_use:
            self._redis.pipeline().unlink(self._key(f"model:{old}")).zrem(self._key("models"), old).execute()

    def pushed(self) -> dict[str, float]:
        """The stored bundles' ids, oldest first, with the epoch second of each one's latest push."""
        return {
            id_.decode(): at for id_, at in self._redis.zrange(self._key("models"), 0, -1, withscores=True)
        }

    def promotions(self) -> list[str]:
        """The promoted ids, of which the last is in force and the one before is the way back."""
        return [id_.decode() for id_ in self._redis.lrange(self._key("promotions"), 0, -1)]

    def bundle(self, id_: str) -> Bundle:
        contents = self._redis.hmget(self._key(f"model:{id_}"), FILES)
        if not any(contents):
            raise BadInput(f"There is no model {id_} in this namespace. `fraudline model list` shows them.")
        return open_files(
            {name: content or b"" for name, content in zip(FILES, contents, strict=True)}, f"Model {id_}"
        )

    def _scorer(self, id_: str) -> "Scorer":
        from scoring.scorer import Scorer  # XGBoost takes seconds to import, and few callers need it.

        return Scorer(self.bundle(id_))
