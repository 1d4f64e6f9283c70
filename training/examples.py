"""What the model learns from: training rows as they would look under label feeds of every quality.

A model that has seen only a perfect feed reads silence as innocence. One that has seen only a slow feed has
had few rows from which to learn what a known fraud means.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from features.catalog import Catalog
from features.clock import DAY
from features.encoders import Feature
from features.families.frauds import ConfirmedFraud
from features.families.known_fraud import FEED, KnownFraud
from features.rows import Floats, Integers
from training.dataset import Dataset
from training.methods.selection import sample
from training.recipe import Recipe

SHARES = {"own": 0.4, "faster": 0.2, "slower": 0.1, "thin": 0.05, "stopped": 0.05, "none": 0.2}
FRAUD_COPIES, COPIES = 5, 3
"""Under how many feeds, at most, a fraud and a legitimate row are shown. Copies share their row's weight."""
FADING = 50.0 * DAY
"""A row's weight falls by a factor of e over this time, or over half of a longer period."""
LAPSED = 0.08
"""The share of examples that lack some signals."""
MOST_ROWS = 200_000
"""Past this, more legitimate rows cost much time and teach little."""


@dataclass(frozen=True)
class Examples:
    rows: Integers
    """In time order. A row may stand here several times, each under another feed."""
    known: Floats | None
    weights: Floats


def examples_of(data: Dataset, rows: Integers, recipe: Recipe, most: int = MOST_ROWS) -> Examples:
    """Of more than `most` rows it takes a sample, frauds first, weighted to stand for them all."""
    taken, weights = sample(data.is_fraud[rows], np.ones(len(rows), np.float32), most)
    silent, rows = np.isnan(data.number(FEED)[rows]).all(), rows[taken]
    time = data.time[rows]
    recency = np.exp((time - time[-1]) / max(FADING, (time[-1] - time[0]) / 2))
    weights = (weights * recency / recency.mean()).astype(np.float32)
    if silent or recipe.leaves_out(KnownFraud):
        return Examples(rows, None, weights)
    fraud = data.is_fraud[rows] == 1
    copies = np.where(fraud, min(most // 4 // fraud.sum(), FRAUD_COPIES), min(most // 2 // len(rows), COPIES))
    copies = np.maximum(copies, 1)
    owner = np.repeat(np.arange(len(rows)), copies)
    # A row's copies are spread evenly over the feeds, from a random start.
    places = (np.random.default_rng(0).random(len(rows))[owner] + np.arange(len(owner)) / copies[owner]) % 1
    feed = np.searchsorted(np.cumsum(list(SHARES.values()))[:-1], places)
    known = np.empty((len(owner), len(data.catalog.family_of[FEED].numbers)), np.float32)
    # Later frauds could change no row here, and must not move the random draws.
    frauds = [fraud for fraud in data.frauds(recipe.feed) if fraud.time <= data.time[rows[-1]]]
    feeds = _feeds(frauds)
    for at, name in enumerate(SHARES):
        # Runs that are cut short for some clients would hide from the model how runs end.
        known[feed == at] = data.known(feeds[name], rows[owner[feed == at]], trust_runs=True)
    return Examples(rows[owner], known, (weights / copies)[owner].astype(np.float32))


def with_lapses(matrix: Floats, features: Sequence[Feature], catalog: Catalog) -> Floats:
    """Blanks, in place, some of the features that may lapse in a few rows, as a new signal is at first."""
    behind = (catalog.families_behind(feature.sources[0]) for feature in features)
    if len(lapsing := np.flatnonzero([any(family.may_lapse for family in own) for own in behind])):
        random = np.random.default_rng(0)
        rows = np.flatnonzero(random.random(len(matrix)) < LAPSED)
        # From a few of them in one row, to all in another.
        blank = random.random((len(rows), len(lapsing))) < random.uniform(0, 1.5, (len(rows), 1))
        matrix[np.ix_(rows, lapsing)] = np.where(blank, np.nan, matrix[np.ix_(rows, lapsing)])
    return matrix


def _feeds(frauds: list[ConfirmedFraud]) -> dict[str, list[ConfirmedFraud]]:
    return {
        "own": frauds,
        "faster": [_delayed(fraud, 0.25, 0) for fraud in frauds],
        "slower": [_delayed(fraud, 1, 21 * DAY) for fraud in frauds],
        "thin": frauds[::4],
        "stopped": frauds[: len(frauds) // 4],
        "none": [],
    }


def _delayed(fraud: ConfirmedFraud, factor: float, more: float) -> ConfirmedFraud:
    def moved(moment: float) -> float:
        return max(fraud.time + (moment - fraud.time) * factor + more, np.nextafter(fraud.time, np.inf))

    return replace(
        fraud, intervals=[replace(s, start=moved(s.start), end=moved(s.end)) for s in fraud.intervals]
    )
