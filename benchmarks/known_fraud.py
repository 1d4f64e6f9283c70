"""What very many confirmed frauds on one key cost in CPU time: `python -m benchmarks.known_fraud`."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from features.clock import DAY
from features.families.frauds import ConfirmedFraud, ConfirmedFrauds, pack_links
from features.labels import Interval
from features.profile import load_profile

PROFILE = load_profile(Path(__file__).parents[1] / "examples" / "handbook.toml")
KEYS = np.array([[7, 0]])
SPAN, ROWS, REPEATS = 150.0 * DAY, 10_000, 3


def standing(made: float) -> Interval:
    return Interval(made + 7 * DAY, math.inf, True)


def not_in_force(made: float) -> Interval:
    """Withdrawn, retracted or not yet reported, all mixed."""
    return (
        Interval(made + 1, made + 2, True),
        Interval(made + SPAN, made + 2 * SPAN, True),
        Interval(made + SPAN, math.inf, True),
        Interval(made, math.inf, False, made, made + 1),
    )[int(made) % 4]


def costs(count: int, order: str, batch: int, interval: Callable[[float], Interval]) -> tuple[float, float]:
    """Seconds to index the frauds, and to read one row."""
    shuffled = np.random.default_rng(0).random(count) * SPAN
    times = {"shuffled": shuffled, "oldest first": np.sort(shuffled), "newest first": -np.sort(-shuffled)}
    (links,) = pack_links(KEYS)
    frauds = [
        ConfirmedFraud(str(at), t, 1.0, links, [interval(t)]) for at, t in enumerate(times[order].tolist())
    ]
    began, known = time.process_time(), ConfirmedFrauds(PROFILE)
    for start in range(0, count, batch):
        known.add(frauds[start : start + batch])
    indexed = time.process_time()
    known.read([""] * ROWS, np.linspace(0, SPAN, ROWS), np.ones(ROWS), KEYS.repeat(ROWS, axis=0))
    return indexed - began, (time.process_time() - indexed) / ROWS


if __name__ == "__main__":
    costs(100, "shuffled", 100, standing)  # Compiles.
    print("| Frauds | Index 100,000 | Index 1,000,000 | Ratio | Read a row |\n|---|---|---|---|---|")
    for name, *case in (
        ("oldest first", "oldest first", 10**6, standing),
        ("newest first", "newest first", 10**6, standing),
        ("shuffled", "shuffled", 10**6, standing),
        ("shuffled, 20 at a time", "shuffled", 20, standing),
        ("shuffled, none in force", "shuffled", 10**6, not_in_force),
    ):
        few, many = (min(costs(count, *case) for _ in range(REPEATS)) for count in (10**5, 10**6))
        print(
            f"| {name} | {few[0]:.2f} s | {many[0]:.2f} s | {many[0] / few[0]:.1f} | {many[1] * 1e6:.1f} µs |"
        )
