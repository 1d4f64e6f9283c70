"""A file's rows as the JSON messages that a producer would send."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import msgspec
import numpy as np
import orjson

from features.compiled import compiled
from features.profile import Profile, Schema
from features.rows import Doubles, Floats, Integers, Mask
from features.values import Code, conceal, public_id, text_of
from ingest.files.cells import Cells
from ingest.files.narrowing import Bytes

Texts = tuple[Integers, Sequence[object]]
"""Each row's place in a list of values. None stands for a missing one."""

_COMMA, _POINT, _ZERO, _MINUS, _OPEN, _CLOSE = b",.0-{}"


@dataclass(frozen=True)
class Outgoing:
    ids: list[str]
    time: Doubles
    is_fraud: Floats
    keys: list[bytes]
    """The partition key's text, concealed if it is secret. A row that lacks it has its id."""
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

    @classmethod
    def concatenate(cls, parts: Sequence["Outgoing"]) -> "Outgoing":
        return Outgoing(
            list(chain.from_iterable(part.ids for part in parts)),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.is_fraud for part in parts]),
            list(chain.from_iterable(part.keys for part in parts)),
            list(chain.from_iterable(part.transactions for part in parts)),
            list(chain.from_iterable(part.identities for part in parts)),
        )


def partition_keys(cells: Cells, profile: Profile, ids: list[str]) -> list[bytes]:
    name = profile.partition_key
    if name not in cells.columns:
        return [id_.encode() for id_ in ids]
    if profile.is_text(name):
        places, keys = cells.distinct(name, cells.text)
        keys = [key and conceal(key) for key in keys] if name in profile.secret else keys
    else:
        places, codes = cells.codes(name)
        keys = [text or text_of(number) for number, text in codes]
    return [(keys[place] or id_).encode() for place, id_ in zip(places.tolist(), ids, strict=True)]


def json_objects(
    cells: Cells, profile: Profile, schema: Schema, ids: list[str], time: Doubles | None = None
) -> list[bytes]:
    """For each row an object with its id, its time if given, and the schema's columns that it has."""
    each = np.arange(cells.count)
    texts: dict[str, Texts] = {profile.id: (each, list(map(public_id, ids)))}
    if time is not None:
        texts[profile.time] = each, list(map(profile.clock.write, time.tolist()))
    names = [*texts, *(name for name in schema.position if name in cells.columns)]
    texts |= {name: cells.distinct(name, cells.text) for name in schema.texts if name in cells.columns}
    numeric = [name for name in names if name not in texts]
    matrix, long = cells.matrix(numeric, profile.code_columns)
    if long:
        texts |= {name: (places, list(map(_written, codes))) for name, (places, codes) in long.items()}
        matrix = matrix[[name not in long for name in numeric]]
    return _objects(names, np.ascontiguousarray(matrix.T), texts)


def _written(code: Code) -> float | str | None:
    number, text = code
    if text:
        return public_id(text)
    return None if math.isnan(number) else int(number) if number.is_integer() else number


def _objects(names: Sequence[str], numbers: Doubles, texts: Mapping[str, Texts]) -> list[bytes]:
    encode = msgspec.json.encode
    present = ~np.isnan(numbers)
    digits = orjson.dumps(numbers[present], option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
    pieces = [b"," + encode(name) + b":" for name in names]
    chosen = np.empty((len(numbers), len(texts)), np.int64)
    for slot, column in enumerate(at for at, name in enumerate(names) if name in texts):
        codes, values = texts[names[column]]
        chosen[:, slot] = codes + len(pieces)
        pieces += [b"" if value is None else pieces[column] + encode(value) for value in values]
    lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
    is_text = np.array([name in texts for name in names])
    room = len(digits) + lengths[chosen].sum() + present.sum(axis=0) @ lengths[: len(names)][~is_text]
    out = np.empty(room + len(numbers), np.uint8)
    pool, starts = np.frombuffer(b"".join(pieces), np.uint8), np.concatenate([[0], lengths.cumsum()])
    ends = _splice(out, is_text, present, np.frombuffer(digits, np.uint8), chosen, pool, starts)
    return [out.data[start:end].tobytes() for start, end in pairwise(ends.tolist())]


@compiled
def _splice(
    out: Bytes, is_text: Mask, present: Mask, digits: Bytes, chosen: Integers, pool: Bytes, starts: Integers
) -> Integers:
    """Writes the objects end to end and returns their bounds. A dict for each row costs four times as much.

    The pool's first pieces are the fields' names, and the others are whole text fields. `digits` holds the
    numbers that are present, row by row, each with a comma after it.
    """
    ends = np.zeros(len(present) + 1, np.int64)
    at = digit = np.uint64(0)
    one = np.uint64(1)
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
            for letter in range(np.uint64(starts[piece]), np.uint64(starts[piece + 1])):
                out[at] = pool[letter]
                at += one
            if not is_text[column]:
                while digits[digit] != _COMMA:
                    out[at] = digits[digit]
                    at += one
                    digit += one
                digit += one
                # Drop ".0", but for a negative zero, whose sign would go with it.
                end = np.int64(at)
                whole = out[end - 2] == _POINT and out[end - 1] == _ZERO
                if whole and not (out[end - 3] == _ZERO and out[end - 4] == _MINUS):
                    at -= one + one
        out[ends[row]] = _OPEN
        out[at] = _CLOSE
        at += one
        ends[row + 1] = at
    return ends
