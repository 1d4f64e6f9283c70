"""Confirmed frauds, indexed by link key, as they were known at any moment of event time."""

import sys
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from features.clock import DAY
from features.compiled import compiled
from features.families import fraud_ages
from features.families.fraud_index import INTERVAL, FraudIndex, Intervals, Positions
from features.labels import Interval
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Rows
from features.values import token_of

MOST = 32
"""A row sees only the newest so many frauds of a key, which bounds its cost."""

STATISTICS = ("frauds", "since_latest", "since_earliest", "recent", "amount_gap", "likeness")
"""Of each key. Ages run from the fraud and not from its report, so the feed's delay does not change them."""
FRAUDS, SINCE_LATEST, SINCE_EARLIEST, RECENT, AMOUNT_GAP, LIKENESS = range(len(STATISTICS))
FADING = 14.0 * DAY

LINK_BYTES = 6
"""Records keep this much of each key, since they stay for the whole horizon."""
_LINK_MASK = (1 << 8 * LINK_BYTES) - 1
_EVERY_FRAUD = 2
"""The key under which all frauds stand. Real keys are odd."""
_PIECE = 1024
"""Rows are read in pieces of this many, which bounds the memory that their finds take."""


class ConfirmedFraud(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All that is known of one labelled transaction. It replaces any earlier entry with its id."""

    id: str
    time: float
    amount: float
    links: bytes
    intervals: list[Interval]


def pack_links(keys: Integers) -> list[bytes]:
    """Each row's keys, cut to LINK_BYTES, without the zeros of those that are absent at the end."""
    cut = np.ascontiguousarray(keys.view(np.uint8).reshape(*keys.shape, 8)[:, :, :LINK_BYTES])
    packed: list[bytes] = cut.reshape(-1).view(f"S{keys.shape[1] * LINK_BYTES}").tolist()
    return packed


def client_link(links: bytes) -> bytes:
    """The client's part of packed links. If no link follows it, packing has cut its own last zeros too."""
    return links[:LINK_BYTES].ljust(LINK_BYTES, b"\0")


class ConfirmedFrauds:
    def __init__(self, profile: Profile, frauds: Iterable[ConfirmedFraud] = ()) -> None:
        self.profile = profile
        self._feed = len(profile.keys) * len(STATISTICS)
        self._width = self._feed + 1 + fraud_ages.width(len(profile.keys))
        self._index = FraudIndex(len(profile.keys) + 1)
        self._first_interval: dict[str, int] = {}
        """By id, a position in the index."""
        self._owners = [ConfirmedFraud("", 0, 0, b"", [])]
        """The fraud at each position. The index leaves the first unused."""
        self._shared = np.zeros(0, np.uint8)
        self.add(frauds)

    def __len__(self) -> int:
        return len(self._first_interval)

    def add(self, frauds: Iterable[ConfirmedFraud]) -> None:
        begin = len(self._owners)
        new: list[Interval] = []
        replaced: list[int] = []
        for fraud in frauds:
            if first := self._first_interval.get(fraud.id):
                if (old := self._owners[first]) == fraud:
                    continue
                replaced += range(first, first + len(old.intervals))
                del self._first_interval[fraud.id]
            if fraud.intervals:
                self._first_interval[fraud.id] = len(self._owners)
                self._owners += [fraud] * len(fraud.intervals)
                new += fraud.intervals
        if owners := self._owners[begin:]:
            intervals = (
                (token_of(fraud.id), fraud.time, fraud.amount, s.start, s.end, s.sent_from, s.sent_until)
                for fraud, s in zip(owners, new, strict=True)
            )
            self._index.add(np.fromiter(intervals, INTERVAL, len(new)), self._keys_of(owners))
        if replaced:
            self._index.remove(replaced)

    def _keys_of(self, frauds: list[ConfirmedFraud]) -> Integers:
        count = len(self.profile.keys)
        packed = np.array([fraud.links for fraud in frauds], f"S{count * LINK_BYTES}").view(np.uint8)
        keys = np.zeros((len(frauds), count + 1), np.int64)
        keys.view(np.uint8).reshape(*keys.shape, 8)[:, :-1, :LINK_BYTES] = packed.reshape(
            -1, count, LINK_BYTES
        )
        keys[:, -1] = _EVERY_FRAUD
        return keys

    def read(
        self,
        ids: Sequence[str],
        time: Doubles,
        amount: Doubles,
        keys: Integers,
        sent: Doubles | None = None,
        trust_runs: bool = False,
    ) -> tuple[Floats, Integers]:
        """The numbers of the `KnownFraud` family, and for each key a handle on its latest report, or -1.

        They are each key's STATISTICS, the age of the newest fraud on any key, and then `fraud_ages`.
        `sent` is each row's Kafka timestamp in epoch seconds. With None, the rows come after every label.
        `trust_runs` tells how long runs of fraud really are even for a client that has a confirmed fraud.
        """
        features = np.full((len(ids), self._width), np.nan, np.float32)
        latest = np.full(keys.shape, -1, np.int64)
        sent = np.full(len(ids), sys.float_info.max) if sent is None else sent
        # A transaction that is scored again must not find its own label.
        first = self._first_interval.get
        own = np.array([first(id_, 0) for id_ in ids], np.int64)
        intervals = self._index.intervals
        if len(self._shared) < len(intervals):
            self._shared = np.zeros(len(intervals), np.uint8)
        feed = self._feed
        for start in range(0, len(ids), _PIECE):
            at = slice(start, start + _PIECE)
            moment = time[at], sent[at], own[at], self.profile.horizon_seconds
            links, out = keys[at] & _LINK_MASK, features[at]
            newest, heard = self._index.newest(np.full((len(links), 1), _EVERY_FRAUD), *moment, 1)
            found, counts = self._index.newest(links, *moment, MOST)
            met = found, counts, links, time[at], amount[at]
            _sum_up(intervals, newest, heard, *met, self._shared, out, latest[at])
            fraud_ages.read_ages(
                intervals, self._index.keys, *met, out[:, feed], trust_runs, out[:, feed + 1 :]
            )
        return features, latest

    def of(self, rows: Rows, keys: Integers, sent: Doubles | None = None) -> tuple[Floats, Integers]:
        return self.read(rows.ids, rows.time, rows.amount, keys, sent)

    def report(self, handle: int) -> tuple[ConfirmedFraud, Interval]:
        """A handle holds until the next `add`."""
        fraud = self._owners[handle]
        return fraud, fraud.intervals[handle - self._first_interval[fraud.id]]


@compiled
def _sum_up(
    intervals: Intervals,
    newest: Positions,
    heard: Positions,
    found: Positions,
    counts: Positions,
    keys: Integers,
    time: Doubles,
    amount: Doubles,
    shared: NDArray[np.uint8],
    out: Floats,
    latest: Integers,
) -> None:
    """`shared` is room to count how many of a row's keys met each interval. It comes and is left all zero."""
    links, width = keys.shape[1], LIKENESS + 1
    for row in range(len(time)):
        if not heard[row, 0]:
            continue
        out[row, links * width] = time[row] - intervals[newest[row, 0, 0]].time
        for link in range(links):
            for at in range(counts[row, link]):
                shared[found[row, link, at]] += 1
        for link in range(links):
            if keys[row, link] == 0:
                continue
            first, count = link * width, counts[row, link]
            recent, gap, likeness, reported = 0.0, np.inf, 0, -np.inf
            for at in range(count):
                position = found[row, link, at]
                interval = intervals[position]
                recent += 1 / (1 + ((time[row] - interval.time) / FADING) ** 2)
                size = max(abs(amount[row]), abs(interval.amount), 0.01)
                gap = min(gap, abs(amount[row] - interval.amount) / size)
                likeness = max(likeness, shared[position])
                if interval.start > reported:
                    reported, latest[row, link] = interval.start, position
            out[row, first + FRAUDS], out[row, first + RECENT] = count, recent
            if count:
                out[row, first + SINCE_LATEST] = time[row] - intervals[found[row, link, 0]].time
                out[row, first + SINCE_EARLIEST] = time[row] - intervals[found[row, link, count - 1]].time
                out[row, first + AMOUNT_GAP], out[row, first + LIKENESS] = gap, likeness
        for link in range(links):
            for at in range(counts[row, link]):
                shared[found[row, link, at]] = 0
