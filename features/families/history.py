"""Past-only history of each client and partition key: a small state, advanced in one compiled pass.

A key's latest few transactions are kept one by one, in time order, and the older ones as a summary. A
transaction reads the summary and those before its own time, and then takes its place among them. So one
that comes late sees no later one, and takes nothing away from those that follow.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY, HOUR
from features.compiled import compiled
from features.families.amounts import AMOUNTS, add_amount, summarize_amounts
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Rows

States = NDArray[Any]
"""One `History.state` for each key."""

WORDS = {
    "transactions": "{key} has made {value} earlier transactions",
    "since_first": "{key} was first seen {span} ago",
    "since_latest": "{key} was last seen {span} ago",
    "mean_amount": "the mean earlier amount of {key} is {value}",
    "amount_spread": "the earlier amounts of {key} have a spread of {value}",
    "amount_to_mean": "the amount is {value} times the mean of {key}",
    "amount_deviations": "the amount is {value} standard deviations from the mean of {key}",
    "amount_to_latest": "the amount is {value} times the previous one of {key}",
    "hour_count": "{key} made about {whole} transactions in the last hour",
    "day_count": "{key} made about {whole} transactions in the last day",
    "week_count": "{key} made about {whole} transactions in the last week",
}
(TRANSACTIONS, SINCE_FIRST, SINCE_LATEST, MEAN, SPREAD, TO_MEAN, DEVIATIONS, TO_LATEST, RECENT, *_) = range(
    len(WORDS)
)
TRACKED = len(WORDS)
WINDOWS = (float(HOUR), float(DAY), 7.0 * DAY)
"""A transaction's weight in a window's count falls by a factor of e for each window's length."""
LATEST = 8
"""So many transactions of a key are kept one by one."""
PAYMENTS, REFUNDS = range(2)


class History:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        tracked = (max(len(profile.tracked), 1),)
        event = [("time", "<f8"), ("amount", "<f4"), ("tracked", "<f4", tracked)]
        summary = [
            ("count", "<u4"),
            ("first", "<f8"),
            ("latest", "<f8"),
            ("latest_amount", "<f4"),
            ("recent", "<f4", (len(WINDOWS),)),  # The fading counts at `latest`.
            ("tracked_means", "<f4", tracked),
            ("tracked_counts", "u1", tracked),
            ("amounts", AMOUNTS, (2,)),
        ]
        # Most clients have made one transaction, which leaves all after it at zero, and so unstored.
        self.state = np.dtype([("held", "u1"), ("events", event, (LATEST,)), ("summary", summary, (1,))])
        self.words = dict(WORDS)
        for column in profile.tracked:
            name = column.replace("{", "{{").replace("}", "}}")
            self.words[f"mean_of_{column}"] = f"the mean earlier {name} of {{key}} is {{value}}"
            self.words[f"change_of_{column}"] = f"{name} differs by {{value}} from the mean of {{key}}"
        self.names = tuple(f"history:{key}:{name}" for key in profile.history_keys for name in self.words)

    def slots(self, keys: Integers) -> tuple[Integers, Integers]:
        """The distinct history keys, and each row's places among them."""
        own = keys[:, : len(self.profile.history_keys)]
        distinct, slots = np.unique(own, return_inverse=True)
        return distinct, slots.reshape(own.shape)

    def advance(self, rows: Rows, slots: Integers, states: States) -> Floats:
        """Each row's features, in the order of `names`, from what came before it. Changes `states`."""
        events = np.zeros(len(rows), self.state["events"].base)
        events["time"], events["amount"] = rows.time, rows.amount
        tracked = [rows.schema.position[column] for column in self.profile.tracked]
        events["tracked"][:, : len(tracked)] = rows.numbers[:, tracked]
        features = np.full((*slots.shape, len(self.words)), np.nan, np.float32)
        summaries = np.zeros(2, self.state["summary"].base)
        _advance(events, slots, states, self.profile.horizon_seconds, summaries, features)
        return features.reshape(len(rows), len(self.names))

    def unpack(self, stored: list[bytes]) -> States:
        return np.array(stored, f"S{self.state.itemsize}").view(self.state)

    def pack(self, states: States) -> list[bytes]:
        """Trailing zeros are dropped."""
        packed: list[bytes] = states.view(f"S{self.state.itemsize}").tolist()
        return packed


def counts(states: States) -> Integers:
    """How many transactions each state holds."""
    held: Integers = states["held"].astype(np.int64) + states["summary"]["count"][:, 0]
    return held


def latest_times(states: States) -> Doubles:
    latest: Doubles = np.maximum(states["events"]["time"].max(axis=1), states["summary"]["latest"][:, 0])
    return latest


@compiled
def _advance(events: Any, slots: Integers, states: States, horizon: float, work: Any, out: Floats) -> None:
    """`work` holds two empty summaries: one to add up in, and one to clear others with."""
    past, empty = work[:1], work[1:]
    for row in range(len(events)):
        event = events[row]
        for key in range(slots.shape[1]):
            state = states[slots[row, key]]
            past[0], place = state.summary[0], 0
            while place < state.held and state.events[place].time <= event.time:
                _add(past, state.events[place], horizon, empty)
                place += 1
            if past[0].count and (event.time - past[0].latest > horizon or event.time < past[0].first):
                past[0] = empty[0]
            if past[0].count and event.time < past[0].latest:
                # The summary cannot say how it stood at so early a time.
                out[row, key, SINCE_FIRST] = event.time - past[0].first
            else:
                _read(past[0], event, out[row, key])
            _insert(state, place, event, horizon, empty)


@compiled
def _insert(state: Any, place: int, event: Any, horizon: float, empty: Any) -> None:
    """Puts the event at `place` among the latest ones. If they are full, the oldest goes to the summary."""
    summary, events = state.summary, state.events
    full = state.held == LATEST
    if place == 0 and (full or (summary[0].count and event.time < summary[0].latest)):
        _add(summary, event, horizon, empty)
    elif full:
        _add(summary, events[0], horizon, empty)
        for at in range(1, place):
            events[at - 1] = events[at]
        events[place - 1] = event
    else:
        for at in range(state.held, place, -1):
            events[at] = events[at - 1]
        events[place] = event
        state.held += 1


@compiled
def _add(summaries: Any, event: Any, horizon: float, empty: Any) -> None:
    """Adds an event of any time to the one summary in `summaries`."""
    summary = summaries[0]
    if summary.count and summary.first - event.time > horizon:
        return
    if summary.count == 0 or event.time - summary.latest > horizon:
        summaries[0] = empty[0]
        summary.first = summary.latest = event.time
    gap = event.time - summary.latest
    for window in range(len(WINDOWS)):
        fading = np.exp(-abs(gap) / WINDOWS[window])
        earlier = summary.recent[window]
        summary.recent[window] = earlier * fading + 1 if gap >= 0 else earlier + fading
    summary.count += 1
    summary.first = min(summary.first, event.time)
    if gap >= 0:
        summary.latest, summary.latest_amount = event.time, event.amount
    add_amount(summary.amounts[REFUNDS if event.amount < 0 else PAYMENTS], abs(event.amount))
    means, seen = summary.tracked_means, summary.tracked_counts
    for column in range(len(means)):
        if not np.isnan(event.tracked[column]):
            # Past 255 values the mean becomes a moving one.
            seen[column] = min(seen[column] + 1, 255)
            means[column] += (event.tracked[column] - means[column]) / seen[column]


@compiled
def _read(past: Any, event: Any, out: Floats) -> None:
    out[TRANSACTIONS] = past.count
    if past.count == 0:
        out[RECENT : RECENT + len(WINDOWS)] = 0
        return
    gap = event.time - past.latest
    for window in range(len(WINDOWS)):
        out[RECENT + window] = past.recent[window] * np.exp(-gap / WINDOWS[window])
    out[SINCE_FIRST] = event.time - past.first
    out[SINCE_LATEST] = gap
    # A cent keeps the ratios finite: XGBoost refuses infinity.
    out[TO_LATEST] = event.amount / max(abs(past.latest_amount), 0.01)
    # A refund is held against earlier refunds, and is no part of what a client usually pays.
    side = REFUNDS if event.amount < 0 and past.amounts[REFUNDS].count else PAYMENTS
    if past.amounts[side].count:
        count, size, variance = summarize_amounts(past.amounts[side])
        out[MEAN] = -size if side == REFUNDS else size
        out[TO_MEAN] = event.amount / max(size, 0.01)
        if count > 1:
            out[SPREAD] = np.sqrt(variance)
            out[DEVIATIONS] = (event.amount - out[MEAN]) / max(out[SPREAD], 0.01)
    for column in range((len(out) - TRACKED) // 2):
        if past.tracked_counts[column]:
            out[TRACKED + 2 * column] = past.tracked_means[column]
            out[TRACKED + 2 * column + 1] = event.tracked[column] - past.tracked_means[column]
