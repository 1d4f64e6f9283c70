"""Choosing features, from training rows in time order. Every feature that is dropped gets a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from features.progress import Progress
from features.rows import Doubles, Floats, Integers
from scoring.booster import xgboost
from training.fitting import gains
from training.methods.entropy import binned, greedy_entropy, smoothed_rates
from training.methods.names import Selection

ROWS = 100_000
"""Selection sees at most this many rows."""
TREES = 100
"""In a model that ranks features."""
PARAMETERS = {
    "objective": "binary:logistic",
    "max_depth": 6,
    "eta": 0.12,
    "max_bin": 64,
    "colsample_bytree": 0.3,
}
SHORTLIST = 12
"""How many candidates forward selection tries in each step."""
PATIENCE = 3
"""Forward selection stops after this many steps in a row that add nothing."""
ELIMINATED = 0.25
"""The share of features that each round of recursive elimination removes."""


@dataclass(frozen=True)
class Selected:
    kept: list[str]
    """The best first."""
    dropped: dict[str, str]


@dataclass(frozen=True)
class Sample:
    matrix: Floats
    y: Floats
    weight: Floats

    def take(self, rows: slice | Integers) -> Sample:
        return Sample(self.matrix[rows], self.y[rows], self.weight[rows])

    def fit(self, columns: Sequence[int], trees: int, margins: Floats | None = None) -> xgboost.Booster:
        """On top of `margins`, a few shallow trees that see every column given."""
        parameters = PARAMETERS if margins is None else PARAMETERS | {"max_depth": 4, "eta": 0.3}
        data = xgboost.QuantileDMatrix(
            self.matrix[:, columns], self.y, weight=self.weight, base_margin=margins, max_bin=64
        )
        return xgboost.train(parameters | ({"colsample_bytree": 1} if len(columns) < 20 else {}), data, trees)


def sample(y: Floats, weight: Floats, size: int = ROWS) -> tuple[Integers, Floats]:
    """At most `size` rows in order, with frauds up to half of them, and weights that undo the sampling."""
    if len(y) <= size:
        return np.arange(len(y)), weight
    random, corrected = np.random.default_rng(0), np.zeros_like(weight)
    frauds, others = np.flatnonzero(y == 1), np.flatnonzero(y != 1)
    taken = min(len(frauds), max(size // 2, size - len(others)))
    for rows, count in ((frauds, taken), (others, size - taken)):
        chosen = random.choice(rows, count, replace=False)
        corrected[chosen] = weight[chosen] * (len(rows) / max(count, 1))
    kept = np.flatnonzero(corrected)
    return kept, corrected[kept]


def select(
    method: Selection,
    matrix: Floats,
    names: Sequence[str],
    y: Floats,
    weight: Floats,
    progress: Progress,
    limit: int = 150,
    lasting: bool = False,
) -> Selected:
    """At most `limit` features, or with "none" all that vary. `lasting` first drops those that fade."""
    progress("Selecting features", 0)
    data = Sample(matrix, y, weight)
    if len(y) > ROWS:
        rows, weight = sample(y, weight)
        data = replace(data.take(rows), weight=weight)
    dropped = dict.fromkeys(_constant(data.matrix), "does not vary in the training rows")
    columns = [at for at in range(len(names)) if at not in dropped]
    if lasting:
        dropped |= _fading(data, columns, progress)
        columns = [at for at in columns if at not in dropped]
    if method != "none" and columns:
        choose = {"gain": _by_gain, "entropy": _by_entropy, "forward": _forward, "recursive": _recursive}
        columns, reasons = choose[method](data, columns, limit, progress)
        dropped |= reasons
    # A model needs a feature, even where none tells anything.
    columns = columns or [*dropped][-1:]
    return Selected(
        [names[at] for at in columns], {names[at]: dropped[at] for at in dropped if at not in columns}
    )


Choice = tuple[list[int], dict[int, str]]
"""The columns kept, best first, and the reason for each of the others."""


def _constant(matrix: Floats) -> list[int]:
    """Being missing counts as a value, since trees split on it."""
    low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    constant = np.isnan(low) | ((low == high) & ~np.isnan(matrix.max(axis=0)))
    return [int(at) for at in np.flatnonzero(constant)]


def _fading(data: Sample, columns: list[int], progress: Progress) -> dict[int, str]:
    """Features whose fraud rates, learnt on the first third of the rows, rank the last third backwards."""
    third = len(data.y) // 3
    early, late = data.take(slice(third)), data.take(slice(len(data.y) - third, None))
    if min(len(np.unique(part.y)) for part in (early, late)) < 2:
        return {}
    dropped = {}
    for done, at in enumerate(columns):
        progress("Checking that features last", done / len(columns))
        bins = binned(data.matrix[:, at], 16, early.matrix[:, at])
        rates = smoothed_rates(bins[:third], early.y, early.weight, int(bins.max()) + 1)
        before, after = _auc(rates, bins[:third], early), _auc(rates, bins[-third:], late)
        if before > 0.51 and after < 0.5:
            dropped[at] = (
                f"its signal does not last: alone, AUC {before:.3f} on early rows, {after:.3f} on late"
            )
    return dropped


def _auc(rates: Doubles, bins: Integers, data: Sample) -> float:
    """Of scoring each row by its bin's rate. Adding up the rows of each bin first makes it cheap."""
    weights = np.bincount(bins + len(rates) * (data.y == 1), data.weight, 2 * len(rates))
    return float(roc_auc_score(np.repeat([0, 1], len(rates)), np.tile(rates, 2), sample_weight=weights))


def _ranked(booster: xgboost.Booster, columns: list[int]) -> dict[int, float]:
    """Each column's share of the total gain, the greatest first."""
    shares = gains(booster)
    return {columns[at]: shares[at] for at in np.argsort(-shares, kind="stable")}


def _by_gain(data: Sample, columns: list[int], limit: int, progress: Progress) -> Choice:
    progress("Selecting features by gain", 0)
    shares = _ranked(data.fit(columns, TREES), columns)
    kept = [at for at in shares if shares[at]][:limit]
    return kept, {
        at: f"ranked {rank} by gain ({share:.3%} of it)" if share else "no tree split on it"
        for rank, (at, share) in enumerate(shares.items(), 1)
        if at not in kept
    }


def _recursive(data: Sample, columns: list[int], limit: int, progress: Progress) -> Choice:
    dropped: dict[int, str] = {}
    while True:
        progress("Eliminating features", len(dropped) / max(len(dropped) + len(columns) - limit, 1))
        ranked = list(_ranked(data.fit(columns, TREES), columns))
        count = max(limit, int(len(ranked) * (1 - ELIMINATED)))
        dropped |= dict.fromkeys(ranked[count:], f"eliminated among the weakest by gain of {len(ranked)}")
        columns = ranked[:count]
        if len(columns) <= limit:
            return columns, dropped


def _by_entropy(data: Sample, columns: list[int], limit: int, progress: Progress) -> Choice:
    bins = [binned(data.matrix[:, at], 8).astype(np.uint8) for at in columns]
    kept = [columns[at] for at in greedy_entropy(bins, data.y, data.weight, limit, progress)]
    reason = "does not lower the label's entropy given those kept" if len(kept) < limit else _past(limit)
    return kept, {at: reason for at in columns if at not in kept}


def _forward(data: Sample, columns: list[int], limit: int, progress: Progress) -> Choice:
    """Adds the features that most lower the loss on the latest quarter of the rows, given those chosen.

    A refit for each candidate in each step would take hours. So each step boosts the model so far with every
    remaining column to find a shortlist, then tries each of those alone on top of that model.
    """
    rows, weight = sample(data.y, data.weight, ROWS // 3)
    data = replace(data.take(rows), weight=weight)
    cut = len(rows) * 3 // 4
    past, held = data.take(slice(cut)), data.take(slice(cut, None))

    def margins_of(booster: xgboost.Booster, used: list[int], base: Floats | None = None) -> Floats:
        return np.asarray(
            booster.inplace_predict(data.matrix[:, used], predict_type="margin", base_margin=base)
        )

    def loss(margins: Floats) -> float:
        scores = 1 / (1 + np.exp(-margins[cut:].astype(np.float64)))
        return float(log_loss(held.y, scores, sample_weight=held.weight, labels=[0, 1]))

    rate = np.clip(np.average(past.y, weights=past.weight), 1e-6, 1 - 1e-6)
    margins = np.full(len(rows), np.log(rate / (1 - rate)), np.float32)
    kept: list[int] = []
    dropped: dict[int, str] = {}
    idle = 0
    while columns and len(kept) < limit and idle < PATIENCE:
        progress("Selecting features forwards", len(kept) / limit)
        shortlist = list(_ranked(past.fit(columns, 5, margins[:cut]), columns))[:SHORTLIST]
        trials = {at: loss(margins_of(past.fit([at], 3, margins[:cut]), [at], margins)) for at in shortlist}
        bar = loss(margins) * (1 - 1e-4)
        better = [at for at in sorted(trials, key=trials.__getitem__) if trials[at] < bar]
        dropped |= {at: "did not lower the loss on later rows" for at in shortlist if at not in better}
        added = better[: min(1 + len(kept) // 2, limit - len(kept))]
        kept += added
        columns = [at for at in columns if at not in dropped and at not in added]
        idle = 0 if added else idle + 1
        if added:
            margins = margins_of(past.fit(kept, TREES // 3), kept)
    reason = _past(limit) if len(kept) == limit else "not reached before the loss stopped falling"
    return kept, dropped | dict.fromkeys(columns, reason)


def _past(limit: int) -> str:
    return f"not among the first {limit} chosen"
