"""A batch of transactions on its way to the model: first with its past, then as the values of all sources."""

from dataclasses import dataclass, field

from features.rows import Doubles, Floats, Integers, Rows


@dataclass(frozen=True)
class Observed:
    """Transactions, with all that was known about each at its own time."""

    rows: Rows
    keys: Integers
    sent: Doubles | None = None
    """Kafka's timestamps, in epoch seconds. With None, the rows come after every label."""
    recalled: dict[str, Floats] = field(default_factory=dict)
    """By the name of each stateful family, rows by its numbers."""


@dataclass(frozen=True)
class Values:
    numbers: Floats
    """Rows by `Catalog.numbers`."""
    codes: Integers
    """Rows by `Catalog.categories`, with 0 where missing."""
