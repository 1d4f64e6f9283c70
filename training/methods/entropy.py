"""Greedy selection by the conditional entropy of the label, H(label | features).

Counted on the rows that made the table, that entropy falls to 0 for any wide set of features, since each row
ends alone in its cell. Here each half of the rows is judged by the other half's table, and a cell with few
rows falls back on the estimate that the features before it gave. So noise cannot lower the entropy.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled
from features.progress import Progress
from features.rows import Doubles, Floats, Integers

PRIOR = 4.0
"""A cell's rate starts from the estimate before it, as if this many frauds had been expected there."""
LEAST = 0.001
"""The share of the entropy that a feature must remove."""
CELLS = 64
"""Past this many cells, those of like fraud rate merge, so that there are rows left to judge a feature."""


def binned(column: Floats, count: int, known: Floats | None = None) -> Integers:
    """0 where missing, and else bins from 1: one for each value, or quantiles of the `known` values."""
    known = column if known is None else known
    known = known[~np.isnan(known)]
    edges = np.unique(known)
    if len(edges) > count:
        edges = np.unique(np.quantile(known, np.arange(1, count + 1) / count, method="lower"))
    return np.where(np.isnan(column), 0, np.searchsorted(edges[:-1], column) + 1)


def smoothed_rates(bins: Integers, y: Floats, weight: Floats, count: int) -> Doubles:
    overall = np.average(y, weights=weight)
    rates: Doubles = (np.bincount(bins, weight * y, count) + PRIOR) / (
        np.bincount(bins, weight, count) + PRIOR / overall
    )
    return rates


def greedy_entropy(
    columns: Sequence[NDArray[np.uint8]], y: Floats, weight: Floats, limit: int, progress: Progress
) -> list[int]:
    """The binned columns that lower the entropy, in the order chosen. Rows are in time order."""
    # Stretches of time alternate between the halves, so that one client's burst does not vouch for itself.
    half = np.arange(len(y)) * 10 // len(y) % 2
    outcome = half * 2 + (y == 1)
    cells = np.zeros(len(y), np.int64)
    kept: list[int] = []
    while len(kept) < min(limit, len(columns)):
        progress("Selecting features by entropy", len(kept) / limit)
        entropy, _ = _refine(cells, np.zeros(len(y), np.uint8), outcome, weight)
        trials = [
            np.inf if at in kept else _refine(cells, column, outcome, weight)[0]
            for at, column in enumerate(columns)
        ]
        best = int(np.argmin(trials))
        if trials[best] > entropy * (1 - LEAST):
            break
        kept.append(best)
        rates = _refine(cells, columns[best], outcome, weight)[1][cells, columns[best]]
        distinct, cells = np.unique(rates, return_inverse=True)
        if len(distinct) > CELLS:
            odds = np.log(rates / (1 - rates))
            cells = ((odds - odds.min()) / np.ptp(odds) * (CELLS - 1)).astype(np.int64)
    return kept


def _refine(
    cells: Integers, bins: NDArray[np.uint8], outcome: Integers, weight: Floats
) -> tuple[float, Doubles]:
    """The held-out entropy in nats once the cells are split by these bins, and each new cell's fraud rate."""
    table = _tally(cells, bins, outcome, weight, int(bins.max()) + 1).reshape(CELLS, -1, 2, 2)
    honest, frauds = table[..., 0], table[..., 1]
    rates = _rates(frauds, honest + frauds)[..., ::-1]
    entropy = -(frauds * np.log(rates) + honest * np.log1p(-rates)).sum() / table.sum()
    return float(entropy), _rates(frauds.sum(axis=2), table.sum(axis=(2, 3)))


def _rates(frauds: Doubles, rows: Doubles) -> Doubles:
    """Each bin's rate falls back on its cell's, and that on the overall rate."""
    rates: Doubles = (frauds.sum(axis=(0, 1), keepdims=True) + 1) / (rows.sum(axis=(0, 1), keepdims=True) + 2)
    for hits, count in ((frauds.sum(axis=1, keepdims=True), rows.sum(axis=1, keepdims=True)), (frauds, rows)):
        strength = PRIOR / np.minimum(rates, 1 - rates)
        rates = (hits + strength * rates) / (count + strength)
    return rates


@compiled
def _tally(
    cells: Integers, bins: NDArray[np.uint8], outcome: Integers, weight: Floats, width: int
) -> Doubles:
    table = np.zeros((CELLS, width, 4))
    for row in range(len(cells)):
        table[cells[row], bins[row], outcome[row]] += weight[row]
    return table
