"""Fitting the encoders that turn categories into numbers."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from features.catalog import Catalog
from features.encoders import EncoderTable, Feature, Kind, lookup
from features.keys import code_text
from features.progress import Progress
from features.rows import Doubles, Floats, Integers
from ingest.spellings import natural
from training.methods.names import Encoding, Fitted

FEW = 5
"""Up to this many categories, a column is cheap to encode one-hot."""
ONE_HOT = 8
"""One-hot encoding gives a feature to at most this many of a column's categories, the commonest."""
SMOOTHING = 20.0
"""A category's fraud rate starts from the overall rate, as if that had been seen in this many rows."""


def kinds_for(method: Encoding, cardinality: int, ordered: bool, numeric: bool) -> tuple[Kind, ...]:
    """A key has no order for label codes to keep, and a coded column is a feature already, as a number."""
    if method == "paper":
        return ("one-hot",) if cardinality <= FEW else ("label", "frequency")
    if method != "auto":
        return (method,)
    label: tuple[Kind, ...] = ("label",) if ordered and not numeric else ()
    return (*label, "frequency") if cardinality > FEW or not ordered else label


def fit_encoders(
    method: Encoding,
    catalog: Catalog,
    names: Sequence[str],
    codes: Integers,
    vocabulary: Mapping[int, str],
    y: Floats,
    weight: Floats,
    progress: Progress,
) -> Fitted:
    """Encoders for the named categories, from training rows. A label that must not be used is NaN."""
    fitted = Fitted()
    for done, name in enumerate(names):
        progress("Fitting encoders", done / len(names))
        seen, at = np.unique(codes[:, catalog.categories[name]], return_inverse=True)
        present = np.flatnonzero(seen)
        if not len(present):
            fitted.dropped[name] = "always missing in the training rows"
            continue
        counts = np.bincount(at, weight)
        numeric, ordered = name in catalog.profile.coded, catalog.family_of[name].ordered
        # Only long codes have a text. Their numbers are rounded, so they cannot stand in for labels.
        exact_numbers = numeric and not any(code in vocabulary for code in seen.tolist())
        for kind in kinds_for(method, len(present), ordered, exact_numbers):
            tables: dict[str, EncoderTable] = {}
            if kind == "label":
                order = _in_order(seen[present], vocabulary, numeric) if ordered else seen[present]
                tables[f"{name}:label"] = lookup(order, np.arange(len(order)))
            elif kind == "frequency":
                tables[f"{name}:frequency"] = lookup(seen[present], counts[present] / counts.sum(), 0)
            elif kind == "one-hot":
                for code in seen[present[np.argsort(-counts[present], kind="stable")[:ONE_HOT]]].tolist():
                    text = code_text(code, vocabulary) if numeric else vocabulary.get(code, f"{code:016x}")
                    tables[f"{name}:is:{text}"] = lookup(np.array([code]), np.ones(1), 0)
            else:
                frauds, rows = (np.bincount(at, part).astype(np.float64) for part in _labelled(y, weight))
                overall = frauds.sum() / max(rows.sum(), 1)
                tables[f"{name}:target"] = lookup(seen, _lift(frauds, rows, overall), 1)
            fitted.features.extend(Feature(feature, kind, (name,)) for feature in tables)
            fitted.tables.update(tables)
    return fitted


def past_only(
    matrix: Floats,
    features: Sequence[Feature],
    catalog: Catalog,
    codes: Integers,
    y: Floats,
    weight: Floats,
    time: Doubles,
    delay: float,
    rows: Integers | None = None,
) -> None:
    """Overwrites the target-encoded columns with what was known at each row's own time.

    The stored table has seen every training label, so it would show a training row its own. `codes`, `y`,
    `weight` and `time` cover all training rows in time order, and the matrix holds `rows` of them.
    """
    targets = [(at, feature.sources[0]) for at, feature in enumerate(features) if feature.kind == "target"]
    if not targets:
        return
    count = len(time)
    rows = np.arange(count) if rows is None else rows
    reported = np.minimum(
        np.searchsorted(time, time[rows] - delay, "right"), np.searchsorted(time, time[rows])
    )
    parts = _labelled(y, weight)
    all_frauds, all_rows = (_running(part)[reported] for part in parts)
    for column, name in targets:
        category = np.unique(codes[:, catalog.categories[name]], return_inverse=True)[1] * count
        # Sorted by category and then by row, a category's reported rows are one stretch.
        places = np.sort(category + np.arange(count))
        first = np.searchsorted(places, category[rows])
        end = np.searchsorted(places, category[rows] + reported)
        frauds, seen = (_running(part[places % count]) for part in parts)
        overall = all_frauds / np.maximum(all_rows, 1)
        matrix[:, column] = _lift(frauds[end] - frauds[first], seen[end] - seen[first], overall)


def _lift(frauds: Doubles, rows: Doubles, overall: Doubles | float) -> Doubles:
    """The smoothed fraud rate over the overall one, which drifts and would tell the model the date."""
    expected = (rows + SMOOTHING) * overall
    lift: Doubles = np.divide(frauds + SMOOTHING * overall, expected, np.ones(len(rows)), where=expected > 0)
    return lift


def _labelled(y: Floats, weight: Floats) -> tuple[Floats, Floats]:
    return weight * (y == 1), weight * ~np.isnan(y)


def _running(values: Floats) -> Doubles:
    return np.concatenate([[0], np.cumsum(values, dtype=np.float64)])


def _in_order(codes: Integers, vocabulary: Mapping[int, str], numeric: bool) -> Integers:
    """By value or by text, so that neighbours such as two versions of a browser get neighbouring labels."""
    if numeric:
        return np.array(sorted(codes.tolist(), key=lambda code: Decimal(code_text(code, vocabulary))))
    return np.array(sorted(codes.tolist(), key=lambda code: (natural(vocabulary[code]), vocabulary[code])))
