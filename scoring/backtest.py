"""The feature path with its state in memory, for `train` and `score`."""

import numpy as np

from features.history import History, States
from features.keys import Keys
from features.known_fraud import KnownFraud, KnownFrauds, pack_links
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
        self._states: States = np.zeros((0, 2), self.history.life)

    def observe(self, rows: Rows, is_fraud: Floats) -> Observed:
        keys = self.keys.of(rows)
        self.known.add(frauds_among(self.feed, rows.ids, rows.time, rows.amount, keys, is_fraud))
        distinct, slots = self.history.slots(keys)
        places = np.array(
            [self._slots.setdefault(key, len(self._slots)) for key in distinct.tolist()], np.int64
        )
        if len(self._slots) > len(self._states):
            self._states.resize((len(self._slots) * 5 // 4, 2), refcheck=False)
        history = self.history.advance(rows, places[slots], self._states)
        return Observed(rows, keys, history, self.known.of(rows, keys)[0])
