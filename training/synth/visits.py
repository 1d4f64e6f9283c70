"""The plot of the made-up data: which client pays when, and which payments are fraud."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY, HOUR

FIRST_ID = 50_000_001  # Kaggle's ids end below 5 million.
FRAUD_SHARE = 0.035

Visits = NDArray[np.void]
_FIELDS = [
    *((name, np.int32) for name in ("id", "time", "client", "age", "gap", "visit")),
    *((name, np.int8) for name in ("label", "compromised")),
]


def plan_visits(rows: int, rng: np.random.Generator) -> Visits:
    """One small record for each row, in time order.

    `age` is the days since the client's card was first used, `gap` the days since its latest visit, and
    `visit` the number of its earlier visits.
    """
    days = min(max(rows // 3000, 90), 182)
    episodes = _split(round(rows * FRAUD_SHARE), rng, shape=2, mean=5)
    # Some compromised clients pay honestly once before their episode begins.
    honest_before = rng.random(len(episodes)) < 0.3
    compromised = episodes + honest_before
    counts = np.concatenate([compromised, _split(rows - int(compromised.sum()), rng, shape=0.6, mean=2.75)])
    client = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    first = np.cumsum(counts) - counts

    visits = np.zeros(rows, _FIELDS)
    visits["client"] = client
    visits["visit"] = np.arange(rows) - first[client]
    visits["label"] = visits["compromised"] = client < len(episodes)
    visits["label"][first[: len(episodes)][honest_before]] = 0

    # A client stays for about four weeks however often it pays, so an episode outlasts a label's delay.
    gap = np.rint(rng.exponential(32 / (counts[client] + 1)) * (rng.random(rows) > 0.15)).astype(np.int32)
    gap[first] = 0
    elapsed = np.cumsum(gap)
    elapsed -= elapsed[first][client]
    old_share = np.where(np.arange(len(counts)) < len(episodes), 0.3, 0.5)
    tenure = (rng.random(len(counts)) < old_share) * rng.integers(1, 500, len(counts))
    visits["gap"], visits["age"] = gap, tenure[client] + elapsed

    # Steps of the golden ratio spread arrivals evenly, so every week of a small file has its frauds.
    arrival = ((rng.random() + np.arange(len(counts)) * 0.6180339887498949) % 1 * days).astype(np.int32)
    # Visits past the end wrap to the start, as clients who came earlier: the first day is like any other.
    day = 1 + (arrival[client] + elapsed) % days
    visits["time"] = day * DAY + rng.normal(20 * HOUR, 5 * HOUR, rows).astype(np.int32) % DAY

    visits = visits[np.argsort(visits["time"], kind="stable")]
    visits["id"] = FIRST_ID + np.arange(rows)
    return visits


def _split(total: int, rng: np.random.Generator, shape: float, mean: float) -> NDArray[Any]:
    """Positive counts that add up to `total`. A lower `shape` gives a longer tail."""
    ends = np.cumsum(1 + rng.negative_binomial(shape, shape / (shape + mean - 1), total))
    return np.diff(np.unique(np.minimum(ends, total)), prepend=0)
