"""A file's rows as the JSON messages that a producer would send."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import msgspec
import numpy as np
import orjson
from numba import njit
from numpy.typing import NDArray

from features.cells import Cells
from features.rows import Doubles, Floats, Integers, Mask

Bytes = NDArray[np.uint8]
Texts = tuple[Integers, Sequence[object]]
"""Each row's place in a list of values. None stands for a missing one."""

_COMMA, _POINT, _ZERO, _MINUS, _OPEN, _CLOSE = b",.0-{}"


@dataclass(frozen=True)
class Outgoing:
    ids: list[str]
    time: Doubles
    is_fraud: Floats
    keys: list[bytes | None]
    """The partition key's text, concealed if it is secret."""
    transactions: list[bytes]
    identities: list[bytes | None]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, at: Integers) -> "Outgoing":
        rows = at.tolist()
        return Outgoing(
            [self.ids[row] for row in rows],
            self.time[at],
            self.is_fraud[at],
            [self.keys[row] for row in rows],
            [self.transactions[row] for row in rows],
            [self.identities[row] for row in rows],
        )

    @staticmethod
    def concatenate(parts: Sequence["Outgoing"]) -> "Outgoing":
        return Outgoing(
            list(chain.from_iterable(part.ids for part in parts)),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.is_fraud for part in parts]),
            list(chain.from_iterable(part.keys for part in parts)),
            list(chain.from_iterable(part.transactions for part in parts)),
            list(chain.from_iterable(part.identities for part in parts)),
        )


def json_objects(cells: Cells, names: Sequence[str], texts: Mapping[str, Texts]) -> list[bytes]:
    """An object for each row, with these fields in this order. Those not in `texts` are numbers."""
    encode = msgspec.json.encode
    numbers = np.ascontiguousarray(cells.matrix([name for name in names if name not in texts]).T)
    present = ~np.isnan(numbers)
    digits = orjson.dumps(numbers[present], option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
    pieces = [b"," + encode(name) + b":" for name in names]
    chosen = np.empty((cells.count, len(texts)), np.int64)
    for slot, column in enumerate(at for at, name in enumerate(names) if name in texts):
        codes, values = texts[names[column]]
        chosen[:, slot] = codes + len(pieces)
        pieces += [b"" if value is None else pieces[column] + encode(value) for value in values]
    lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
    is_text = np.array([name in texts for name in names])
    room = len(digits) + lengths[chosen].sum() + present.sum(axis=0) @ lengths[: len(names)][~is_text]
    out = np.empty(room + cells.count, np.uint8)
    pool, starts = np.frombuffer(b"".join(pieces), np.uint8), np.concatenate([[0], lengths.cumsum()])
    ends = _splice(out, is_text, present, np.frombuffer(digits, np.uint8), chosen, pool, starts)
    return [out.data[start:end].tobytes() for start, end in pairwise(ends.tolist())]


@njit(cache=True, nogil=True)
def _splice(
    out: Bytes, is_text: Mask, present: Mask, digits: Bytes, chosen: Integers, pool: Bytes, starts: Integers
) -> Integers:
    """Writes the objects end to end and returns their bounds. A dict for each row costs four times as much.

    The pool's first pieces are the fields' names, and the others are whole text fields. `digits` holds the
    numbers that are present, row by row, each with a comma after it.
    """
    ends = np.zeros(len(present) + 1, np.int64)
    at = digit = 0
    for row in range(len(present)):
        number = text = 0
        for column in range(len(is_text)):
            if is_text[column]:
                piece = chosen[row, text]
                text += 1
            else:
                piece = column
                number += 1
                if not present[row, number - 1]:
                    continue
            for letter in range(starts[piece], starts[piece + 1]):
                out[at] = pool[letter]
                at += 1
            if not is_text[column]:
                while digits[digit] != _COMMA:
                    out[at] = digits[digit]
                    at += 1
                    digit += 1
                digit += 1
                whole = out[at - 2] == _POINT and out[at - 1] == _ZERO
                if whole and not (out[at - 3] == _ZERO and out[at - 4] == _MINUS):
                    at -= 2
        out[ends[row]] = _OPEN
        out[at] = _CLOSE
        at += 1
        ends[row + 1] = at
    return ends
