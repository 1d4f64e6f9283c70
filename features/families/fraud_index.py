"""Finds a key's newest frauds as they were known at a moment, however many it has and however they came.

A key's intervals stand in one array, cut into sorted runs by the binary digits of its length, as in a
log-structured merge tree. Each run carries a binary tree of bounds, as in a packed R-tree, so that a search
skips whole ranges of intervals that are too old, withdrawn or not yet reported.
"""

from typing import Any

import numpy as np
from numba import types
from numba.typed import Dict
from numpy.typing import NDArray

from features.compiled import compiled
from features.rows import Doubles, Integers

INTERVAL = np.dtype(
    [("id", "i8"), *((name, "f8") for name in ("time", "amount", "start", "end", "sent_from", "sent_until"))]
)
"""A range's bounds are an interval too, with its newest id and time, that covers all of its own."""
Intervals = NDArray[np.void]
Positions = NDArray[np.int32]

_LEAF = 32
"""The shortest run. Fewer intervals at the end of a key's array stay unsorted."""
_SLOTS_PER_NODE = _LEAF // 2
"""A range's bounds stand at the slot of its middle divided by this, which is no other range's place."""
_NOTHING = 0
"""The position of an interval that never holds."""


class FraudIndex:
    def __init__(self, keys: int) -> None:
        self.intervals: Intervals = np.zeros(64, INTERVAL)
        self.intervals[_NOTHING] = (0, -np.inf, 0, np.inf, -np.inf, np.inf, -np.inf)
        self.keys: Integers = np.zeros((len(self.intervals), keys), np.int64)
        """Those of the interval at each position."""
        self._count = 1
        self._arrays = _no_arrays()
        """For each key, the slot that holds its number of intervals. Their positions follow it."""
        self._slots: Positions = np.array([1, 0], np.int32)
        """The first tells how many are in use."""
        self._bounds: Intervals = np.zeros(1, INTERVAL)

    def add(self, intervals: Intervals, keys: Integers) -> None:
        """Each takes the next position, counted from 1, and stands under each key of its row but 0."""
        begin, self._count = self._count, self._count + len(intervals)
        if self._count > len(self.intervals):
            self.intervals = np.concatenate([self.intervals[:begin], np.zeros(self._count, INTERVAL)])
            self.keys = np.concatenate([self.keys[:begin], np.zeros((self._count, keys.shape[1]), np.int64)])
        self.intervals[begin : self._count], self.keys[begin : self._count] = intervals, keys
        self._slots, self._bounds, runs = _append(self._arrays, self._slots, self._bounds, begin, keys)
        for low, high in runs.tolist():
            run = self._slots[low:high]
            run[:] = run[np.lexsort(_sort_keys(self.intervals, run))]
            _bound(self._slots, self._bounds, self.intervals, low, high)

    def remove(self, positions: list[int]) -> None:
        """The first search that meets one takes it out of its run's bounds."""
        self.intervals["end"][positions] = -np.inf

    def newest(
        self, keys: Integers, time: Doubles, sent: Doubles, own: Integers, horizon: float, most: int
    ) -> tuple[Positions, Positions]:
        """For each row and key, the positions of the intervals that hold, newest fraud first, and how many.

        It passes over the fraud that has an interval at the row's position in `own`.
        """
        found, counts = np.empty((*keys.shape, most), np.int32), np.zeros(keys.shape, np.int32)
        index = self._arrays, self._slots, self._bounds, self.intervals
        _search(*index, keys, time, sent, own, horizon, found, counts)
        return found, counts


@compiled
def _no_arrays() -> Any:
    return Dict.empty(types.int64, types.int64)


@compiled
def _head(arrays: Any, key: int) -> int:
    head: int | None = arrays.get(key)
    return 0 if head is None else head + 0  # The sum tells Numba that the result is never None.


@compiled
def _append(
    arrays: Any, slots: Positions, bounds: Intervals, begin: int, keys: Integers
) -> tuple[Positions, Intervals, Integers]:
    """The slots and bounds, which may have moved, and the ranges of slots that have become runs."""
    grown = [(0, 0)][:0]
    sorted_before = Dict.empty(types.int64, types.int64)
    for row in range(len(keys)):
        for key in keys[row]:
            if key == 0:
                continue
            head = _head(arrays, key)
            size = slots[head] if head else 0
            if size & (size - 1) == 0:  # An array holds a power of two, so this one is full.
                moved, room = slots[0], 1 + max(2 * size, 1)
                if moved + room > len(slots):
                    slots = np.concatenate((slots, np.zeros(len(slots) + room, np.int32)))
                    more = len(slots) // _SLOTS_PER_NODE + 1 - len(bounds)
                    bounds = np.concatenate((bounds, np.empty(more, bounds.dtype)))
                for at in range(1, size + 1):
                    slots[moved + at] = slots[head + at]
                for at in range(1 + _SLOTS_PER_NODE, size, _SLOTS_PER_NODE):
                    bounds[(moved + at) // _SLOTS_PER_NODE] = bounds[(head + at) // _SLOTS_PER_NODE]
                slots[0] += room
                arrays[key] = head = moved
            slots[head + size + 1], slots[head] = begin + row, size + 1
            if (size + 1) % _LEAF == 0 and key not in sorted_before:
                sorted_before[key] = size + 1 - _LEAF
    for key, before in sorted_before.items():
        head = _head(arrays, key)
        size = slots[head] // _LEAF * _LEAF
        while size > before:
            rest = size & (size - 1)
            grown.append((head + 1 + rest, head + 1 + size))
            size = rest
    runs = np.empty((len(grown), 2), np.int64)
    for at, (low, high) in enumerate(grown):
        runs[at, 0], runs[at, 1] = low, high
    return slots, bounds, runs


@compiled
def _sort_keys(intervals: Intervals, run: Positions) -> tuple[Doubles, NDArray[np.uint8]]:
    """Bounds are tight only where neighbours fail for the same reason, so each kind of interval stands apart.

    Intervals that never end go by their fraud's time. Others go by their beginning, as in an interval tree.
    """
    places, kinds = np.empty(len(run)), np.empty(len(run), np.uint8)
    for at in range(len(run)):
        interval = intervals[run[at]]
        ends, is_replaced, waits = interval.end < np.inf, interval.sent_until < np.inf, interval.sent_from > 0
        kinds[at] = 4 * (not ends) + 2 * (not is_replaced) + waits
        if ends:
            places[at] = interval.start
        elif is_replaced and waits:
            places[at] = interval.sent_from
        else:
            places[at] = interval.time
    return places, kinds


@compiled
def _newer(one: Any, other: Any) -> bool:
    """The id settles ties, so that the order of arrival does not."""
    newer: bool = one.time > other.time or (one.time == other.time and one.id > other.id)
    return newer


@compiled
def _widen(bounds: Any, interval: Any) -> None:
    if _newer(interval, bounds):
        bounds.time, bounds.id = interval.time, interval.id
    bounds.start, bounds.end = min(bounds.start, interval.start), max(bounds.end, interval.end)
    bounds.sent_from = min(bounds.sent_from, interval.sent_from)
    bounds.sent_until = max(bounds.sent_until, interval.sent_until)


@compiled
def _node(low: int, high: int) -> int:
    return (low + high) // 2 // _SLOTS_PER_NODE


@compiled
def _bound_range(slots: Positions, bounds: Intervals, intervals: Intervals, low: int, high: int) -> None:
    """From the bounds of its halves, or in a leaf from the intervals that have not been removed."""
    node, middle = _node(low, high), (low + high) // 2
    bounds[node] = intervals[_NOTHING]
    if high - low > _LEAF:
        _widen(bounds[node], bounds[_node(low, middle)])
        _widen(bounds[node], bounds[_node(middle, high)])
        return
    for at in range(low, high):
        if intervals[slots[at]].end == -np.inf:
            slots[at] = _NOTHING
        _widen(bounds[node], intervals[slots[at]])


@compiled
def _bound(slots: Positions, bounds: Intervals, intervals: Intervals, low: int, high: int) -> None:
    for end in range(low + _LEAF, high + 1, _LEAF):
        width = _LEAF
        while (end - low) % width == 0:
            _bound_range(slots, bounds, intervals, end - width, end)
            width *= 2


@compiled
def _holds(interval: Any, now: float, sent: float, horizon: float) -> bool:
    holds: bool = (
        interval.start <= now < interval.end
        and interval.sent_from <= sent < interval.sent_until
        and now - interval.time <= horizon
    )
    return holds


@compiled
def _search(
    arrays: Any,
    slots: Positions,
    bounds: Intervals,
    intervals: Intervals,
    keys: Integers,
    time: Doubles,
    sent: Doubles,
    own: Integers,
    horizon: float,
    found: Positions,
    counts: Positions,
) -> None:
    most = found.shape[2]
    lows, highs = np.empty(64, np.int64), np.empty(64, np.int64)  # A stack of the ranges left to search.
    for cell in range(keys.size):
        row, link = divmod(cell, keys.shape[1])
        head = _head(arrays, keys[row, link]) if keys[row, link] else 0
        left, count, own_id = slots[head] if head else 0, 0, intervals[own[row]].id
        while left:
            rest = left // _LEAF * _LEAF if left % _LEAF else left & (left - 1)
            run_low, run_size, left = head + 1 + rest, left - rest, rest
            lows[0], highs[0], stacked = run_low, run_low + run_size, 1
            while stacked:
                stacked -= 1
                low, high = lows[stacked], highs[stacked]
                if high - low >= _LEAF:
                    node = bounds[_node(low, high)]
                    if not _holds(node, time[row], sent[row], horizon):
                        continue
                    if count == most and not _newer(node, intervals[found[row, link, most - 1]]):
                        continue
                if high - low > _LEAF:
                    # The half with the newest fraud goes on top, as its finds may spare the other.
                    middle = (low + high) // 2
                    upper = int(_newer(bounds[_node(middle, high)], bounds[_node(low, middle)]))
                    lows[stacked + upper], highs[stacked + upper] = middle, high
                    lows[stacked + 1 - upper], highs[stacked + 1 - upper] = low, middle
                    stacked += 2
                    continue
                has_removed = False
                for slot in range(high - 1, low - 1, -1):
                    interval = intervals[slots[slot]]
                    if not _holds(interval, time[row], sent[row], horizon) or interval.id == own_id:
                        has_removed |= interval.end == -np.inf and slots[slot] != _NOTHING
                        continue
                    at = count
                    while at and _newer(interval, intervals[found[row, link, at - 1]]):
                        if at < most:
                            found[row, link, at] = found[row, link, at - 1]
                        at -= 1
                    if at < most:
                        found[row, link, at], count = slots[slot], min(count + 1, most)
                width = _LEAF
                while has_removed and width <= run_size:
                    first = low - (low - run_low) % width
                    _bound_range(slots, bounds, intervals, first, first + width)
                    width *= 2
        counts[row, link] = count
