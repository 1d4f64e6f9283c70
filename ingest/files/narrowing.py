"""Cutting unwanted columns out of plain CSV, since Arrow spends as long on those as on the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled
from features.rows import Integers

Bytes = NDArray[np.uint8]

_RETURN, _LINE_FEED = b"\r\n"


def narrow(block: bytes, delimiter: str, width: int, kept: Sequence[int]) -> Bytes | None:
    """The kept fields of each line, or None unless the block is unquoted lines of `width` fields each.

    Every field keeps its delimiter, so the lines end in one more, empty field.
    """
    if b'"' in block or not block.endswith(b"\n"):
        return None
    keep = np.zeros(max(kept) + 1, np.uint8)
    keep[list(kept)] = 1
    data = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(data == _LINE_FEED)
    out = np.empty(len(block) + len(ends) + 1, np.uint8)
    size = _copy_fields(data, ends, np.uint8(ord(delimiter)), width, keep, out)
    return out[:size] if size else None


@compiled
def _copy_fields(
    block: Bytes, ends: Integers, delimiter: np.uint8, width: int, keep: Bytes, out: Bytes
) -> np.int64:
    # Unsigned places spare a test for negative ones, and sums spare branches that no processor could predict.
    at, start = np.uint64(0), 0
    for end in ends:
        line = block[start : end - (end > start and block[end - 1] == _RETURN)]
        start, delimiters, field = end + 1, np.uint32(0), np.uint64(0)
        for place in range(len(line)):
            delimiters = np.uint32(delimiters + (line[place] == delimiter))
        if delimiters != width - 1:
            return np.int64(0)
        for byte in line:
            out[at] = byte
            at += np.uint64(keep[field])
            field += np.uint64(byte == delimiter)
            if field == np.uint64(len(keep)):
                break
        else:
            out[at] = delimiter
            at += np.uint64(1)
        out[at] = _LINE_FEED
        at += np.uint64(1)
    return np.int64(at)
