"""From the model's log-odds to a probability, and from that to an alert."""

import msgspec
import numpy as np

from features.rows import Doubles, Mask


class Calibration(msgspec.Struct, frozen=True):
    """Platt scaling. The slope is positive, so scores keep their order."""

    slope: float = 1.0
    intercept: float = 0.0

    def probability(self, margins: Doubles) -> Doubles:
        odds_against: Doubles = np.exp(-np.clip(self.slope * margins + self.intercept, -30, 30))
        return 1 / (1 + odds_against)


class Policy(msgspec.Struct, frozen=True):
    threshold: float
    """Flag a probability of at least this, unless `review_cost` is set."""
    review_cost: float | None = None
    """Flag when probability times amount is at least this."""

    def thresholds(self, amount: Doubles) -> Doubles:
        if self.review_cost is None:
            return np.full(len(amount), self.threshold)
        return self.review_cost / np.maximum(amount, 1e-9)

    def flags(self, scores: Doubles, amount: Doubles) -> Mask:
        return scores >= self.thresholds(amount)
