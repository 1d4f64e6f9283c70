"""Fills a namespace's new signals with transactions that it had scored before they began."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from features.families.signals import Signals
from features.families.tracking import Cohort, Tracking
from features.observed import Observed
from features.profile import Profile
from features.rows import Integers
from ingest.files.table import listed
from scoring.scorer import Scorer
from scoring.step import Outcome, State


class FillStep:
    """Like a `Step`, it can run again if its state proves stale. Each record tells which signals have it."""

    def __init__(self, scorer: Scorer, observed: Observed, first: float, last: float) -> None:
        """A backtest has observed the rows, since Redis cannot tell what was known at their own times.

        `first` and `last` are the times of its whole file.
        """
        self.scorer, self._observed, self._first, self._last = scorer, observed, first, last
        self.ids, self.state_keys = observed.rows.ids, dict[str, Integers]()
        self._signals = scorer.catalog.family(Signals)

    def run(self, state: State) -> Outcome:
        self._signals.track(state.past, self._last)
        tracking, outcome = state.past.tracking, Outcome()
        cohorts = np.full(len(self.ids), tracking.newest)
        for row, id_ in enumerate(self.ids):
            if (record := state.records.get(id_)) and record.model and record.cohort < tracking.newest:
                cohorts[row], record.cohort, outcome.changed[id_] = record.cohort, tracking.newest, record
        self._signals.fill(self._observed, cohorts, state.past)
        outcome.filled = Counter({own.number: int((cohorts < own.number).sum()) for own in tracking.cohorts})
        noted = tuple(
            replace(own, files=(*own.files, self._first))
            if outcome.filled[own.number] and self._first not in own.files
            else own
            for own in tracking.cohorts
        )
        if noted != tracking.cohorts:
            state.past.tracking = replace(tracking, cohorts=noted)
        return outcome


def after_filling(tracking: Tracking, filled: Mapping[int, int], first: float, last: float) -> Tracking:
    """Once every row from time `first` to `last` has been through. `filled` counts by cohort, in all runs."""

    def extended(cohort: Cohort) -> Cohort:
        if cohort.since is None or filled[cohort.number] >= cohort.lacking:
            return replace(cohort, since=None, began=cohort.began if len(cohort.files) > 1 else None)
        return replace(cohort, since=first) if first < cohort.since <= last else cohort

    return replace(tracking, cohorts=tuple(map(extended, tracking.cohorts)))


def describe_unfilled(profile: Profile, tracking: Tracking, now: float) -> str | None:
    """The signals that read as missing at the stream's time `now`, and the cure."""
    full = {name: time for name, time in tracking.full_from(profile.definitions).items() if time > now}
    if not full:
        return None
    clock, last = profile.clock, max(full.values())
    until = "they have been served for their windows" if last == math.inf else clock.describe(last)
    text = f"These signals are missing, the last until {until}: {listed(list(full))}."
    if gaps := [cohort.since for cohort in tracking.cohorts if cohort.since is not None]:
        text += f" To fill them, backfill a file of the past that reaches {clock.describe(max(gaps))}."
    if any(map(profile.definitions.sources, full)):
        text += " One that reads history or another signal needs the namespace's whole past in one file."
    return text
