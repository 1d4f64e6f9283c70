"""The feature path with its state in memory, for `train` and `score`."""

import math
from itertools import compress

from more_itertools import chunked

from features.catalog import Catalog
from features.families.family import Past
from features.families.frauds import ConfirmedFraud, ConfirmedFrauds, pack_links
from features.families.shared_states import StatesInMemory
from features.labels import LabelFeed, intervals
from features.observed import Observed
from features.rows import Doubles, Floats, Integers, Rows

_SWEPT_AT_ONCE = 50_000


def frauds_among(
    feed: LabelFeed, ids: list[str], time: Doubles, amount: Doubles, keys: Integers, is_fraud: Floats
) -> list[ConfirmedFraud]:
    """What a feed will have told of these transactions. Each report counts only from its own time."""
    reports = feed.of(ids, time, is_fraud)
    facts = ((row, time.item(row), amount.item(row)) for row in reports)
    return [
        ConfirmedFraud(ids[row], made, size, links, intervals(reports[row], made))
        for (row, made, size), links in zip(facts, pack_links(keys[list(reports)]), strict=True)
    ]


class Backtest:
    """Observes batches that come in time order, as a worker would."""

    def __init__(self, catalog: Catalog, feed: LabelFeed) -> None:
        self._catalog, self._feed = catalog, feed
        self._shared = StatesInMemory()
        self._past = Past(ConfirmedFrauds(catalog.profile), shared=self._shared)
        self._swept = -math.inf

    def observe(self, rows: Rows, is_fraud: Floats) -> Observed:
        keys = self._catalog.keys.of(rows)
        self._past.frauds.add(frauds_among(self._feed, rows.ids, rows.time, rows.amount, keys, is_fraud))
        self._expire(rows.time.item(0))
        return self._catalog.advance(Observed(rows, keys), self._past)

    def signal_bytes(self) -> dict[str, float]:
        """What each signal has added to its states so far. Those of a group share its bytes evenly."""
        definitions, groups = self._catalog.profile.definitions, self._past.tracking.groups
        shares = {
            digest: self._shared.growth[g.name] / len(g.signals) for g in groups for digest in g.signals
        }
        return {name: shares[definitions.digest(name)] for name in definitions.signals}

    def _expire(self, now: float) -> None:
        """Drops the states that are past the horizon, as Redis would, a few times in each horizon."""
        horizon = self._catalog.profile.horizon_seconds
        if now < self._swept + horizon / 4:
            return
        self._swept = now
        for family in self._catalog.keyed:
            states = self._past.states[family.name]
            for keys in chunked(list(states), _SWEPT_AT_ONCE):
                expired = family.latest_times([states[key] for key in keys]) < now - horizon
                for key in compress(keys, expired.tolist()):
                    del states[key]
