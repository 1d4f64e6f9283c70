"""The small state behind a key's history, and the compiled pass that advances it.

A key's latest few transactions are kept one by one, in time order, and the older ones as a summary. A
transaction reads the summary and those before its own time, and then takes its place among them. So one
that comes late sees no later one, and takes nothing away from those that follow.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY, HOUR
from features.compiled import borrowing, compiled
from features.families.amounts import AMOUNTS, add_amount, summarize_amounts
from features.rows import Floats, Integers

States = NDArray[Any]

TRANSACTIONS, SINCE_FIRST, SINCE_LATEST, MEAN, SPREAD, TO_MEAN, DEVIATIONS, TO_LATEST, RECENT = range(9)
"""Where `advance` puts a key's statistics. From RECENT on stand the windows' counts."""
WINDOWS = (float(HOUR), float(DAY), 7.0 * DAY)
"""A transaction's weight in a window's count falls by a factor of e for each window's length."""
TRACKED = RECENT + len(WINDOWS)
"""From here on stand each tracked column's mean and its change."""
LATEST = 8
"""So many transactions of a key are kept one by one."""
PAYMENTS, REFUNDS = range(2)


def state_layout(tracked_columns: int) -> np.dtype[np.void]:
    tracked = (max(tracked_columns, 1),)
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
    return np.dtype([("held", "u1"), ("events", event, (LATEST,)), ("summary", summary, (1,))])


@compiled
def advance(events: Any, slots: Integers, states: States, horizon: float, work: Any, out: Floats) -> None:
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


@borrowing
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


@borrowing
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


@borrowing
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
