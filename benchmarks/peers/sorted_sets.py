"""Signals the usual way: one Redis sorted set for each key, with a member for each event, scored by its time.

A batch reads each of its keys once, works out every window with NumPy, and writes each key once. It borrows
the product's expressions, which favours the peer, and does not guard against counting twice.
"""

from collections import defaultdict
from itertools import chain

import numpy as np

from features.families.expressions import Expressions
from features.families.signals import Signals


class SortedSets:
    def __init__(self, profile, redis, prefix):
        self.profile, self.redis, self.prefix = profile, redis, prefix
        self.expressions, self.sent = Expressions(profile), 0
        self.by_key = defaultdict(dict)
        for name, signal in profile.definitions.signals.items():
            self.by_key[signal.by, bool(profile.definitions.sources(name))][name] = signal

    def advance(self, observed, _past):
        rows, names = observed.rows, list(self.profile.signals)
        numbers = observed.recalled[Signals.name] = np.full((len(rows), len(names)), np.nan, np.float32)
        evaluator = self.expressions.on(observed)
        for number, (by, signals) in enumerate(self._groups()):
            codes = np.stack([evaluator.codes(part) for part in by], axis=1)
            at = np.flatnonzero(codes.all(axis=1))
            inputs = list(dict.fromkeys(_input(signal) for signal in signals.values()))
            events = np.stack(
                [rows.time, self.sent + np.arange(len(rows)), *(_values(evaluator, *own) for own in inputs)],
                1,
            )
            keys, places = np.unique(codes[at], axis=0, return_inverse=True)
            sets = [f"{self.prefix}:z{number}:{key}" for key in keys.tolist()]
            window = max(signal.window for signal in signals.values())
            every, owners, own = self._exchange(sets, places.ravel(), events[at], window)
            clock = owners * 1e10 + every[:, 0]
            for name, signal in signals.items():
                starts = clock.searchsorted(clock[own] - signal.window, "right")
                values = every[:, 2 + inputs.index(_input(signal))]
                numbers[at, names.index(name)] = _measure(signal.measure, every[:, 0], values, starts, own)
        self.sent += len(rows)
        return numbers

    def _groups(self):
        """One for each key. Those whose filters read another signal come last."""
        merged = defaultdict(dict)
        for (by, _), signals in sorted(self.by_key.items(), key=lambda pair: pair[0][1]):
            merged[by] = merged.pop(by, {}) | signals
        return merged.items()

    def _exchange(self, sets, places, events, window):
        """All events in reach, sorted by key and time, with each one's key and the places of the new ones."""
        members, oldest = [{} for _ in sets], float(events[:, 0].min(initial=np.inf)) - window
        for place, event, time in zip(places.tolist(), events, events[:, 0].tolist(), strict=True):
            members[place][event.tobytes()] = time
        with self.redis.pipeline(transaction=False) as pipe:
            for name, own in zip(sets, members, strict=True):
                pipe.zrangebyscore(name, oldest, "+inf").zadd(name, own)
            earlier = pipe.execute()[::2]
        stored = np.frombuffer(b"".join(chain.from_iterable(earlier))).reshape(-1, events.shape[1])
        every = np.concatenate([stored, events])
        owners = np.concatenate([np.repeat(np.arange(len(sets)), list(map(len, earlier))), places])
        order = np.lexsort((every[:, 0], owners))
        return every[order], owners[order], order.argsort()[len(stored) :]


def _input(signal):
    return signal.value, signal.where, signal.measure == "distinct"


def _values(evaluator, value, where, is_code):
    if not is_code:
        return np.where(evaluator.holds(where), evaluator.values(value), np.nan)
    codes = evaluator.codes(value)
    return np.where(evaluator.holds(where) & (codes != 0), codes >> 12, np.nan)


def _measure(measure, times, values, starts, own):
    present = ~np.isnan(values)
    counts = np.concatenate([[0], present.cumsum()])
    if measure in ("count", "sum", "mean"):
        sums = np.concatenate([[0], np.nan_to_num(values).cumsum()])
        count, total = counts[own + 1] - counts[starts], sums[own + 1] - sums[starts]
        return count if measure == "count" else total if measure == "sum" else total / np.maximum(count, 1)
    if measure in ("first", "latest"):
        seen, end = np.append(times[present], np.nan), counts[own + (measure == "first")]
        ages = times[own] - seen[counts[starts] if measure == "first" else end - 1]
        return np.where(end > counts[starts], ages, np.nan)
    listed = [value if value == value else None for value in values.tolist()]
    windows = (
        set(listed[start : end + 1]) - {None}
        for start, end in zip(starts.tolist(), own.tolist(), strict=True)
    )
    if measure == "distinct":
        return list(map(len, windows))
    return [(min if measure == "min" else max)(window, default=np.nan) for window in windows]
