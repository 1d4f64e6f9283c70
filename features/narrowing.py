"""Cutting unwanted columns out of plain CSV, since Arrow spends as long on those as on the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled

Bytes = NDArray[np.uint8]

_LINE_FEED = ord("\n")


def narrow(block: bytes, delimiter: str, width: int, kept: Sequence[int]) -> Bytes | None:
    """The kept fields of each line, or None unless the block is unquoted lines of `width` fields each.

    The last field must be kept, since it carries the line's end.
    """
    if b'"' in block or not block.endswith(b"\n"):
        return None
    keep = np.zeros(width, np.uint8)
    keep[list(kept)] = 1
    out = np.empty(len(block) + 1, np.uint8)
    size = _copy_fields(np.frombuffer(block, np.uint8), ord(delimiter), keep, out)
    return out[:size] if size else None


@compiled
def _copy_fields(block: Bytes, delimiter: int, keep: Bytes, out: Bytes) -> np.int64:
    # Unsigned places spare a test for negative ones, and sums spare branches that no processor could predict.
    at = field = np.uint64(0)
    last = np.uint64(len(keep) - 1)
    for byte in block:
        out[at] = byte
        at += np.uint64(keep[min(field, last)])
        field += np.uint64(byte == delimiter)
        if byte == _LINE_FEED:
            if field != last:
                return np.int64(0)
            field = np.uint64(0)
    return np.int64(at)
