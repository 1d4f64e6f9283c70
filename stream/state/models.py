"""Bundles kept in Redis, so that workers share no disk, and which of them is promoted."""

from functools import lru_cache
from typing import TYPE_CHECKING

from features.errors import BadInput
from scoring.bundle import FILES, Bundle, Manifest, open_files
from stream.state.control import Control
from stream.state.namespace import Namespace
from stream.state.rules import Rules

if TYPE_CHECKING:
    from scoring.scorer import Scorer

KEPT = 20
"""Bundles beyond this many are dropped, oldest push first, unless a worker or a rollback needs them."""
PROMOTIONS = 10
"""The one in force, and those that rollbacks can reach."""


class Models:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._redis, self._keys = namespace, namespace.redis, namespace.keys
        self.scorer = lru_cache(maxsize=3)(lambda id_: _scorer(self.bundle(id_)))
        """The scorer of a stored bundle. Raises BadInput if the bundle is missing or fails its checks."""

    def push(self, bundle: Bundle) -> None:
        id_ = bundle.manifest.id
        with self._redis.pipeline() as pipe:
            pipe.hset(self._keys.model(id_), mapping=dict(bundle.files))
            seconds, microseconds = self._redis.time()
            pipe.zadd(self._keys.models, {id_: seconds + microseconds / 1e6}).execute()
        in_use = {id_, *self.promotions(), *(worker.model for worker in self._namespace.workers())}
        for old in set(list(self.pushed())[:-KEPT]) - in_use:
            self._redis.pipeline().unlink(self._keys.model(old)).zrem(self._keys.models, old).execute()

    def pushed(self) -> dict[str, float]:
        """The stored bundles' ids, oldest first, with the epoch second of each one's latest push."""
        return {id_.decode(): at for id_, at in self._redis.zrange(self._keys.models, 0, -1, withscores=True)}

    def promotions(self) -> list[str]:
        """The promoted ids, of which the last is in force and the one before is the way back."""
        return [id_.decode() for id_ in self._redis.lrange(self._keys.promotions, 0, -1)]

    def serving(self) -> list[str]:
        """The running workers' models, else the promoted one, else the latest pushed."""
        running = sorted({worker.model for worker in self._namespace.workers()})
        return running or [*self.pushed(), *self.promotions()][-1:]

    def served_manifest(self) -> Manifest | None:
        return self.bundle(ids[-1]).manifest if (ids := self.serving()) else None

    def resolve(self, start: str) -> str:
        """The id of the one stored bundle that begins so."""
        found = [id_ for id_ in self.pushed() if start and id_.startswith(start.lower())]
        if len(found) > 1:
            raise BadInput(f"{start} could be {' or '.join(found)}. Give more of the id.")
        if not found:
            raise self._unknown(start)
        return found[0]

    def bundle(self, id_: str) -> Bundle:
        contents = self._redis.hmget(self._keys.model(id_), FILES)
        if not any(contents):
            raise self._unknown(id_)
        return open_files(
            {name: content or b"" for name, content in zip(FILES, contents, strict=True)}, f"Model {id_}"
        )

    def check(self, bundle: Bundle) -> None:
        """Raises BadInput unless the workers of this namespace could serve the bundle."""
        self._namespace.check_fits(bundle.manifest.profile)
        Rules(self._namespace).applied(_scorer(bundle))

    def promote(self, id_: str) -> bool:
        """Returns whether anything changed. Raises BadInput for an unfit bundle."""
        (control := Control(self._namespace)).catch_up()
        self.check(self.bundle(id_))
        if (ids := self.promotions())[-1:] == [id_]:
            return False
        control.set_promotions(ids, [*ids, id_][-PROMOTIONS:])
        return True

    def rollback(self) -> tuple[str, str]:
        """Undoes the latest promotion. Returns the id that was in force, and the one that is now."""
        (control := Control(self._namespace)).catch_up()
        if len(ids := self.promotions()) < 2:
            raise BadInput(
                "No earlier promotion is left to go back to. `fraudline model promote ID` takes any "
                "model that `fraudline model list` shows."
            )
        self.check(self.bundle(ids[-2]))
        control.set_promotions(ids, ids[:-1])
        return ids[-1], ids[-2]

    def _unknown(self, id_: str) -> BadInput:
        name = self._namespace.settings.namespace
        return BadInput(f"There is no model {id_} in namespace {name}. `fraudline model list` shows them.")


def _scorer(bundle: Bundle) -> Scorer:
    from scoring.scorer import Scorer  # Numba and XGBoost are slow to import, and few callers need them.

    try:
        return Scorer(bundle)
    except (ValueError, LookupError) as error:  # XGBoost's error is a ValueError, with a stack in its text.
        made = ", ".join(map(" ".join, bundle.manifest.libraries.items()))
        raise BadInput(
            f"Model {bundle.manifest.id} cannot be loaded here ({str(error).partition(chr(10))[0][:200]}). "
            f"It was made with {made}. Upgrade, or train it again."
        ) from None
