"""The bounded state behind the signals on one key, and the compiled pass that advances it.

A key's latest transactions are kept one by one, in time order, with the values that its counters read. Each
counter sums up the older ones in buckets of an eighth of its window. A transaction reads what lies before its
own time and then takes its place, so a late one sees no later one, and takes nothing away.

A state is a run of 8-byte words:

| Words | Hold |
| 1 | A version, which changes whenever the state is written whole |
| 1 | How many transactions are held |
| one for each | Their times |
| half a word for each value | Their values, as 32-bit floats |
| only if LATEST are held | For each counter the number of its entries, then each one's two times and value |
| any that follow | Additions that another writer appended: a time, whether it amends, and the values |
"""

import math
from typing import Any

import numpy as np

from features.compiled import borrowing, compiled
from features.rows import Doubles, Floats, Integers

SUM, MIN, MAX, DISTINCT, FIRST, LATEST_TIME = range(6)
COUNTER = np.dtype([("column", "i8"), ("op", "i8"), ("window", "f8")])

LATEST = 32
"""So many transactions of a key are kept one by one, and so many distinct values in a bucket."""
BUCKETS = 8
_MOST_ENTRIES = (2 * BUCKETS + 3) * LATEST
"""Buckets go back two windows, so that a transaction may be a whole window late."""
_FROM, _TIME, _VALUE = _FIELDS = 0, 1, 2
"""An entry's first and latest time, and its value. That of FIRST and LATEST_TIME is a count."""
_HEADER = 2
_SEEN_SLOTS = 2048


@compiled
def advance(
    additions: Doubles, ends: Integers, stored: Doubles, stored_ends: Integers, counters: Any, version: float
) -> tuple[Doubles, Doubles, Integers]:
    """Returns each addition's counters, and the new states with their ends.

    The additions are sorted by key, and `ends` and `stored_ends` tell where each key's rows and state end.
    """
    width = additions.shape[1]
    times, values = np.empty(LATEST), np.zeros((LATEST, width - 2), np.float32)
    entries, sizes = np.empty((len(counters), _MOST_ENTRIES, len(_FIELDS))), np.zeros(len(counters), np.int64)
    seen, marks = np.empty(_SEEN_SLOTS), np.full(_SEEN_SLOTS, -1)
    results, state_ends = np.empty((len(additions), len(counters))), np.empty(len(ends), np.int64)
    states, used = np.empty(len(stored) + len(additions) * (width + _HEADER)), 0
    row = at = 0
    for key in range(len(ends)):
        held, sizes[:] = 0, 0
        if at < stored_ends[key]:
            held, at = _load(stored, at, times, values, entries, sizes)
        for start in range(at, stored_ends[key], width):
            held = _insert(stored[start : start + width], held, times, values, counters, entries, sizes)
        at = stored_ends[key]
        while row < ends[key]:
            for own in range(len(counters)):
                counter, mark = counters[own], row * len(counters) + own
                results[row, own] = _read(
                    additions[row], held, times, values, counter, entries[own], sizes[own], seen, marks, mark
                )
            held = _insert(additions[row], held, times, values, counters, entries, sizes)
            row += 1
        room = _HEADER + held * width + len(sizes) + len(_FIELDS) * sizes.sum()
        if used + room > len(states):
            states = np.concatenate((states, np.empty(len(states) + room)))
        states[used] = version
        state_ends[key] = used = _store(states, used, held, times, values, entries, sizes)
    return results, states[:used], state_ends


@compiled
def _load(
    stored: Doubles, at: int, times: Doubles, values: Floats, entries: Doubles, sizes: Integers
) -> tuple[int, int]:
    held = int(stored[at + 1])
    at += _HEADER
    for event in range(held):
        times[event] = stored[at + event]
    at += held
    count, halves, flat = held * values.shape[1], stored.view(np.float32), values.ravel()
    for value in range(count):
        flat[value] = halves[2 * at + value]
    at += (count + 1) // 2
    for own in range(len(sizes) if held == LATEST else 0):
        sizes[own] = stored[at]
        at += 1
        for entry in range(sizes[own]):
            for field in _FIELDS:
                entries[own, entry, field] = stored[at + field]
            at += len(_FIELDS)
    return held, at


@compiled
def _store(
    states: Doubles, at: int, held: int, times: Doubles, values: Floats, entries: Doubles, sizes: Integers
) -> int:
    states[at + 1] = held
    at += _HEADER
    for event in range(held):
        states[at + event] = times[event]
    at += held
    count, halves, flat = held * values.shape[1], states.view(np.float32), values.ravel()
    for value in range(count + count % 2):
        halves[2 * at + value] = flat[value] if value < count else 0
    at += (count + 1) // 2
    for own in range(len(sizes) if held == LATEST else 0):
        states[at] = sizes[own]
        at += 1
        for entry in range(sizes[own]):
            for field in _FIELDS:
                states[at + field] = entries[own, entry, field]
            at += len(_FIELDS)
    return int(at)


@borrowing
def _insert(
    addition: Doubles,
    held: int,
    times: Doubles,
    values: Floats,
    counters: Any,
    entries: Doubles,
    sizes: Integers,
) -> int:
    """Returns how many are then held. If there was no room, the oldest has gone into the buckets."""
    time, amends, own = addition[0], addition[1], addition[2:]
    place = held
    while place and times[place - 1] > time:
        place -= 1
    if amends and _amend(own, time, place, times, values):
        return held
    if held < LATEST:
        for event in range(held, place, -1):
            _copy_event(times, values, event - 1, event)
        held += 1
    else:
        oldest = min(time, times[0])
        kept_from = times[0] if place == 0 else time if place == 1 else times[1]
        for at in range(len(counters)):
            column = counters[at].column
            value = own[column] if place == 0 else values[0, column]
            sizes[at] = _add_to_buckets(entries[at], sizes[at], counters[at], oldest, value, kept_from)
        if place == 0:
            return held
        place -= 1
        for event in range(place):
            _copy_event(times, values, event + 1, event)
    times[place] = time
    for column in range(len(own)):
        values[place, column] = own[column]
    return held


@borrowing
def _copy_event(times: Doubles, values: Floats, source: int, target: int) -> None:
    times[target] = times[source]
    for column in range(values.shape[1]):
        values[target, column] = values[source, column]


@borrowing
def _amend(own: Doubles, time: float, place: int, times: Doubles, values: Floats) -> bool:
    """Gives the values that a late identity brings to a transaction of that time which lacks them."""
    while place and times[place - 1] == time:
        place -= 1
        lacks = True
        for column in range(len(own)):
            lacks &= np.isnan(own[column]) or np.isnan(values[place, column])
        if lacks:
            for column in range(len(own)):
                values[place, column] = np.fmax(own[column], values[place, column])
            return True
    return False


@borrowing
def _add_to_buckets(
    entries: Doubles, size: int, counter: Any, time: float, value: float, kept_from: float
) -> int:
    """Entries stand in the order of their buckets. Returns how many there are."""
    width, op = counter.window / BUCKETS, counter.op
    expired, oldest = 0, math.floor(kept_from / width) - 2 * BUCKETS - 1
    while expired < size and math.floor(entries[expired, _TIME] / width) < oldest:
        expired += 1
    if expired:
        size -= expired
        for at in range(size):
            _copy_entry(entries, at + expired, at)
    bucket = math.floor(time / width)
    if np.isnan(value) or bucket < oldest:
        return size
    if op in (FIRST, LATEST_TIME):
        op, value = SUM, 1.0
    end = size
    while end and math.floor(entries[end - 1, _TIME] / width) > bucket:
        end -= 1
    at, stalest = end - 1, end - 1
    while at >= 0 and math.floor(entries[at, _TIME] / width) == bucket:
        if op != DISTINCT or entries[at, _VALUE] == value:
            entries[at, _FROM] = min(entries[at, _FROM], time)
            entries[at, _TIME] = max(entries[at, _TIME], time)
            entries[at, _VALUE] = _combine(op, entries[at, _VALUE], value)
            return size
        stalest = at if entries[at, _TIME] <= entries[stalest, _TIME] else stalest
        at -= 1
    if end - 1 - at == LATEST:
        if time >= entries[stalest, _TIME]:
            entries[stalest, _FROM], entries[stalest, _TIME], entries[stalest, _VALUE] = time, time, value
        return size
    for at in range(size, end, -1):
        _copy_entry(entries, at - 1, at)
    entries[end, _FROM], entries[end, _TIME], entries[end, _VALUE] = time, time, value
    return size + 1


@borrowing
def _copy_entry(entries: Doubles, source: int, target: int) -> None:
    for field in _FIELDS:
        entries[target, field] = entries[source, field]


@borrowing
def _combine(op: int, total: float, value: float) -> float:
    if np.isnan(total):
        return value
    if op == SUM:
        return total + value
    return min(total, value) if op in (MIN, FIRST) else max(total, value)


@borrowing
def _read(
    addition: Doubles,
    held: int,
    times: Doubles,
    values: Floats,
    counter: Any,
    entries: Doubles,
    size: int,
    seen: Doubles,
    marks: Integers,
    mark: int,
) -> float:
    """A counter as of an addition's time, with the addition itself. FIRST and LATEST_TIME give an age."""
    now, op, column = addition[0], counter.op, counter.column
    start, is_time = now - counter.window, op in (FIRST, LATEST_TIME)
    if held == LATEST and now < times[0] - counter.window:
        return np.nan  # It is too late for the buckets that are left.
    total = 0.0 if op in (SUM, DISTINCT) else np.nan
    own = addition[2 + column]
    if op != LATEST_TIME and not np.isnan(own):
        total = _count_in(op, total, now if is_time else own, seen, marks, mark)
    for event in range(held - 1, -1, -1):
        if times[event] <= start:
            break
        value = np.float64(values[event, column])
        if times[event] <= now and not np.isnan(value):
            total = _count_in(op, total, times[event] if is_time else value, seen, marks, mark)
    for at in range(size - 1, -1, -1):
        first, time = entries[at, _FROM], entries[at, _TIME]
        if time <= start - counter.window / BUCKETS:
            break
        if time > start and first <= now:
            total = _count_in(op, total, _until(now, op, first, time, entries[at, _VALUE]), seen, marks, mark)
    return now - total if is_time else total


@borrowing
def _until(now: float, op: int, first: float, latest: float, value: float) -> float:
    """What an entry gives a counter. If it reaches past `now`, its transactions count as evenly spread."""
    if op == FIRST:
        return first
    if op == LATEST_TIME:
        return latest if latest <= now else now - (now - first) % ((latest - first) / (value - 1))
    return value * (now - first) / (latest - first) if op == SUM and latest > now else value


@borrowing
def _count_in(op: int, total: float, value: float, seen: Doubles, marks: Integers, mark: int) -> float:
    """`seen` is a hash table of the distinct values so far, in the slots that bear this reading's mark."""
    if op != DISTINCT:
        return _combine(op, total, value)
    slot = np.float32(value).view(np.uint32) % _SEEN_SLOTS
    while marks[slot] == mark:
        if seen[slot] == value:
            return total
        slot = (slot + 1) % _SEEN_SLOTS
    seen[slot], marks[slot] = value, mark
    return total + 1
