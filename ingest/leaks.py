"""Finds a column that gives the label away: one that was filled in after the fraud was found."""

import numpy as np

from features.rows import Doubles, Floats, Integers

RECALL, FALSE_POSITIVES = 0.9, 0.002
"""No honest column, on its own, finds this many of the later frauds at so small a cost."""
_SAMPLE = 4000
"""Rows of each class."""


class LeakTest:
    """Learns a column's rule from the earlier half of each class, and tries it on the later half."""

    def __init__(self, is_fraud: Floats | Doubles) -> None:
        """Each class needs a few rows. Those with no label are passed over."""
        classes = [np.flatnonzero(is_fraud == label) for label in (0, 1)]
        classes = [rows[:: 1 + len(rows) // _SAMPLE] for rows in classes]
        self._rows = np.concatenate(classes)
        self._early = np.concatenate([np.arange(len(rows)) < len(rows) / 2 for rows in classes])
        self._fraud = is_fraud[self._rows] == 1

    def by_size(self, numbers: Floats | Doubles) -> bool:
        """It cuts at each class's quantiles, so that a border between them is not lost in a bin."""
        numbers, cuts = numbers[self._rows], [np.zeros(0, numbers.dtype)]
        for side in (self._fraud, ~self._fraud):
            if len(seen := np.sort(numbers[self._early & side & ~np.isnan(numbers)])):
                cuts.append(seen[np.linspace(0, len(seen) - 1, 9).astype(np.int64)])
        edges: Doubles = np.unique(np.concatenate(cuts))
        return self._tells(
            np.where(np.isnan(numbers), 0, 1 + np.searchsorted((edges[1:] + edges[:-1]) / 2, numbers))
        )

    def by_category(self, codes: Integers) -> bool:
        """Code 0 is a missing value. Rare ones share a bin, since a reference number tells by being there."""
        _, bins = np.unique(codes := codes[self._rows], return_inverse=True)
        return self._tells(np.where((np.bincount(bins, self._early)[bins] < 2) & (codes != 0), 0, bins + 1))

    def _tells(self, bins: Integers) -> bool:
        early, fraud = self._early, self._fraud
        frauds, others = np.bincount(bins, early & fraud), np.bincount(bins, early & ~fraud)
        flagged = (frauds / frauds.sum() > others / others.sum())[bins]
        return bool(
            flagged[~early & fraud].mean() >= RECALL and flagged[~early & ~fraud].mean() <= FALSE_POSITIVES
        )
