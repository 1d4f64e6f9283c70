"""The mean and spread of a key's amounts, kept so that an absurd one cannot spoil them.

The largest amount is held apart, and counts only while it is within reach of the others. So it makes no
difference whether the absurd one came first or last.
"""

from typing import Any

import numpy as np

from features.compiled import borrowing, compiled

AMOUNTS = np.dtype([("count", "<u4"), ("largest", "<f4"), ("mean", "<f4"), ("variance", "<f4")])
"""Of sizes, so never negative. `count` includes the largest, and the mean and variance do not."""
ABSURD = 100
"""An amount is absurd above this many times the mean of the others."""
_TAMED = 10
"""A further absurd amount counts as this many times the mean, so that a lasting change is still learnt."""
_ESTABLISHED = 3


@borrowing
def add_amount(amounts: Any, size: float) -> None:
    others = amounts.count
    amounts.count += 1
    smaller, amounts.largest = min(size, amounts.largest), max(size, amounts.largest)
    if others > _ESTABLISHED and _is_absurd(smaller, amounts.mean):
        smaller = _TAMED * max(amounts.mean, 1.0)
    if others:
        amounts.mean, amounts.variance = _including(smaller, amounts.mean, amounts.variance, others)


@borrowing
def summarize_amounts(amounts: Any) -> tuple[int, float, float]:
    """How many amounts count, with their mean and variance. There must be one."""
    if amounts.count > 1 and _is_absurd(amounts.largest, amounts.mean):
        return amounts.count - 1, np.float64(amounts.mean), np.float64(amounts.variance)
    mean, variance = _including(amounts.largest, amounts.mean, amounts.variance, amounts.count)
    return amounts.count + 0, mean, variance


@compiled
def _is_absurd(size: float, mean: float) -> bool:
    # Beside card checks of 0, an ordinary payment is not absurd.
    return size > ABSURD * max(mean, 1.0)


@compiled
def _including(size: float, mean: float, variance: float, count: int) -> tuple[float, float]:
    """Welford's update. `count` includes the new size."""
    step = np.float64(size) - mean
    new_mean = mean + step / count
    return new_mean, max(variance + (step * (size - new_mean) - variance) / count, 0.0)
