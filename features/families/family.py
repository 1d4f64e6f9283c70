"""What a feature family owns.

A source is a named value that features are made from, such as `history:client:transactions`. Each belongs to
one family, and only that family knows what its name means.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from features.encoders import Feature
from features.families.frauds import ConfirmedFrauds
from features.families.shared_states import SharedStates, StatesInMemory
from features.families.tracking import Tracking
from features.observed import Observed
from features.profile import Profile, Schema
from features.rows import Doubles, Floats, Integers
from features.values import format_number

Blocks = tuple[list[Floats], list[Integers]]
"""Matrices that, side by side, are rows by a family's numbers, and those that are rows by its categories."""
Offer = dict[str, Feature | str]
"""For each number that a model might learn from, its feature or the reason why it must not."""


@dataclass
class Past:
    """What the families remember. A worker fills it from Redis for each batch, and a backtest keeps one."""

    frauds: ConfirmedFrauds
    states: defaultdict[str, dict[int, bytes]] = field(default_factory=lambda: defaultdict(dict))
    """By the name of each keyed family, the state of each key that has one."""
    shared: SharedStates = field(default_factory=StatesInMemory)
    tracking: Tracking = field(default_factory=Tracking)
    scored: int = 0
    time: float | None = None
    """How many transactions came before, and the latest one's time, for a signal that begins."""


@dataclass(frozen=True)
class TrainingRows:
    """In time order. The first `fitting` rows grow the trees, and the others set the threshold."""

    number: Callable[[str], Floats]
    is_fraud: Floats
    weights: Doubles
    fitting: int
    span: float
    """How far back each of those others could see. The threshold holds only for what they showed."""
    label_delay: float


class Family(ABC):
    name: ClassVar[str]
    optional: ClassVar[bool] = False
    """Whether `--without` can name it."""
    needs_labels: ClassVar[bool] = False
    needs_every_row: ClassVar[bool] = False
    """Whether a down-sampled file would falsify it."""
    may_lapse: ClassVar[bool] = False
    """Whether a worker may serve its numbers as missing for a while, which the model must be ready for."""
    has_usual_values: ClassVar[bool] = False
    """Whether a reason tells what is usual for its sources."""
    ordered: ClassVar[bool] = True
    """Whether its categories have texts, by which they can be sorted."""

    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    """The names of its sources. A coded column is of both kinds."""

    def __init__(self, profile: Profile, schema: Schema) -> None:
        self.profile, self.schema = profile, schema

    @abstractmethod
    def read(self, observed: Observed) -> Blocks: ...

    @abstractmethod
    def columns(self, source: str) -> tuple[str, ...]:
        """The columns of a file or message that a source is read from, apart from the time and amount."""

    def sources_read(self, source: str) -> Sequence[str]:
        """The other families' sources that it is made from."""
        return ()

    def fields(self, observed: Observed) -> list[dict[str, str]]:
        """What `describe` needs of each row besides its key parts and shown columns, if anything."""
        return []

    def show(self, source: str, number: float) -> str:
        return format_number(number)

    def counts(self, source: str) -> bool:
        """Whether a reason says "fewer" of it, and not "less"."""
        return False

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        """A value as an alert's reason. `fields` holds the transaction's key parts and shown columns."""
        shown = value if isinstance(value, str) else "missing" if value is None else self.show(source, value)
        return f"{source} is {shown}"

    def offer(self, rows: TrainingRows) -> Offer:
        """Here a family caps its numbers, and says which way each may move a score."""
        return {name: Feature(name, "value", (name,)) for name in self.numbers}

    @staticmethod
    def fingerprint(profile: Profile) -> tuple[object, ...]:
        """The settings, besides the keys, that must stay as they are for its stored state to be read."""
        return ()


class StatefulFamily(Family):
    """Its numbers come from earlier events."""

    @abstractmethod
    def advance(self, observed: Observed, past: Past) -> Floats:
        """Each row's numbers, from what came before it. The rows then count in `past`."""

    @abstractmethod
    def revise(self, observed: Observed, served: Observed, past: Past) -> Floats:
        """The numbers of rows that were `served` before, now that their identities have come."""

    def kept(self, used: Collection[str], bundle_format: int) -> list[int]:
        """The places of the numbers that are kept for late identities and `explain`, given those in use."""
        return [at for at, source in enumerate(self.numbers) if source in used]

    def read(self, observed: Observed) -> Blocks:
        return [observed.recalled[self.name]], []


class KeyedFamily(StatefulFamily):
    """It keeps a few bytes for each key, in `Past.states`. No key may read an identity column."""

    needs_every_row = True

    @abstractmethod
    def keys(self, observed: Observed) -> Integers:
        """Rows by the keys whose states they read and change."""

    @abstractmethod
    def latest_times(self, states: list[bytes]) -> Doubles:
        """The time of the latest transaction in each state."""
