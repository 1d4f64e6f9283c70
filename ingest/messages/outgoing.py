"""A file's rows as the JSON messages that a producer would send."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np
from numpy.typing import NDArray

from features.profile import Profile, Schema
from features.rows import Doubles, Floats, Integers
from features.values import Code, conceal, public_id, text_of
from ingest.files.cells import Cells

Objects = NDArray[np.object_]


@dataclass(frozen=True)
class Outgoing:
    """Each field holds one value for each row."""

    ids: Objects
    time: Doubles
    is_fraud: Floats
    keys: Objects
    """The partition key's text, concealed if it is secret. A row that lacks it has its id."""
    transactions: Objects
    identities: Objects
    """None where there is none."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, at: Integers) -> Outgoing:
        return Outgoing(*(column[at] for column in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: Sequence[Outgoing]) -> Outgoing:
        return Outgoing(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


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
    written: dict[str, list[object]] = {profile.id: list(map(public_id, ids))}
    if time is not None:
        written[profile.time] = list(map(profile.clock.write, time.tolist()))
    numeric = [name for name in schema.numbers if name in cells.columns]
    texts = [
        name for name in map(schema.field, schema.texts) if name in cells.columns and name not in numeric
    ]
    matrix, long = cells.matrix(numeric, schema.exact)
    for name in texts:
        places, values = cells.distinct(name, cells.text)
        written[name] = [values[place] for place in places.tolist()]
    for name, (places, codes) in long.items():
        written[name] = [_written(codes[place]) for place in places.tolist()]
        matrix[numeric.index(name)] = np.nan
    present = ~np.isnan(matrix.T)
    numbers = zip(
        np.array(numeric, object)[present.nonzero()[1]].tolist(), _plain(matrix.T[present]), strict=True
    )
    objects = []
    for count, *row in zip(present.sum(axis=1).tolist(), *written.values(), strict=True):
        fields = {name: value for name, value in zip(written, row, strict=True) if value is not None}
        fields.update(islice(numbers, count))
        objects.append(msgspec.json.encode(fields))
    return objects


def _plain(numbers: Doubles) -> list[object]:
    """Whole numbers lose their ".0", but for a negative zero, whose sign would go with it."""
    whole = numbers.astype(np.int64)
    plain, rest = whole.astype(object), (whole != numbers) | (np.signbit(numbers) & (numbers == 0))
    plain[rest] = numbers[rest]
    values: list[object] = plain.tolist()
    return values


def _written(code: Code) -> float | str | None:
    number, text = code
    if text:
        return public_id(text)
    return None if math.isnan(number) else int(number) if number.is_integer() else number
