"""Finds a column that gives the label away: one that was filled in after the fraud was found."""

import numpy as np

from features.errors import BadInput
from features.rows import Floats, Integers, Mask
from features.values import LONG
from ingest.files.table import listed
from training.dataset import Dataset

RECALL, FALSE_POSITIVES = 0.9, 0.002
"""No honest column, on its own, finds this many of the later frauds at so small a cost."""
_SAMPLE = 4000
"""Rows of each class."""


def refuse_leaks(data: Dataset, train: Integers, trusted: frozenset[str]) -> None:
    """Learns each column's rule from the earlier half of the rows, and tries it on the later half."""
    classes = [train[data.is_fraud[train] == label] for label in (0, 1)]
    classes = [rows[:: 1 + len(rows) // _SAMPLE] for rows in classes]
    rows = np.concatenate(classes)
    early = np.concatenate([np.arange(len(rows)) < len(rows) / 2 for rows in classes])
    values, fraud, profile = data.take(rows), data.is_fraud[rows] == 1, data.profile
    bins = {
        name: _number_bins(values.numbers[:, at], early, fraud)
        for at, name in enumerate(data.sources.schema.numbers)
    } | {name: _text_bins(values.codes[:, at], early) for at, name in enumerate(data.sources.schema.texts)}
    for name in filter(data.sources.categories.__contains__, profile.coded):
        if (np.abs(values.numbers[:, data.sources.numbers.index(name)]) >= LONG).any():
            bins[name] = _text_bins(values.codes[:, data.sources.categories.index(name)], early)
    suspects = [name for name in bins if profile.is_input(name) and name not in {profile.amount, *trusted}]
    if leaks := [name for name in suspects if _tells(bins[name], early, fraud)]:
        raise BadInput(
            f"{data.name}: the label is given away by {listed(leaks)}. One column alone cannot tell frauds "
            "apart that well, unless it is filled in afterwards. Remove it from the file, or list it under "
            f"ignored in the profile. If it is really known at the time of payment, add --trust {leaks[0]}."
        )


def _number_bins(numbers: Floats, early: Mask, fraud: Mask) -> Integers:
    """Cut at the quantiles of each class, so that a border between the classes is not lost inside a bin."""
    cuts = [np.zeros(0, np.float32)]
    for side in (fraud, ~fraud):
        if len(seen := np.sort(numbers[early & side & ~np.isnan(numbers)])):
            cuts.append(seen[np.linspace(0, len(seen) - 1, 9).astype(np.int64)])
    edges = np.unique(np.concatenate(cuts))
    return np.where(np.isnan(numbers), 0, 1 + np.searchsorted((edges[1:] + edges[:-1]) / 2, numbers))


def _text_bins(codes: Integers, early: Mask) -> Integers:
    """Rare texts share a bin, since a reference number tells by being there at all."""
    _, bins = np.unique(codes, return_inverse=True)
    return np.where((np.bincount(bins, early)[bins] < 2) & (codes != 0), 0, bins + 1)


def _tells(bins: Integers, early: Mask, fraud: Mask) -> bool:
    frauds, others = np.bincount(bins, early & fraud), np.bincount(bins, early & ~fraud)
    flagged = (frauds / frauds.sum() > others / others.sum())[bins]
    return bool(
        flagged[~early & fraud].mean() >= RECALL and flagged[~early & ~fraud].mean() <= FALSE_POSITIVES
    )
