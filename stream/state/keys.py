"""Every Redis key of a namespace. docs/operations.md says how long each lives."""

import numpy as np

from features.rows import Integers

_FAMILY_PREFIXES = {"history": "k", "signals": "s"}
"""Any other family goes by its name."""


class RedisKeys:
    def __init__(self, namespace: str) -> None:
        self._prefix = f"{namespace}:"
        self.everything = self.named("*")
        self.checkpoint = self.named("state")
        self.profile = self.named("profile")
        self.turn = self.named("turn")
        """Holds the writer that lost a conflict, and goes next."""
        self.frauds = self.named("frauds")
        self.recent = self.named("recent")
        """The index of the batches in the late-identity window."""
        self.waiting = self.named("waiting")
        """The index of the records whose transaction has not come."""
        self.lists = self.named("lists")
        self.rules = self.named("rules")
        self.erased = self.named("erased")
        self.archive = self.named("archive")
        self.desk = self.named("desk")
        self.columns = self.named("columns")
        """Those of the files that were backfilled, which rules may name."""
        self.models = self.named("models")
        self.promotions = self.named("promotions")
        self.workers = self.named("workers")

    def named(self, name: str) -> str:
        return self._prefix + name

    def records(self, ids: list[str]) -> list[bytes]:
        prefix = self.named("t:")
        return [f"{prefix}{id_}".encode() for id_ in ids]

    def states(self, family: str, keys: Integers) -> list[bytes]:
        prefix = self.named(f"{_FAMILY_PREFIXES.get(family, family)}:").encode()
        names: list[bytes] = np.strings.add(
            prefix, np.frombuffer(keys.tobytes().hex().encode(), "S16")
        ).tolist()
        return names

    def batch(self, number: int) -> str:
        return self.named(f"r:{number:x}")

    def model(self, id_: str) -> str:
        return self.named(f"model:{id_}")

    def drift(self, model: str) -> str:
        return self.named(f"drift:{model}")
