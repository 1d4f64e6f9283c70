"""Features that a deployment's age cannot move: nothing is told apart past what the training rows showed."""

import numpy as np

from features.clock import DAY
from features.encoders import Feature
from features.families import fraud_ages
from training.dataset import Dataset
from training.recipe import Recipe
from training.splits import Split

LIFELONG = ("mean_amount", "amount_spread")
"""Each burst of fraud leaves its mark on these for good, so that ever more clients would look defrauded."""
_FEW_TRANSACTIONS = 5
"""Enough to tell a new client from a known one. The full count only grows."""
_SHORTEST_MEMORY = 14.0 * DAY
"""Past the label delay."""
_LASTING_RATE, _LASTING_LIFT = 0.1, 3
"""Old frauds still mark a key if this share of its rows are frauds, and so many times the usual share."""
_DOUBT = 20
"""That share is measured as if so many more legitimate rows had been seen."""


def history_features(data: Dataset, split: Split) -> dict[str, Feature]:
    """The sources of history that only grow, each with a cap that the later training rows had reached."""
    caps = {"transactions": _FEW_TRANSACTIONS, "since_first": _span(data, split) / 2}
    named = {f"history:{key}:{name}": cap for key in data.profile.history_keys for name, cap in caps.items()}
    return {name: Feature(name, "value", (name,), most=float(np.float32(cap))) for name, cap in named.items()}


def known_fraud_features(data: Dataset, split: Split, recipe: Recipe) -> dict[str, Feature]:
    """The sources of known fraud that a model may have. `features/families/fraud_ages.py` tells why just these.

    A fraud older than the fitting rows go back reads as none, except on a key where fraud was seen to last.
    """
    profile, delay = data.profile, recipe.label_delay or 0.0
    memory = min(max(_span(data, split), delay + _SHORTEST_MEMORY), profile.horizon_seconds)
    memories = {
        key: profile.horizon_seconds if _lasts(data, split, recipe, key, (delay + memory) / 2) else memory
        for key in profile.keys
    }
    caps = {
        f"known:{key}:{name}": cap
        for key, cap in memories.items()
        for name in ("since_latest", *fraud_ages.WORDS)
    }
    caps |= dict.fromkeys(fraud_ages.shared_names(profile), max(memories.values()))
    ages = {name: _age(name, cap, direction=-1) for name, cap in caps.items()}
    return ages | {fraud_ages.SILENCE: _age(fraud_ages.SILENCE, memory, direction=1)}


def _age(name: str, cap: float, direction: int) -> Feature:
    most = float(np.float32(cap))
    return Feature(name, "value", (name,), most=most, missing=most, direction=direction)


def _span(data: Dataset, split: Split) -> float:
    """How far back every validation row could see. The threshold holds only for what those rows showed."""
    return float(data.time[split.validation[0]] - data.time[0])


def _lasts(data: Dataset, split: Split, recipe: Recipe, key: str, old: float) -> bool:
    """Whether fraud goes on where a key's newest known fraud is old, as it does on a stolen card."""
    train = split.train
    ages = data.values.numbers[train, data.sources.numbers.index(f"known:{key}:since_latest")]
    is_fraud, weights = data.is_fraud[train], data.weights(train, recipe.legitimate_weight)
    rate = is_fraud[ages > old].sum() / (weights[ages > old].sum() + _DOUBT)
    return bool(rate >= max(_LASTING_RATE, _LASTING_LIFT * np.average(is_fraud, weights=weights)))
