"""The drift reference: what the training rows look like, and how much healthy parts of them differ."""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from features.keys import code_text
from features.rows import Doubles, Floats, Integers, Mask
from scoring import drift
from scoring.drift import SCORE, Presence, Reference, Spread
from training.candidates import Prepared
from training.dataset import Dataset

TOP = 20
"""So many columns have their distribution watched."""
_SAMPLE = 30_000
_QUANTILES = (0.01, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.99)
_CATEGORIES, _MOST_SEEN = 8, 50_000
_PARTITIONS = 12
_MARGIN = 2.5
"""A limit is at least this many times the worst shift of any part of the training rows."""


def drift_reference(prepared: Prepared, score: Callable[[Floats], Doubles]) -> Reference:
    """`score` gives the probabilities of a matrix's rows. Only the training rows are read."""
    data, train = prepared.data, prepared.split.train
    rows = _thinned(train)
    weights = data.weights(rows, prepared.recipe.legitimate_weight)
    read = data.catalog.columns(prepared.features)
    columns = [column for column in data.columns if column in read and column in data.catalog.schema.position]
    spreads = filter(None, (_spread(data, column, train, rows, weights) for column in _top_columns(prepared)))
    blank = Reference(tuple(Presence(column, 0, 0) for column in columns), tuple(spreads))
    cells = drift.Binner(blank, data.catalog).of(data.take(rows), np.zeros(len(rows)))
    masks = [np.ones(len(rows), np.bool_), *_parts(data, rows)]
    counts = np.array(
        [np.einsum("cr,r", cells[:, mask], weights[mask] / weights[mask].sum()) for mask in masks]
    )
    present = counts[:, : len(columns)].clip(0, 1)
    limits = _limit(drift.presence_psi(present, present[0]))
    by_spread = zip(blank.spreads, *(drift.by_spread(blank, part) for part in counts), strict=True)
    return Reference(
        tuple(map(Presence, columns, present[0].round(5).tolist(), limits.tolist(), strict=False)),
        (_score_spread(prepared, score), *(_fitted(spread, parts) for spread, *parts in by_spread)),
    )


def _thinned(rows: Integers, most: int = _SAMPLE) -> Integers:
    return rows[:: -(-len(rows) // most)]


def _top_columns(prepared: Prepared) -> list[str]:
    profile, schema = prepared.data.profile, prepared.data.catalog.schema
    names = (feature.sources[0] for feature in prepared.features)
    columns = (profile.splits[name].column if name in profile.splits else name for name in names)
    return list(dict.fromkeys([profile.amount, *filter(schema.position.__contains__, columns)]))[:TOP]


def _parts(data: Dataset, rows: Integers) -> Iterator[Mask]:
    """What a healthy window may hold: one stretch of time or, while a worker catches up, one partition."""
    stretches = np.arange(len(rows)) * max(min(int(rows[-1]) // drift.WINDOW, 24), 4) // len(rows)
    keys = data.keys[rows, len(data.profile.history_keys) - 1]
    for group in (stretches, (keys >> 8) % _PARTITIONS, (keys >> 32) % _PARTITIONS):
        yield from (group == value for value in np.unique(group))


def _limit(shifts: Doubles) -> Doubles:
    """The cap keeps a gross fault, such as a change of unit, in sight however the training rows wander."""
    limit: Doubles = np.clip(_MARGIN * shifts.max(axis=0), drift.PSI_LIMIT, 3.0).round(3)
    return limit


def _edges(values: Floats | Doubles, weights: Doubles) -> tuple[float, ...]:
    return tuple(np.unique(np.quantile(values, _QUANTILES, weights=weights, method="inverted_cdf")).tolist())


def _spread(data: Dataset, column: str, train: Integers, rows: Integers, weights: Doubles) -> Spread | None:
    """A column's bins, unless it has no values."""
    if column not in data.catalog.categories:
        values = data.number(column)[rows]
        present = ~np.isnan(values)
        return Spread(column, _edges(values[present], weights[present])) if present.any() else None
    codes = data.values.codes[:, data.catalog.categories[column]]
    if not codes[rows].any():
        return None
    train = train[codes[train] != 0]
    seen, first, at, counts = np.unique(codes[train], True, True, True)
    common = np.argsort(-counts, kind="stable")[:_CATEGORIES]
    names = [code_text(code, data.vocabulary) for code in seen[common].tolist()]
    # As in Good and Turing's estimate: a category that one client alone brought would be new without it.
    clients = data.keys[train, 0]
    shared = np.bincount(at, clients != clients[first][at]) > 0
    return Spread(
        column,
        categories=tuple(names),
        codes=tuple(seen[common].tolist()),
        seen=seen.astype("<i8").tobytes() if len(seen) <= _MOST_SEEN else b"",
        unseen=round(float(counts[~shared].sum() / counts.sum()), 5),
    )


def _fitted(spread: Spread, parts: list[Doubles]) -> Spread:
    """`parts` holds the bins' counts for all rows, then for each healthy part."""
    shares = np.array([spread.judged(counts) / counts.sum() for counts in parts if counts.any()])
    limit = float(_limit(drift.psi_terms(shares, shares[0]).sum(axis=1)))
    return replace(spread, shares=(tuple(shares[0].round(5).tolist()),), limit=limit)


def _score_spread(prepared: Prepared, score: Callable[[Floats], Doubles]) -> Spread:
    """Scores are healthy with labels and without, and with a long history or, as in the first rows, none."""
    data, split = prepared.data, prepared.split
    samples = [
        (score(prepared.matrix(rows, known)), data.weights(rows, prepared.recipe.legitimate_weight))
        for rows in (_thinned(split.validation, 5000), _thinned(split.fit, 5000), split.fit[: drift.WINDOW])
        for known in (None, data.known([], rows))
    ]
    # Few trees give many rows one score, and serving may round it to either side of an edge that lay on it.
    edges = tuple(edge * 1.0001 + 1e-9 for edge in _edges(*samples[0]))
    counts = (
        np.bincount(np.searchsorted(edges, scores), weights, len(edges) + 1) for scores, weights in samples
    )
    return Spread(SCORE, edges, shares=tuple(tuple((own / own.sum()).round(5).tolist()) for own in counts))
