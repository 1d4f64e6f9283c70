"""Adds a batch to the states of one group of signals, and reads the signals as it goes."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from features.clock import GRACE
from features.definitions import Definitions, Signal
from features.expressions.evaluator import Evaluator
from features.families import signal_state
from features.families.shared_states import SharedStates, Update
from features.families.tracking import Group, counters_of
from features.keys import mix
from features.rows import Doubles, Floats, Integers, Mask
from features.values import LARGEST, token_of

_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_SMALLEST_NORMAL = 1 << 23


@dataclass(frozen=True)
class ByKey:
    """Some rows of a batch, sorted by key and else in their own order."""

    rows: Integers
    keys: Integers
    ends: Integers
    """Each distinct key, and where its rows end."""

    @classmethod
    def of(cls, keys: Integers) -> ByKey:
        """It leaves out the rows whose key is 0."""
        rows = keys.argsort(kind="stable")[len(keys) - np.count_nonzero(keys) :]
        ordered = keys[rows]
        lasts = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True)[: len(rows)])
        return cls(rows, ordered[lasts], lasts + 1)


class GroupCounter:
    """For those of a group's signals that the definitions hold. The counters of any others stay empty."""

    def __init__(self, group: Group, definitions: Definitions) -> None:
        self.group, self._signals = group, definitions.signals
        self.names = [name for name in self._signals if definitions.digest(name) in group.signals]
        columns = list(dict.fromkeys(counter.column for counter in group.counters))
        layout = [(columns.index(own.column), own.op, own.window) for own in group.counters]
        self._counters, self._width = np.array(layout, signal_state.COUNTER), len(columns)
        self._keep = max(counter.window for counter in group.counters) + GRACE
        own = {name: counters_of(definitions, name) for name in self.names}
        self._inputs = {
            c.column: (columns.index(c.column), name, form) for name in own for form, c in own[name].items()
        }
        outputs = [list(map(group.counters.index, own[name].values())) for name in self.names]
        self._firsts, self._lasts = (np.array([own[at] for own in outputs], np.int64) for at in (0, -1))
        measures = np.array([self._signals[name].measure for name in self.names])
        self._is_mean, self._is_count = measures == "mean", measures == "count"
        self._seed = np.array([token_of(group.name)])

    def keys(self, evaluator: Evaluator) -> Integers:
        """0 where a part is missing."""
        codes = np.stack([evaluator.codes(part) for part in self._signals[self.names[0]].by], axis=1)
        every = np.ones((1, codes.shape[1]), np.bool_)
        return np.where(codes.all(axis=1), mix(codes, every, every, self._seed)[:, 0], 0)

    def inputs(self, evaluator: Evaluator, count: int, shared: dict[str, Floats] | None = None) -> Floats:
        """Rows by the values that the counters read, with NaN where a row does not count.

        Most groups read the same few values, so those of one batch can keep them in `shared`.
        """
        inputs, shared = np.full((count, self._width), np.nan, np.float32), {} if shared is None else shared
        for digest, (column, name, form) in self._inputs.items():
            if digest not in shared:
                shared[digest] = _input(evaluator, self._signals[name], form)
            inputs[:, column] = shared[digest]
        return inputs

    def add(
        self,
        states: SharedStates,
        by_key: ByKey,
        read: Sequence[bytes],
        time: Doubles,
        inputs: Floats,
        amends: Mask | None = None,
    ) -> Doubles:
        """`read` holds the keys' states. Returns `by_key.rows` by `names`.

        A row that `amends` is in its key's state already, and only brings further values.
        """
        rows = by_key.rows
        additions = np.zeros((len(rows), 2 + self._width))
        additions[:, 0], additions[:, 2:] = time[rows], inputs[rows]
        if amends is not None:
            additions[:, 1] = amends[rows]
        stored_ends = np.fromiter(map(len, read), np.int64, len(read)).cumsum() // 8
        stored, version = np.frombuffer(bytearray().join(read)), float(1 + secrets.randbits(52))
        results, new, new_ends = signal_state.advance(
            additions, by_key.ends, stored, stored_ends, self._counters, version
        )
        states.put(
            Update(self.group.name, self._keep, by_key.keys, read, new, new_ends, additions, by_key.ends)
        )
        return self._finished(results)

    def _finished(self, results: Doubles) -> Doubles:
        """A mean is its first counter over its last. Every other signal has one."""
        values = results[:, self._firsts]
        with np.errstate(invalid="ignore"):
            np.divide(values, results[:, self._lasts], out=values, where=self._is_mean)
        return np.rint(values, out=values, where=self._is_count)

    def brought(self, name: str, inputs: Floats) -> Mask:
        """The rows whose inputs count in this signal."""
        return ~np.isnan(inputs[:, self._counters["column"][self._firsts[self.names.index(name)]]])


def _input(evaluator: Evaluator, signal: Signal, form: str) -> Floats:
    counts = evaluator.holds(signal.where)
    if form == "number":
        values = evaluator.values(signal.value).clip(-LARGEST, LARGEST)
    else:
        counts &= (codes := evaluator.codes(signal.value)) != 0
        values = _hashed(codes) if form == "hash" else np.ones(1)
    return np.where(counts, values, np.nan).astype(np.float32)


def _hashed(codes: Integers) -> Floats:
    """30 bits of each code, as a 32-bit float that is neither NaN nor too small to be kept exactly."""
    bits = (codes.view(np.uint64) * _SPREAD >> np.uint64(34)).astype(np.uint32) + _SMALLEST_NORMAL
    return bits.view(np.float32)
