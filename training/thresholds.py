"""Calibration and the alert threshold, from rows that the model has not learnt from."""

import numpy as np
from scipy.optimize import minimize

from features.clock import DAY, HOUR
from features.rows import Doubles, Floats
from scoring.decision import Calibration, Policy
from training.recipe import Recipe


def calibrate(margins: Doubles, is_fraud: Floats, weights: Doubles) -> Calibration:
    """Platt scaling, with his softened targets, so that a few separable rows do not yield certainty."""
    frauds = float(is_fraud.sum())
    others = len(is_fraud) - frauds
    targets = np.where(is_fraud == 1, (frauds + 1) / (frauds + 2), 1 / (others + 2))
    shares, centre = weights / weights[is_fraud == 1].sum(), margins.mean()

    def loss(line: Doubles) -> tuple[float, Doubles]:
        odds = line[0] * (margins - centre) + line[1]
        errors = shares * (np.exp(-np.logaddexp(0, -odds)) - targets)
        value = (shares * (np.logaddexp(0, odds) - targets * odds)).sum()
        return value, np.array([(errors * (margins - centre)).sum(), errors.sum()])

    slope, level = minimize(loss, [1.0, centre], jac=True, bounds=[(0.2, 5.0), (None, None)]).x
    return Calibration(round(float(slope), 6), round(float(level - slope * centre), 6))


def choose_policy(
    recipe: Recipe, scores: Doubles, is_fraud: Floats, weights: Doubles, time: Doubles
) -> Policy:
    wanted = recipe.decline_precision
    decline = None if wanted is None else score_for_precision(scores, is_fraud, weights, wanted)
    if recipe.alerts_per_day is not None:
        days = max(float(np.ptp(time)), HOUR) / DAY
        return Policy(threshold_for(scores, weights, recipe.alerts_per_day * days), None, decline)
    legitimate = is_fraud == 0
    allowed = recipe.false_positive_rate * weights[legitimate].sum()
    return Policy(
        threshold_for(scores[legitimate], weights[legitimate], allowed), recipe.review_cost, decline
    )


def score_for_precision(scores: Doubles, is_fraud: Floats, weights: Doubles, wanted: float) -> float | None:
    """The lowest score of 3 decimals from which on the rows are that precise, with a margin for chance."""
    steps = np.minimum((scores * 1000 + 1e-7).astype(np.int64), 999)
    counts, frauds, weight = (
        np.bincount(steps, own, 1000)[::-1].cumsum()[::-1] for own in (None, weights * is_fraud, weights)
    )
    # The lowest of many tries would be a lucky one, so it must clear the mark by a standard error.
    margin = np.sqrt(wanted * (1 - wanted) / np.maximum(counts, 1))
    # A step that adds only honest rows gains nothing, though the precision may still hold there.
    fit = np.flatnonzero((np.bincount(steps, is_fraud, 1000) > 0) & (frauds >= (wanted + margin) * weight))
    return int(fit[0]) / 1000 if len(fit) else None


def threshold_for(scores: Doubles, weights: Doubles, allowed: float) -> float:
    """The lowest threshold at which the flagged rows weigh no more than `allowed`."""
    order = np.argsort(-scores)
    spared = np.searchsorted(np.cumsum(weights[order]), allowed * (1 + 1e-9), side="right")
    # Scores have nine decimals, so this lies between two of them.
    return float(scores[order[spared]]) + 5e-10 if spared < len(scores) else 0.0
