"""The stored encoders: each feature is a source's value, a look-up of its category, or a projection."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled
from features.observed import Values
from features.rows import Floats, Integers

Kind = Literal["value", "label", "frequency", "one-hot", "target", "projection"]


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    sources: tuple[str, ...]
    """One source, or several for a projection."""
    most: float | None = None
    """A greater value reads as this."""
    missing: float | None = None
    """With `most`, what a missing value reads as. No constraint binds the way that a tree sends one."""
    direction: int = 0
    """With 1, a greater value never lowers the score, and with -1 it never raises it."""


EncoderTable = NDArray[Any]
"""What training fitted for one feature: a LOOKUP or a PROJECTION. A plain value has none."""

LOOKUP = np.dtype([("code", "<i8"), ("value", "<f4")])
PROJECTION = np.dtype([("centre", "<f8"), ("weight", "<f8")])
_CAP = np.dtype([("column", "i8"), ("most", "f4"), ("missing", "f4")])


def lookup(codes: Integers, values: NDArray[Any], unseen: float = np.nan) -> EncoderTable:
    """Gives each code its value. Any other gives `unseen`, except that code 0 stays missing unless listed."""
    order = np.argsort(codes)
    table = np.zeros(len(codes) + 1, LOOKUP)
    table["code"][:-1], table["value"][:-1], table["value"][-1] = codes[order], values[order], unseen
    return table


def projection(centres: NDArray[Any], weights: NDArray[Any]) -> EncoderTable:
    """The sum of (value - centre) * weight over the values that are there; missing if none is."""
    table = np.zeros(len(centres), PROJECTION)
    table["centre"], table["weight"] = centres, weights
    return table


class Encoder:
    def __init__(
        self,
        number: Mapping[str, int],
        category: Mapping[str, int],
        features: Sequence[Feature],
        tables: Mapping[str, EncoderTable],
    ) -> None:
        """`number` and `category` give each source's column in the values."""
        # Encoded features overwrite their columns, so any number will do for them here.
        self._copied = np.array(
            [number[f.sources[0]] if f.kind == "value" else 0 for f in features], np.int64
        )
        looked_up = [(at, f) for at, f in enumerate(features) if f.kind not in ("value", "projection")]
        self._targets = np.array([at for at, _ in looked_up], np.int64)
        self._categories = np.array([category[f.sources[0]] for _, f in looked_up], np.int64)
        self._bounds = np.cumsum([0, *(len(tables[f.name]) for _, f in looked_up)])
        self._lookups = np.concatenate([np.zeros(0, LOOKUP), *(tables[f.name] for _, f in looked_up)])
        capped = [(at, f.most, f.missing) for at, f in enumerate(features) if f.most is not None]
        self._caps = np.array(
            [(at, most, np.nan if fill is None else fill) for at, most, fill in capped], _CAP
        )
        self._projections = [
            (at, np.array([number[name] for name in f.sources], np.int64), tables[f.name])
            for at, f in enumerate(features)
            if f.kind == "projection"
        ]

    def encode(self, values: Values) -> Floats:
        """Rows by features. A row's result does not depend on its neighbours."""
        matrix = values.numbers.take(self._copied, axis=1)
        _look_up(values.codes, self._categories, self._lookups, self._bounds, self._targets, matrix)
        _cap(self._caps, matrix)
        for target, columns, table in self._projections:
            _project(values.numbers, columns, table, target, matrix)
        return matrix


@compiled
def _look_up(
    codes: Integers,
    categories: Integers,
    lookups: EncoderTable,
    bounds: Integers,
    targets: Integers,
    out: Floats,
) -> None:
    for row in range(len(codes)):
        for feature in range(len(targets)):
            code, unseen = codes[row, categories[feature]], bounds[feature + 1] - 1
            at, size = bounds[feature], unseen - bounds[feature]
            while size > 1:
                half = size // 2
                at += half * (lookups[at + half].code <= code)
                size -= half
            if size and lookups[at].code == code:
                out[row, targets[feature]] = lookups[at].value
            else:
                out[row, targets[feature]] = lookups[unseen].value if code else np.nan


@compiled
def _cap(caps: EncoderTable, out: Floats) -> None:
    for row in range(len(out)):
        for cap in caps:
            value = out[row, cap.column]
            out[row, cap.column] = cap.missing if np.isnan(value) else min(value, cap.most)


@compiled
def _project(numbers: Floats, columns: Integers, table: EncoderTable, target: int, out: Floats) -> None:
    for row in range(len(numbers)):
        total, present = 0.0, False
        for at in range(len(columns)):
            value = numbers[row, columns[at]]
            if not np.isnan(value):
                total += (value - table[at].centre) * table[at].weight
                present = True
        out[row, target] = total if present else np.nan
