"""The drift window: counts of each model's latest transactions, which its workers share."""

from dataclasses import dataclass

import numpy as np

from features.clock import DAY
from scoring.bundle import Manifest
from scoring.drift import WINDOW, Reading, judge
from stream.state.namespace import Namespace

BLOCK = 250
"""Transactions that are counted together. Each count fits a byte."""
_KEEP = 7 * DAY
_STAMP = 8


@dataclass(frozen=True)
class Window:
    model: str
    transactions: int
    seconds_old: int | None
    readings: list[Reading]


def read_window(namespace: Namespace, manifest: Manifest) -> Window:
    blocks = namespace.redis.lrange(namespace.keys.drift(manifest.id), 0, -1)
    if not (blocks and manifest.reference):
        return Window(manifest.id, 0, None, [])
    counts = np.array([np.frombuffer(block, np.uint8, offset=_STAMP) for block in blocks]).sum(0, np.float64)
    age, rows = namespace.now() - int.from_bytes(blocks[-1][:_STAMP]), BLOCK * len(blocks)
    return Window(manifest.id, rows, age, judge(manifest.reference, counts, rows))


def add_blocks(namespace: Namespace, model: str, blocks: list[bytes]) -> None:
    key, stamp = namespace.keys.drift(model), namespace.now().to_bytes(_STAMP)
    with namespace.redis.pipeline() as pipe:
        pipe.rpush(key, *(stamp + block for block in blocks))
        pipe.ltrim(key, -WINDOW // BLOCK, -1).expire(key, _KEEP).execute()
