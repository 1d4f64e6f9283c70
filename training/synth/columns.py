"""Turns planned visits into the text of Kaggle's columns, as layout.toml describes them."""

import math
import zlib
from importlib.resources import files
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from features.clock import DAY, HOUR
from training.synth.visits import Visits

Array = NDArray[Any]

# Rows show fraud only through these few noisy signs, so that 400 columns together cannot be sure of it.
SIGNS = 3


class Draw(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    by: Literal["row", "habit", "client", "card", "model"] = "row"
    """What fixes the value. A habit varies around the client's own; `model` is the client's device."""
    risk: float = 0.0
    """How far fraud moves the value up, or toward the last of the listed values."""


class PresenceLayout(Draw, frozen=True):
    share: float = 1.0
    among: str = "always"
    """Another group, its opposite ("!group"), or "age" for the cards used before."""


class ColumnLayout(Draw, frozen=True):
    fact: str | None = None
    """A field of the visit, `card` or `hour`."""
    earlier: float = 0.0
    """The share of clients for whom the fact counts from an earlier day."""
    values: dict[str, float] | None = None
    """Spellings with their weights."""
    codes: tuple[int, int] | None = None
    """Whole numbers in a range, a few of them common."""
    log: tuple[float, float] = (0.0, 1.0)
    """Failing the above, a log-normal number: the mean and spread of its logarithm."""
    decimals: int = 0
    whole: bool = False
    """Kaggle writes 315 as 315.0, except in these columns."""
    present: str = "always"
    otherwise: str | None = None
    follows: str | None = None
    """Columns that follow one name are strongly correlated."""


class Masked(msgspec.Struct):
    prefix: str
    amounts: str
    blocks: dict[str, str]

    def columns(self) -> dict[str, ColumnLayout]:
        found, amounts = {}, set(_numbers(self.amounts))
        for group, spans in self.blocks.items():
            for place, number in enumerate(_numbers(spans)):
                subset, amount = place // 3, number in amounts
                found[number] = ColumnLayout(
                    log=(3.0, 0.9) if amount else (0.1 + 0.2 * (place % 3), 0.7),
                    decimals=amount,
                    risk=(0.85, 0.0, 0.0, 0.4)[subset % 4],
                    present=group,
                    follows=f"{group} {subset}",
                )
        return {f"{self.prefix}{number}": found[number] for number in sorted(found)}


class Layout(msgspec.Struct):
    presence: dict[str, PresenceLayout]
    transaction: dict[str, ColumnLayout]
    masked: Masked
    identity: dict[str, ColumnLayout]


def load_layout() -> Layout:
    layout = msgspec.toml.decode(files("training.synth").joinpath("layout.toml").read_bytes(), type=Layout)
    layout.transaction |= layout.masked.columns()
    return layout


class Draws:
    """Some visits in a row. A client's traits come from a hash, so they are the same in every chunk."""

    def __init__(self, layout: Layout, visits: Visits, rng: np.random.Generator, salt: int) -> None:
        self.layout, self.visits, self.rng = layout, visits, rng
        self.client = visits["client"].astype(np.uint64) + np.uint64(salt)
        self.card = _code(_normal(self.client, "card"), 1000, 18396)
        boldness = visits["label"] * 2.8 * _share(_normal(self.client, "boldness"))
        self.signs = [boldness + self._habit(f"sign {number}") for number in range(SIGNS)]
        self.groups = {"always": np.ones(len(visits), bool), "age": visits["age"] > 0}
        for name, group in layout.presence.items():
            among = self.groups[group.among.lstrip("!")] != group.among.startswith("!")
            self.groups[name] = among & (_share(self._draw(name, group)) >= 1 - group.share)
        self.leaders: dict[str, Array] = {}

    def transactions(self) -> pa.Table:
        return self._table(self.layout.transaction)

    def identities(self) -> pa.Table:
        return self._table(self.layout.identity).filter(self.groups["device"])

    def _table(self, columns: dict[str, ColumnLayout]) -> pa.Table:
        return pa.table({name: self._text(name, column) for name, column in columns.items()})

    def _text(self, name: str, column: ColumnLayout) -> pa.Array:
        missing = ~self.groups[column.present]
        if column.values:
            edges = np.cumsum(list(column.values.values()))
            places = np.searchsorted(edges, _share(self._draw(name, column)) * edges[-1])
            text = pa.array(column.values).take(pa.array(places, mask=missing))
            return text.fill_null(column.otherwise) if column.otherwise else text
        distinct = pa.array(self._number(name, column), mask=missing).dictionary_encode()
        texts = distinct.dictionary.cast(pa.string())
        if not column.whole:
            dotted = pc.match_substring(texts, ".")
            texts = pc.if_else(dotted, texts, pc.binary_join_element_wise(texts, ".0", ""))
        return texts.take(distinct.indices)

    def _number(self, name: str, column: ColumnLayout) -> Array:
        if column.fact == "card":
            return self.card
        if column.fact == "hour":
            return np.asarray(self.visits["time"] % DAY // HOUR / 24).round(6)
        if column.fact:
            values: Array = self.visits[column.fact]
            if column.earlier:
                reach = (1 - _share(_normal(self.client, name)) / column.earlier).clip(0)
                values = values + (300 * reach).astype(np.int32)
            return values
        if column.codes:
            return _code(self._draw(name, column), *column.codes)
        scale: int = 10**column.decimals
        number: Array = np.floor(np.exp(column.log[0] + column.log[1] * self._draw(name, column)) * scale)
        return number / scale

    def _draw(self, name: str, draw: Draw) -> Array:
        """A standard normal number for each row, but for the pull of fraud."""
        if isinstance(draw, ColumnLayout) and draw.follows:
            if draw.follows not in self.leaders:
                self.leaders[draw.follows] = self._draw(draw.follows, Draw(draw.by, draw.risk))
            return 0.98 * self.leaders[draw.follows] + 0.2 * self._noise()
        match draw.by:
            case "card":
                return _normal(self.card.astype(np.uint64), name)
            case "model":
                return _normal(self.client, "model")
            case "client":
                pull: Array = draw.risk * self.visits["compromised"]
                return _normal(self.client, name) + pull
        own = self._habit(name) if draw.by == "habit" else self._noise()
        sign: Array = self.signs[zlib.crc32(name.encode()) % SIGNS]
        return draw.risk * sign + math.sqrt(1 - draw.risk**2) * own

    def _habit(self, name: str) -> Array:
        return 0.6 * _normal(self.client, name) + 0.8 * self._noise()

    def _noise(self) -> Array:
        return self.rng.standard_normal(len(self.visits))


def _normal(keys: Array, name: str) -> Array:
    """A standard normal number fixed by the key and the name: SplitMix64, then Box-Muller."""
    bits = (keys + np.uint64(zlib.crc32(name.encode()) << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    radius = np.sqrt(-2 * np.log(((bits >> 32) + 0.5) / 2**32))
    normal: Array = radius * np.cos((bits & 0xFFFFFFFF) * (2 * math.pi / 2**32))
    return normal


def _share(normal: Array) -> Array:
    """The normal distribution function, to within 0.0002."""
    share: Array = 1 / (1 + np.exp(-normal * (1.5976 + 0.070566 * normal * normal)))
    return share


def _code(normal: Array, low: int, high: int) -> Array:
    # The prime scatters the common codes over the range.
    count = high - low + 1
    code: Array = low + (1 + (_share(normal) ** 3 * count).astype(np.int64)) * 7919 % count
    return code


def _numbers(spans: str) -> list[int]:
    """[1, 2, 3, 7] for "1-3 7"."""
    ends = [span.split("-") for span in spans.split()]
    return [number for end in ends for number in range(int(end[0]), int(end[-1]) + 1)]
