"""The feature path with its state in memory, for `train` and `score`."""

from itertools import compress

import numpy as np

from features.families.frauds import KnownFraud, KnownFrauds, pack_links
from features.families.history import History, States, latest_times
from features.keys import Keys
from features.labels import LabelFeed, spells
from features.observed import Observed
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Rows


def frauds_among(
    feed: LabelFeed, ids: list[str], time: Doubles, amount: Doubles, keys: Integers, is_fraud: Floats
) -> list[KnownFraud]:
    """What a feed will have told of these transactions. Each report counts only from its own time."""
    reports = feed.of(ids, time, is_fraud)
    return [
        KnownFraud(
            ids[row], float(time[row]), float(amount[row]), links, spells(reports[row], float(time[row]))
        )
        for row, links in zip(reports, pack_links(keys[list(reports)]), strict=True)
    ]


class Backtest:
    """Observes batches that come in time order, as a worker would."""

    def __init__(self, profile: Profile, feed: LabelFeed) -> None:
        self.feed = feed
        self.keys, self.history, self.known = Keys(profile), History(profile), KnownFrauds(profile)
        self._slots: dict[int, int] = {}
        self._states: States = np.zeros(0, self.history.state)

    def observe(self, rows: Rows, is_fraud: Floats) -> Observed:
        keys = self.keys.of(rows)
        self.known.add(frauds_among(self.feed, rows.ids, rows.time, rows.amount, keys, is_fraud))
        distinct, slots = self.history.slots(keys)
        if len(self._slots) + len(distinct) > len(self._states):
            self._make_room(len(distinct), rows.time[0])
        places = np.array(
            [self._slots.setdefault(key, len(self._slots)) for key in distinct.tolist()], np.int64
        )
        history = self.history.advance(rows, places[slots], self._states)
        return Observed(rows, keys, history, self.known.of(rows, keys)[0])

    def _make_room(self, more: int, now: float) -> None:
        """Drops the histories that are past the horizon, if they are many, and grows the table."""
        latest = latest_times(self._states[: len(self._slots)])
        alive = latest >= now - self.history.profile.horizon_seconds
        if alive.sum() < len(alive) * 0.8:
            self._states = self._states[np.flatnonzero(alive)]
            self._slots = {key: slot for slot, key in enumerate(compress(self._slots, alive.tolist()))}
        size = max((len(self._slots) + more) * 5 // 4, len(self._states))
        self._states.resize(size, refcheck=False)
