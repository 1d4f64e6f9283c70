"""From log-odds to a decision. The worker, `score`, evaluation and `compare` call `decide`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from features.rows import Doubles, Mask
from scoring.outputs import Listed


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


@dataclass(frozen=True)
class Decisions:
    scores: Doubles
    flagged: Mask
    listed: Mapping[int, Listed]
    """By row, the block or allow entry that decided it."""


def as_scores(probabilities: Doubles) -> Doubles:
    """Nine decimals keep messages short, and hide the last bit by which vector and scalar exp may differ."""
    return probabilities.round(9)


def decide(
    probabilities: Doubles, amount: Doubles, policy: Policy, matches: Iterable[tuple[int, Listed]] = ()
) -> Decisions:
    """A block entry flags its row, and else an allow entry clears it. The policy decides the other rows."""
    scores = as_scores(probabilities)
    flagged, listed = scores >= policy.thresholds(amount), dict[int, Listed]()
    for row, entry in sorted(matches, key=lambda match: match[1].action != "block"):
        flagged[row] = listed.setdefault(row, entry).action == "block"
    return Decisions(scores, flagged, listed)
