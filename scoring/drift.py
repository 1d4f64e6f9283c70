"""Drift: how live traffic differs from a bundle's training rows.

Every column that the model reads is watched for going missing. The score, the amount and the columns behind
the top features are also sorted into bins. History, known fraud and the hour are left out: they move with
time and with the label feed even when nothing is wrong.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np

from features.catalog import Catalog
from features.observed import Values
from features.rows import Doubles, Integers, Mask
from features.values import format_number

SCORE = "(score)"
WINDOW, FEWEST = 4000, 1000
"""Transactions: the most that are judged together, and the fewest."""
PSI_LIMIT = 0.25
"""The population stability index above which a shift is commonly called large."""
_FEWEST_VALUES = 100
_SURE = 20
"""A column that should have come this many times, and has not, is gone."""

Check = Literal["missing", "unseen", "distribution"]


class Presence(msgspec.Struct, frozen=True, array_like=True):
    column: str
    share: float
    limit: float


class Spread(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a column's values fall into bins: between `edges`, or by category."""

    column: str
    edges: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    """The commonest, with a bin each. One more bin holds the others, and the last the unseen."""
    codes: tuple[int, ...] = ()
    seen: bytes = b""
    """The sorted codes of every category in training, or none if they are too many to keep."""
    unseen: float = 0.0
    shares: tuple[tuple[float, ...], ...] = ()
    """Each way in which healthy traffic can fill the bins. Live traffic is held against the nearest."""
    limit: float = PSI_LIMIT

    @property
    def bins(self) -> int:
        return len(self.codes) + 2 if self.codes else len(self.edges) + 1

    def judged(self, counts: Doubles) -> Doubles:
        """Unseen categories have a check of their own, and here count among the others."""
        return np.append(counts[:-2], counts[-2:].sum()) if self.codes else counts

    def describe_bin(self, at: int) -> str:
        if self.codes:
            return (*self.categories, "a rare category")[at]
        edges = [f"{edge:.3g}" if abs(edge) < 1 else format_number(edge) for edge in self.edges]
        if at == len(edges):
            return f"above {edges[-1]}"
        return f"above {edges[at - 1]}, up to {edges[at]}" if at else f"at most {edges[0]}"


class Reference(msgspec.Struct, frozen=True):
    presence: tuple[Presence, ...]
    spreads: tuple[Spread, ...]


class Reading(msgspec.Struct, frozen=True):
    column: str
    check: Check
    live: float
    """The share that is missing or unseen, or the distribution's population stability index."""
    training: float
    drifted: bool
    text: str


class Binner:
    """Marks each row's cells: one for each column that it has, then one bin of each spread."""

    def __init__(self, reference: Reference, catalog: Catalog) -> None:
        self._spreads = reference.spreads
        self._number = {name: at for at, name in enumerate(catalog.schema.numbers)}
        self._category = {name: at for at, name in enumerate(catalog.categories)}
        place = self._number | {name: len(self._number) + at for at, name in enumerate(catalog.schema.texts)}
        self._texts = len(catalog.schema.texts)
        self._watched = np.array([place[presence.column] for presence in reference.presence], np.int64)

    def of(self, values: Values, scores: Doubles) -> Mask:
        """Cells by rows."""
        numbers = values.numbers[:, : len(self._number)]
        present = np.hstack([numbers == numbers, values.codes[:, : self._texts] != 0])
        parts = [present.T[self._watched]]
        for spread in self._spreads:
            if spread.codes:
                parts.append(_by_category(spread, values.codes[:, self._category[spread.column]].copy()))
            else:
                column = scores if spread.column == SCORE else numbers[:, self._number[spread.column]].copy()
                above = np.greater(column, np.array([-np.inf, *spread.edges, np.inf], column.dtype)[:, None])
                parts.append(above[:-1] ^ above[1:])
        return np.concatenate(parts)


def _by_category(spread: Spread, codes: Integers) -> Mask:
    cells = np.zeros((spread.bins, len(codes)), np.bool_)
    np.equal(codes, np.array(spread.codes)[:, None], out=cells[:-2])
    cells[-2] = (codes != 0) & ~cells[:-2].any(axis=0)
    if spread.seen:
        seen, rare = np.frombuffer(spread.seen, "<i8"), np.flatnonzero(cells[-2])
        new = rare[seen.take(np.searchsorted(seen, codes[rare]), mode="clip") != codes[rare]]
        cells[-2, new], cells[-1, new] = False, True
    return cells


def by_spread(reference: Reference, counts: Doubles) -> list[Doubles]:
    """Each spread's own part of the counts of all cells."""
    return np.split(counts, np.cumsum([len(reference.presence), *(s.bins for s in reference.spreads)]))[1:-1]


def psi_terms(live: Doubles, training: Doubles) -> Doubles:
    """What each bin adds to the population stability index. The floor keeps an empty bin finite."""
    live, training = live + 0.002, training + 0.002
    terms: Doubles = (live - training) * np.log(live / training)
    return terms


def presence_psi(live: Doubles, training: Doubles) -> Doubles:
    return psi_terms(live, training) + psi_terms(1 - live, 1 - training)


def judge(reference: Reference, counts: Doubles, rows: int) -> list[Reading]:
    """The readings of `rows` transactions that filled the cells so. None if they are too few to judge."""
    if rows < FEWEST:
        return []
    spreads = zip(reference.spreads, by_spread(reference, counts), strict=True)
    readings = [reading for spread, own in spreads for reading in _spread_readings(spread, own)]
    return readings + list(_missing_readings(reference, counts[: len(reference.presence)] / rows, rows))


def _missing_readings(reference: Reference, present: Doubles, rows: int) -> Iterator[Reading]:
    shifts = presence_psi(present, np.array([presence.share for presence in reference.presence]))
    for (column, share, limit), live, shift in zip(
        map(msgspec.structs.astuple, reference.presence), present.tolist(), shifts.tolist(), strict=True
    ):
        gone = share * rows >= _SURE and live <= share / _SURE
        text = f"missing on {1 - live:.1%} of transactions, against {1 - share:.1%} in training"
        yield Reading(column, "missing", 1 - live, 1 - share, gone or shift > limit, text)


def _spread_readings(spread: Spread, counts: Doubles) -> Iterator[Reading]:
    if (values := float(counts.sum())) < _FEWEST_VALUES:
        return
    live, baselines = spread.judged(counts) / values, np.array(spread.shares)
    terms = psi_terms(live, baselines)
    nearest = terms.sum(axis=1).argmin()
    shift, at = float(terms[nearest].sum()), int((live - baselines[nearest]).argmax())
    usual = baselines[nearest, at]
    text = f"{live[at]:.0%} of values are {spread.describe_bin(at)}, against {usual:.0%} in training"
    # By chance alone the index is about the bins over the values, and more since a client's rows are alike.
    yield Reading(
        spread.column, "distribution", shift, 0.0, shift > spread.limit + 6 * len(live) / values, text
    )
    if spread.seen:
        unseen = float(counts[-1]) / values
        text = f"{unseen:.1%} of values never came in training, where {spread.unseen:.1%} are expected"
        limit = min(2 * spread.unseen + 0.1, (3 + spread.unseen) / 4)
        yield Reading(spread.column, "unseen", unseen, spread.unseen, unseen > limit, text)
