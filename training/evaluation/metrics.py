"""The figures that a fraud team uses, each with a bootstrap interval."""

from dataclasses import dataclass, fields
from typing import Self

import msgspec
import numpy as np

from features.clock import DAY
from features.rows import Doubles, Floats, Integers, Mask

RESAMPLES = 200
TOP_CLIENTS = 100
FEW = 20
"""With fewer clients or days than this behind a figure, resampling them understates its error."""
_Z = 1.96
_CALIBRATION_BINS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class Tested:
    """The test rows, in time order, as the bundle scored them."""

    __test__ = False

    time: Doubles
    amount: Doubles
    client: Integers
    is_fraud: Floats
    weight: Doubles
    scores: Doubles
    flagged: Mask

    def take(self, which: Mask | Integers) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.is_fraud.sum() < len(self.is_fraud))


class Metric(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float
    """The 95% interval."""


class Metrics(msgspec.Struct, frozen=True):
    rows: int
    frauds: int
    auc: Metric
    average_precision: Metric
    recall_at_1_percent: Metric
    calibration_error: Metric
    precision: Metric
    """This and the next five are at the bundle's threshold."""
    recall: Metric
    f1: Metric
    accuracy: Metric
    false_positive_rate: Metric
    money_caught: Metric
    top_client_precision: Metric


def measure(tested: Tested, resamples: int = RESAMPLES) -> Metrics:
    """Needs both classes. Whole clients are resampled, as their transactions are not independent.

    Resamples of few clients, or of clients that all fare alike, hardly differ. There the interval also covers
    Wilson's, with each client as one observation.
    """
    ranking, random = _Ranking(tested), np.random.default_rng(0)
    clients, client = np.unique(tested.client, return_inverse=True)
    daily = daily_top_client_precision(tested)
    values = [*ranking.metrics(tested.weight), daily.mean()]
    samples = []
    for _ in range(resamples):
        drawn = np.bincount(random.integers(len(clients), size=len(clients)), minlength=len(clients))
        samples.append(
            [*ranking.metrics(tested.weight * drawn[client]), random.choice(daily, len(daily)).mean()]
        )
    # A resample that lacks a class has no AUC.
    whole = [sample for sample in samples if not np.isnan(sample[0])] or [values]
    lows, highs = np.percentile(whole, [2.5, 97.5], axis=0).round(6)
    metrics = {}
    behind = _clients_behind(tested, len(daily))
    for (name, count), value, low, high in zip(behind.items(), values, lows, highs, strict=True):
        resampled = min(count, len(daily)) if name == "top_client_precision" else count
        if resampled < FEW or low == high:
            least, most = _wilson(value, count)
            low, high = min(low, least), max(high, most)
        metrics[name] = Metric(*np.round([value, low, high], 6).tolist())
    return Metrics(len(client), int(tested.is_fraud.sum()), **metrics)


def _clients_behind(tested: Tested, days: int) -> dict[str, int]:
    """How many clients each figure rests on, in the order of `Metrics`."""
    everyone = len(np.unique(tested.client))
    defrauded, legitimate, flagged = (
        len(np.unique(tested.client[rows]))
        for rows in (tested.is_fraud == 1, tested.is_fraud == 0, tested.flagged)
    )
    rarer = min(defrauded, legitimate)
    return {
        "auc": rarer,
        "average_precision": rarer,
        "recall_at_1_percent": rarer,
        "calibration_error": everyone,
        "precision": flagged,
        "recall": defrauded,
        "f1": defrauded,
        "accuracy": everyone,
        "false_positive_rate": legitimate,
        "money_caught": defrauded,
        "top_client_precision": min(everyone, days * TOP_CLIENTS),
    }


def _wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% score interval. No mean of `count` values from 0 to 1 varies more than a share does."""
    if not count:
        return 0.0, 1.0
    centre = count * share + _Z**2 / 2
    reach = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4)
    return max((centre - reach) / (count + _Z**2), 0.0), min((centre + reach) / (count + _Z**2), 1.0)


def daily_top_client_precision(tested: Tested, top: int = TOP_CLIENTS) -> Doubles:
    """For each day, the share of frauds among the clients with the highest scores."""
    shares = []
    days = tested.time // DAY
    for rows in np.split(np.arange(len(days)), np.flatnonzero(np.diff(days)) + 1):
        rows = rows[np.argsort(-tested.scores[rows], kind="stable")]
        _, first, client = np.unique(tested.client[rows], return_index=True, return_inverse=True)
        order = np.argsort(first)
        fraud = (np.bincount(client, tested.is_fraud[rows]) > 0)[order]
        weight = np.where(fraud, 1.0, tested.weight[rows[first[order]]])
        checked = np.diff(np.cumsum(weight).clip(max=top), prepend=0)
        shares.append(checked[fraud].sum() / checked.sum())
    return np.array(shares)


class _Ranking:
    """Sorts once for all resamples, where scikit-learn would sort for each figure of each."""

    def __init__(self, tested: Tested) -> None:
        self.fraud = np.flatnonzero(tested.is_fraud == 1)
        self.legitimate = np.flatnonzero(tested.is_fraud == 0)
        self.fraud = self.fraud[np.argsort(-tested.scores[self.fraud])]
        self.legitimate = self.legitimate[np.argsort(-tested.scores[self.legitimate])]
        frauds, others = -tested.scores[self.fraud], -tested.scores[self.legitimate]
        self.frauds_from = np.searchsorted(frauds, frauds, "right")
        self.others_above = np.searchsorted(others, frauds, "left")
        self.others_from = np.searchsorted(others, frauds, "right")
        self.caught = tested.flagged[self.fraud]
        self.false_alerts = np.flatnonzero(tested.flagged[self.legitimate])
        self.money = np.abs(tested.amount[self.fraud])
        self.bins = np.digitize(tested.scores, _CALIBRATION_BINS)
        self.errors = tested.scores - tested.is_fraud

    def metrics(self, weight: Doubles) -> list[float]:
        """In the order of `Metrics`."""
        fraud, other = weight[self.fraud], weight[self.legitimate]
        frauds, others = fraud.sum(), other.sum()
        if not (frauds and others):
            return [np.nan] * 10
        other_sums = np.concatenate([[0], np.cumsum(other)])
        hits, misses = np.cumsum(fraud)[self.frauds_from - 1], other_sums[self.others_from]
        caught, false, money = fraud[self.caught].sum(), other[self.false_alerts].sum(), fraud * self.money
        return [
            1 - (fraud * (misses + other_sums[self.others_above])).sum() / (2 * frauds * others),
            (fraud * hits / np.maximum(hits + misses, 1e-12)).sum() / frauds,
            fraud[misses <= 0.01 * others * (1 + 1e-9)].sum() / frauds,
            np.abs(np.bincount(self.bins, weight * self.errors)).sum() / (frauds + others),
            caught / max(caught + false, 1e-12),
            caught / frauds,
            2 * caught / (caught + false + frauds),
            (caught + others - false) / (frauds + others),
            false / others,
            money[self.caught].sum() / max(money.sum(), 1e-12),
        ]
