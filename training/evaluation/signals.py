"""What each signal gives the model, and what it costs in Redis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from features.encoders import Feature
from training.dataset import Dataset

EARNED = 0.002
"""A signal earns its keep with this share of the model's gain."""


@dataclass(frozen=True)
class SignalWorth:
    name: str
    gain: float
    """The share of the model's gain that comes from it, and from what reads it."""
    bytes: float
    """For each transaction. Signals on one key share its cost evenly."""

    @property
    def earned(self) -> bool:
        return self.gain >= EARNED


def signals_worth(
    data: Dataset, features: Sequence[Feature], importance: Mapping[str, float]
) -> list[SignalWorth]:
    """The most useful first."""
    gains = dict.fromkeys(data.profile.signals, 0.0)
    for feature in features:
        source = feature.sources[0]
        for name in gains.keys() & {source, *data.catalog.family_of[source].sources_read(source)}:
            gains[name] += importance[feature.name]
    worth = (SignalWorth(name, gain, data.signal_bytes[name] / len(data.ids)) for name, gain in gains.items())
    return sorted(worth, key=lambda signal: -signal.gain)
