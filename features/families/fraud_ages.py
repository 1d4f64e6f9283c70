"""What a model may learn from confirmed fraud: how long ago the newest fraud of some kind was made.

Two things follow from measuring only ages.

A further confirmed fraud can make no age greater. So under a model that scores younger ages no lower, a
confirmed fraud never lowers a score. Two signs do reassure, though: that labels are coming in, and that a
key's run of frauds is old enough to be ending. A client with a confirmed fraud gets the benefit of neither.

"The fourth newest fraud is under 10 days old" counts frauds in a window, which the model chooses itself.
Unlike a count over the whole horizon, it means the same in a deployment's first month and in its sixth.
"""

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY
from features.compiled import compiled
from features.rows import Doubles, Floats, Integers

RANKS = (2, 4, 16)
STATISTICS = (
    *(f"since_{rank}_frauds" for rank in RANKS),
    "since_like_amount",
    "since_run_began",
    "shared_keys",
)
"""Each key's ages besides that of its newest fraud, and the most keys that one of its frauds shares."""
LIKE_AMOUNT, RUN, MOST_SHARED = range(len(RANKS), len(STATISTICS))
_WIDTH = len(STATISTICS)
SHARED_KEYS = (2, 3, 4, 5, 6, 8)

_LIKE = 0.1
"""Like amounts differ by at most this share of the greater."""
_PAUSE = 10.0 * DAY
"""A longer time with no fraud ends a run."""


def width(keys: int) -> int:
    return keys * _WIDTH + sum(shared <= keys for shared in SHARED_KEYS) + 1


@compiled
def read_ages(
    intervals: NDArray[np.void],
    interval_keys: Integers,
    found: NDArray[np.int32],
    counts: NDArray[np.int32],
    keys: Integers,
    time: Doubles,
    amount: Doubles,
    feed_age: Floats,
    trust_runs: bool,
    out: Floats,
) -> None:
    """Each key's STATISTICS, the ages of the newest frauds with SHARED_KEYS, and the feed's silence.

    Where a key has as many as `found` can hold, any fraud may hide behind the last. Its age then stands in,
    so that pushing a fraud out of sight makes no age greater. Nor does it lower a count of shared keys.
    """
    links, most = keys.shape[1], found.shape[2]
    by_shared, last_seen, most_shared = np.empty(links + 1), np.empty(links), np.empty(links, np.int64)
    for row in range(len(time)):
        now, has_fraud, full = time[row], counts[row, 0] > 0, 0
        by_shared[:], most_shared[:] = np.inf, 0
        for link in range(links):
            first, count, like, began = link * _WIDTH, counts[row, link], np.nan, np.nan
            for at in range(count):
                position = found[row, link, at]
                age, other = now - intervals[position].time, intervals[position].amount
                for column, rank in enumerate(RANKS):
                    if at + 1 == rank:
                        out[row, first + column] = age
                is_like = abs(amount[row] - other) <= _LIKE * max(abs(amount[row]), abs(other))
                if np.isnan(like) and (is_like or at + 1 == most):
                    like = age
                if at == 0 or (age - began <= _PAUSE and (trust_runs or not has_fraud)):
                    began = age
                shared = 0
                for key in range(links):
                    shared += (keys[row, key] != 0) & (keys[row, key] == interval_keys[position, key])
                by_shared[shared] = min(by_shared[shared], age)
                for key in range(links):
                    if keys[row, key] != 0 and keys[row, key] == interval_keys[position, key]:
                        most_shared[key] = max(most_shared[key], shared)
            out[row, first + LIKE_AMOUNT], out[row, first + RUN] = like, began
            if count == most:
                last_seen[full] = now - intervals[found[row, link, most - 1]].time
                full += 1
        for link in range(links):
            if counts[row, link]:
                hidden = full if counts[row, link] == most else 0
                out[row, link * _WIDTH + MOST_SHARED] = max(most_shared[link], hidden)
        for link in range(full):
            shared = 0
            for other_link in range(full):
                shared += last_seen[other_link] <= last_seen[link]
            by_shared[shared] = min(by_shared[shared], last_seen[link])
        for shared in range(links - 1, 0, -1):
            by_shared[shared] = min(by_shared[shared], by_shared[shared + 1])
        for column, shared in enumerate(SHARED_KEYS):
            if shared <= links and by_shared[shared] < np.inf:
                out[row, links * _WIDTH + column] = by_shared[shared]
        out[row, out.shape[1] - 1] = np.nan if has_fraud else feed_age[row]
