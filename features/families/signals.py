"""The profile's signals: counts, sums and the like over the earlier transactions on any key."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from features.clock import describe_span
from features.encoders import Feature
from features.families.expressions import Expressions
from features.families.family import Offer, Past, StatefulFamily, TrainingRows
from features.families.signal_counting import ByKey, GroupCounter
from features.families.signal_wording import describe_signal, key_texts
from features.families.tracking import Tracking, track
from features.observed import Observed
from features.profile import Profile, Schema
from features.rows import Floats, Integers

_FEW = 5
"""Enough to tell a new pair, such as a card and a device, from a known one."""


class Signals(StatefulFamily):
    name = "signals"
    optional = True
    needs_every_row = True
    may_lapse = True
    has_usual_values = True

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        self.numbers = tuple(profile.signals)
        self._definitions, self._expressions = profile.definitions, Expressions(profile)
        self._place = {name: at for at, name in enumerate(self.numbers)}
        self._late = {name for name in self.numbers if set(self.columns(name)) & set(profile.identity)}
        """Those that an identity can change."""
        self._tracked: Tracking | None = None
        self._laid_out: tuple[Tracking, list[GroupCounter], dict[str, float]] = Tracking(), [], {}

    def track(self, past: Past, now: float) -> None:
        """Makes the past keep just these signals. `now` stands in if its own time is not known."""
        if past.tracking is not self._tracked:
            wanted = track(
                past.tracking, self._definitions, past.scored, now if past.time is None else past.time
            )
            self._tracked = past.tracking = past.tracking if wanted == past.tracking else wanted

    def _counters(self, tracking: Tracking) -> tuple[list[GroupCounter], dict[str, float]]:
        """Those of the groups, and by signal the time from which its window is full."""
        if tracking is not self._laid_out[0]:
            counters = [
                own for group in tracking.groups if (own := GroupCounter(group, self._definitions)).names
            ]
            self._laid_out = tracking, counters, tracking.full_from(self._definitions)
        return self._laid_out[1:]

    def advance(self, observed: Observed, past: Past) -> Floats:
        time = observed.rows.time
        numbers = observed.recalled[self.name] = np.full((len(time), len(self.numbers)), np.nan, np.float32)
        self.track(past, time.max(initial=0))
        counters, full = self._counters(past.tracking)
        evaluator, shared = self._expressions.on(observed), dict[str, Floats]()
        for counter, by_key, read in _with_states(past, {own: own.keys(evaluator) for own in counters}):
            inputs, places = (
                counter.inputs(evaluator, len(time), shared),
                [self._place[n] for n in counter.names],
            )
            numbers[by_key.rows[:, None], places] = counter.add(past.shared, by_key, read, time, inputs)
            for name in (name for name in counter.names if full[name] > -math.inf):
                numbers[time < full[name], self._place[name]] = np.nan
        return numbers

    def revise(self, observed: Observed, served: Observed, past: Past) -> Floats:
        """An identity adds its row to the keys that it brings, and its values to those that the row had."""
        time, (counters, full) = observed.rows.time, self._counters(past.tracking)
        numbers = observed.recalled[self.name] = served.recalled[self.name].copy()
        now, before = self._expressions.on(observed), self._expressions.on(served)
        for counter in (own for own in counters if self._late.intersection(own.names)):
            keys, inputs = counter.keys(now), counter.inputs(now, len(time))
            amends = keys == counter.keys(before)
            inputs[amends[:, None] & ~np.isnan(counter.inputs(before, len(time)))] = np.nan
            keys[amends & np.isnan(inputs).all(axis=1)] = 0
            for _, by_key, read in _with_states(past, {counter: keys}):
                found = counter.add(past.shared, by_key, read, time, inputs, amends)
                for name in self._late.intersection(counter.names):
                    changed = (~amends | counter.brought(name, inputs))[by_key.rows]
                    values = found[:, counter.names.index(name)]
                    values = np.where(time[by_key.rows] < full[name], np.nan, values)
                    numbers[by_key.rows[changed], self._place[name]] = values[changed]
        return numbers

    def fill(self, observed: Observed, cohorts: Integers, past: Past) -> None:
        """Adds rows that a backtest has observed to the signals of later cohorts than each row's own."""
        evaluator, time = self._expressions.on(observed), observed.rows.time
        counters = self._counters(past.tracking)[0]
        keys = {own: np.where(cohorts < own.group.cohort, own.keys(evaluator), 0) for own in counters}
        for counter, by_key, read in _with_states(past, keys):
            counter.add(past.shared, by_key, read, time, counter.inputs(evaluator, len(time)))

    def kept(self, used: Collection[str], bundle_format: int) -> list[int]:
        return list(range(len(self.numbers)))

    def columns(self, source: str) -> tuple[str, ...]:
        return tuple(self._definitions.columns(source))

    def sources_read(self, source: str) -> Sequence[str]:
        return self._definitions.sources(source)

    def fields(self, observed: Observed) -> list[dict[str, str]]:
        return key_texts(self._definitions, self._expressions.on(observed), observed.rows)

    def show(self, source: str, number: float) -> str:
        return describe_span(number) if self.profile.signals[source].since else super().show(source, number)

    def counts(self, source: str) -> bool:
        return self._definitions.signals[source].measure in ("count", "distinct")

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        signal = self._definitions.signals[source]
        return describe_signal(source, signal, value if isinstance(value, float) else None, fields)

    def offer(self, rows: TrainingRows) -> Offer:
        """A signal with a longer window than the training rows had would go on growing, so it is capped."""
        offer: Offer = {}
        for name, signal in self._definitions.signals.items():
            most = None
            if signal.window > rows.span and signal.measure == "first":
                most = rows.span / 2
            elif signal.window > rows.span and signal.measure in ("count", "distinct", "sum"):
                most = max(_FEW, float(np.median(np.nan_to_num(rows.number(name)))))
            offer[name] = Feature(name, "value", (name,), most=most and float(np.float32(most)))
        return offer


def _with_states(
    past: Past, keys: Mapping[GroupCounter, Integers]
) -> Iterator[tuple[GroupCounter, ByKey, list[bytes]]]:
    """Reads the states of all groups at once, and passes over a group that no row has a key for."""
    by_key = {counter: ByKey.of(own) for counter, own in keys.items() if own.any()}
    states = (
        past.shared.get({counter.group.name: own.keys for counter, own in by_key.items()}) if by_key else {}
    )
    return ((counter, own, states[counter.group.name]) for counter, own in by_key.items())
