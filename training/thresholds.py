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
    if recipe.alerts_per_day is not None:
        days = max(float(np.ptp(time)), HOUR) / DAY
        return Policy(threshold_for(scores, weights, recipe.alerts_per_day * days))
    legitimate = is_fraud == 0
    allowed = recipe.false_positive_rate * weights[legitimate].sum()
    return Policy(threshold_for(scores[legitimate], weights[legitimate], allowed), recipe.review_cost)


def threshold_for(scores: Doubles, weights: Doubles, allowed: float) -> float:
    """The lowest threshold at which the flagged rows weigh no more than `allowed`."""
    order = np.argsort(-scores)
    spared = np.searchsorted(np.cumsum(weights[order]), allowed * (1 + 1e-9), side="right")
    # Scores have nine decimals, so this lies between two of them.
    return float(scores[order[spared]]) + 5e-10 if spared < len(scores) else 0.0
