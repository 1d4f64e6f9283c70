"""What each client, and each value of the partition key, did before."""

from collections.abc import Collection, Mapping

import numpy as np

from features.clock import describe_span
from features.encoders import Feature
from features.families import history_names, history_state
from features.families.family import KeyedFamily, Offer, Past, TrainingRows
from features.families.history_state import States
from features.keys import subject
from features.observed import Observed
from features.profile import CLIENT, Profile, Schema, column_of
from features.rows import Doubles, Floats, Integers
from features.values import format_number

_MOMENTARY = ("since_latest", "amount_to_mean", "amount_deviations", "amount_to_latest", "hour_count")
"""The others describe the key more than the transaction."""
_FEW_TRANSACTIONS = 5
"""Enough to tell a new client from a known one. The full count only grows."""


class History(KeyedFamily):
    name = "history"
    optional = True

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        self.layout = history_state.state_layout(len(profile.tracked))
        self._statistics = history_names.statistics(profile.tracked)
        pairs = [(key, statistic) for key in profile.history_keys for statistic in self._statistics]
        self._sources = {history_names.source(*pair): pair for pair in pairs}
        self.numbers = tuple(self._sources)

    @staticmethod
    def fingerprint(profile: Profile) -> tuple[object, ...]:
        return (profile.tracked,)

    def keys(self, observed: Observed) -> Integers:
        return observed.keys[:, : len(self.profile.history_keys)]

    def advance(self, observed: Observed, past: Past) -> Floats:
        rows, keys, stored = observed.rows, self.keys(observed), past.states[self.name]
        events = np.zeros(len(rows), self.layout["events"].base)
        events["time"], events["amount"] = rows.time, rows.amount
        tracked = [rows.schema.position[column] for column in self.profile.tracked]
        events["tracked"][:, : len(tracked)] = rows.numbers[:, tracked]
        distinct, slots = np.unique(keys, return_inverse=True)
        states = self.unpack([stored.get(key, b"") for key in distinct.tolist()])
        numbers = np.full((*keys.shape, len(self._statistics)), np.nan, np.float32)
        horizon, work = self.profile.horizon_seconds, np.zeros(2, self.layout["summary"].base)
        history_state.advance(events, slots.reshape(keys.shape), states, horizon, work, numbers)
        stored.update(zip(distinct.tolist(), self.pack(states), strict=True))
        return numbers.reshape(len(rows), len(self.numbers))

    def revise(self, observed: Observed, served: Observed, past: Past) -> Floats:
        """History reads no identity column."""
        return served.recalled[self.name]

    def kept(self, used: Collection[str], bundle_format: int) -> list[int]:
        return list(range(len(self.numbers)))

    def unpack(self, stored: list[bytes]) -> States:
        return np.array(stored, f"S{self.layout.itemsize}").view(self.layout)

    def pack(self, states: States) -> list[bytes]:
        """Trailing zeros are dropped."""
        packed: list[bytes] = states.view(f"S{self.layout.itemsize}").tolist()
        return packed

    def counts_in(self, states: list[bytes]) -> Integers:
        """How many transactions each holds."""
        own = self.unpack(states)
        return np.asarray(own["held"] + own["summary"]["count"][:, 0], np.int64)

    def latest_times(self, states: list[bytes]) -> Doubles:
        own = self.unpack(states)
        latest: Doubles = np.maximum(own["events"]["time"].max(axis=1), own["summary"]["latest"][:, 0])
        return latest

    def columns(self, source: str) -> tuple[str, ...]:
        key, statistic = self._sources[source]
        return *map(column_of, self.profile.keys[key]), *self._statistics[statistic][1]

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        key, statistic = self._sources[source]
        who = subject(self.profile, key, fields)
        if not isinstance(value, float):
            return f"{who} has too little history to compare"
        return self._statistics[statistic][0].format(
            key=who, value=format_number(value), span=describe_span(value), whole=f"{value:.0f}"
        )

    def offer(self, rows: TrainingRows) -> Offer:
        """What only grows gets a cap that the later training rows had reached, so that scores do not age."""
        caps = {"transactions": float(_FEW_TRANSACTIONS), "since_first": float(np.float32(rows.span / 2))}
        offer: Offer = {}
        for source, (key, statistic) in self._sources.items():
            if key != CLIENT and statistic not in _MOMENTARY:
                offer[source] = "its key pools clients, so it would only tell past episodes apart"
            elif statistic == "amount_spread":
                offer[source] = "it keeps the mark of every past fraud, so scores would drift"
            else:
                offer[source] = Feature(source, "value", (source,), most=caps.get(statistic))
        return offer
