"""Evening out the classes of the training rows. Calibrate afterwards, on rows that were left as they are."""

from collections.abc import Sequence

import numpy as np
from imblearn.over_sampling import RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from features.encoders import Feature
from features.progress import Progress
from features.rows import Floats, Integers, Mask
from training.methods.names import Imbalance

NEIGHBOURS = 5
DIMENSIONS = 16
"""Nearness is measured in this many principal components."""
STRETCH = 30_000
"""Neighbours are sought within stretches of time of this many rows, since the search is quadratic."""


def rebalance(
    method: Imbalance,
    matrix: Floats,
    y: Floats,
    weight: Floats,
    features: Sequence[Feature],
    progress: Progress,
    origins: Integers | None = None,
) -> tuple[Floats, Floats, Floats]:
    """The matrix, labels and weights to fit on. Every method but "none" and "tomek" evens the classes.

    Rows are in time order. Adjacent rows with equal `origins` are copies of one transaction, which must not
    count as each other's neighbours.
    """
    if method == "none":
        return matrix, y, weight
    first = np.ones(len(y), np.bool_) if origins is None else np.diff(origins, prepend=-1) != 0
    if min(y[first].sum(), (1 - y[first]).sum()) < 2:
        return matrix, y, weight
    progress("Balancing the classes", 0)
    rows = np.arange(len(y))
    if method in ("oversample", "undersample"):
        sampler = (RandomOverSampler if method == "oversample" else RandomUnderSampler)(random_state=0)
        rows = np.sort(sampler.fit_resample(rows[:, None], y)[0][:, 0])
        matrix = matrix[rows]
    if "smote" in method:
        matrix, rows, first = _smote(matrix, y, first, features, progress)
    if "tomek" in method:
        clear = _clear_of_links(matrix, y[rows], first, progress, both=method == "smote-tomek")
        matrix, rows = matrix[clear], rows[clear]
    y, weight = y[rows], weight[rows]
    if method != "tomek":
        # Row weights may stand for rows that the file left out, so even counts are not yet even classes.
        weight = np.where(y == 1, weight * (weight[y == 0].sum() / weight[y == 1].sum()), weight)
    return matrix, y, weight


def _places(matrix: Floats) -> Floats:
    """Where rows lie, for finding neighbours. Logarithms tame long tails, and a gap counts as the mean."""
    tamed = np.sign(matrix) * np.log1p(np.abs(matrix))
    gaps = np.isnan(tamed)
    tamed[gaps] = 0
    tamed -= tamed.sum(axis=0) / np.maximum((~gaps).sum(axis=0, dtype=np.float32), 1)
    tamed[gaps] = 0
    tamed /= np.maximum(tamed.std(axis=0), 1e-6)
    if min(tamed.shape) > DIMENSIONS:
        tamed = PCA(DIMENSIONS, svd_solver="covariance_eigh").fit_transform(tamed)
    return np.asarray(tamed, np.float32)


def _stretches(count: int) -> list[Integers]:
    return np.array_split(np.arange(count), -(-count // STRETCH))


def _smote(
    matrix: Floats, y: Floats, first: Mask, features: Sequence[Feature], progress: Progress
) -> tuple[Floats, Integers, Mask]:
    """The matrix with new rows of the rarer class, the row that each came from, and which are no copies.

    imbalanced-learn's SMOTE refuses missing values, and does not tell which pair made a row. Here a new row
    lies between its row and a neighbour, but keeps its row's categories and gaps, since a mean of codes is
    no category.
    """
    random = np.random.default_rng(0)
    every = np.flatnonzero(y == (y.mean() < 0.5))
    rare = every[first[every]]
    near = []
    for part in _stretches(len(rare)):
        progress("Finding neighbours", part[0] / len(rare))
        finder = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(part) - 1))
        near.append(rare[part][finder.fit(_places(matrix[rare[part]])).kneighbors(return_distance=False)])
    neighbours = np.concatenate(near)
    rows = np.concatenate([np.arange(len(y)), random.choice(every, len(y) - 2 * len(every))])
    order = np.argsort(np.cumsum(first)[rows], kind="stable")
    rows, made_up = rows[order], order >= len(y)
    grown = matrix[rows]
    quantities = np.array([feature.kind in ("value", "projection") for feature in features])
    # A column that is also encoded holds categories written as numbers.
    coded = {feature.sources[0] for feature in features if feature.kind not in ("value", "projection")}
    quantities &= [feature.sources[0] not in coded for feature in features]
    new = np.flatnonzero(made_up)
    for start in range(0, len(new), STRETCH):
        progress("Making up frauds", start / len(new))
        at = new[start : start + STRETCH]
        own = np.searchsorted(rare, rows[at], "right") - 1
        others = neighbours[own, random.integers(0, neighbours.shape[1], len(at))]
        step = np.nan_to_num(matrix[others] - grown[at], posinf=0, neginf=0)
        grown[at] += step * quantities * random.random((len(at), 1), np.float32)
    return grown, rows, first[rows] | made_up


def _clear_of_links(matrix: Floats, y: Floats, first: Mask, progress: Progress, both: bool) -> Mask:
    """The rows left once each Tomek link has lost its legitimate transaction, or both."""
    distinct = np.flatnonzero(first)
    clear = np.ones(len(distinct), np.bool_)
    for part in _stretches(len(distinct)):
        progress("Finding Tomek links", part[0] / len(distinct))
        if np.ptp(labels := y[distinct[part]].astype(np.int64)):
            links = TomekLinks(sampling_strategy="all" if both else [0])
            links.fit_resample(_places(matrix[distinct[part]]), labels)
            clear[np.delete(part, links.sample_indices_)] = False
    return clear.take(np.cumsum(first) - 1)
