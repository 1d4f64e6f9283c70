"""Fills a namespace's new signals with transactions that it had scored before they began."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from features.families.signals import Signals
from features.families.tracking import Cohort, Tracking
from features.observed import Observed
from features.rows import Integers
from scoring.scorer import Scorer
from scoring.step import Outcome, State


class FillStep:
    """Like a `Step`, it can run again if its state proves stale. Each record tells which signals have it."""

    def __init__(self, scorer: Scorer, observed: Observed, until: float) -> None:
        """A backtest has observed the rows, since Redis cannot tell what was known at their own times."""
        self.scorer, self._observed, self._until = scorer, observed, until
        self.ids, self.state_keys = observed.rows.ids, dict[str, Integers]()
        self._signals = scorer.catalog.family(Signals)

    def run(self, state: State) -> Outcome:
        self._signals.track(state.past, self._until)
        tracking, outcome = state.past.tracking, Outcome()
        cohorts = np.full(len(self.ids), tracking.newest)
        for row, id_ in enumerate(self.ids):
            if (record := state.records.get(id_)) and record.model and record.cohort < tracking.newest:
                cohorts[row], record.cohort, outcome.changed[id_] = record.cohort, tracking.newest, record
        self._signals.fill(self._observed, cohorts, state.past)
        outcome.filled = Counter({own.number: int((cohorts < own.number).sum()) for own in tracking.cohorts})
        return outcome


def after_filling(tracking: Tracking, filled: Mapping[int, int], first: float, last: float) -> Tracking:
    """Once every row from time `first` to `last` has been through. `filled` counts by cohort, in all runs."""

    def extended(cohort: Cohort) -> Cohort:
        if cohort.since is None or filled[cohort.number] >= cohort.lacking:
            return replace(cohort, since=None)
        return replace(cohort, since=first) if first < cohort.since <= last else cohort

    return replace(tracking, cohorts=tuple(map(extended, tracking.cohorts)))
