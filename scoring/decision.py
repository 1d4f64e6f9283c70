"""From log-odds to a decision. The worker, `score`, evaluation and `compare` call `decide`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from features.rows import Doubles, Integers, Mask
from scoring.outputs import ACTIONS, Listed

APPROVE, REVIEW, DECLINE = range(len(ACTIONS))
SHADOW = -1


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
    suggested_decline: float | None = None
    """The score that `train --decline-precision` found. It takes a rule to decline."""

    def thresholds(self, amount: Doubles) -> Doubles:
        if self.review_cost is None:
            return np.full(len(amount), self.threshold)
        return self.review_cost / np.maximum(amount, 1e-9)


@dataclass(frozen=True)
class Matches:
    matched: Mask
    """Rows by rules, in the order of their file."""
    actions: Integers
    """Each rule's, or SHADOW."""


@dataclass(frozen=True)
class Decisions:
    scores: Doubles
    """NaN where there is no model."""
    actions: Integers
    listed: Mapping[int, Listed]
    """By row, the block or allow entry that decided it."""
    matches: Matches | None = None

    @property
    def flagged(self) -> Mask:
        flagged: Mask = self.actions != APPROVE
        return flagged


def as_scores(probabilities: Doubles) -> Doubles:
    """Nine decimals keep messages short, and hide the last bit by which vector and scalar exp may differ."""
    return probabilities.round(9)


def decide(
    probabilities: Doubles,
    amount: Doubles,
    policy: Policy,
    entries: Iterable[tuple[int, Listed]] = (),
    match_rules: Callable[[Doubles], Matches] | None = None,
) -> Decisions:
    """A block entry declines, and else an allow entry approves. Else the first rule that matches decides.

    Else a score past the threshold is for review. `match_rules` is given the scores.
    """
    scores, listed = as_scores(probabilities), dict[int, Listed]()
    actions = np.where(scores >= policy.thresholds(amount), REVIEW, APPROVE)
    if matches := match_rules(scores) if match_rules else None:
        deciding = matches.matched & (matches.actions != SHADOW)
        ruled = np.flatnonzero(deciding.any(axis=1))
        actions[ruled] = matches.actions[deciding[ruled].argmax(axis=1)]
    for row, entry in sorted(entries, key=lambda pair: pair[1].action != "block"):
        actions[row] = DECLINE if listed.setdefault(row, entry).action == "block" else APPROVE
    return Decisions(scores, actions, listed, matches)
