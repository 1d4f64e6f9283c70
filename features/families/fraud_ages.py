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
from features.profile import Profile
from features.rows import Doubles, Floats, Integers

RANKS = (2, 4, 16)
WORDS = {
    **{f"since_{rank}_frauds": f"{{key}} had {rank} confirmed frauds within {{span}}" for rank in RANKS},
    "since_like_amount": "within {span}, {key} had a confirmed fraud of a like amount, or very many of any",
    "since_run_began": "the latest run of confirmed frauds of {key} goes back at least {span}",
}
"""The ages of each key, after that of its newest fraud."""
NONE_WORDS = {
    **{f"since_{rank}_frauds": f"fewer than {rank} confirmed frauds are known for {{key}}" for rank in RANKS},
    "since_like_amount": "no confirmed fraud of a like amount is known for {key}",
}
"""For the ages that may be missing although the key has a confirmed fraud."""
LIKE_AMOUNT, RUN = len(RANKS), len(RANKS) + 1
_WIDTH = len(WORDS)
_SHARED_KEYS = (2, 3, 4, 5, 6, 8)
SILENCE = "known:feed:silence"
"""The age of the newest fraud on any key, but missing for a client that has a confirmed fraud."""

_LIKE = 0.1
"""Like amounts differ by at most this share of the greater."""
_PAUSE = 10.0 * DAY
"""A longer time with no fraud ends a run."""


def shared_names(profile: Profile) -> dict[str, int]:
    """The ages of the newest frauds that share several of a row's keys, each with how many."""
    return {f"known:keys:since_{count}_shared": count for count in _SHARED_KEYS if count <= len(profile.keys)}


def names(profile: Profile) -> tuple[str, ...]:
    by_key = (f"known:{key}:{name}" for key in profile.keys for name in WORDS)
    return (*by_key, *shared_names(profile), SILENCE)


@compiled
def read_ages(
    spells: NDArray[np.void],
    spell_keys: Integers,
    found: NDArray[np.int32],
    counts: NDArray[np.int32],
    keys: Integers,
    time: Doubles,
    amount: Doubles,
    feed_age: Floats,
    trust_runs: bool,
    out: Floats,
) -> None:
    """Fills in the columns of `names`, from each key's newest frauds.

    Where a key has as many as `found` can hold, any fraud may hide behind the last. Its age then stands in,
    so that pushing a fraud out of sight makes no age greater.
    """
    links, most = keys.shape[1], found.shape[2]
    by_shared, last_seen = np.empty(links + 1), np.empty(links)
    for row in range(len(time)):
        now, has_fraud, full = time[row], counts[row, 0] > 0, 0
        by_shared[:] = np.inf
        for link in range(links):
            first, count, like, began = link * _WIDTH, counts[row, link], np.nan, np.nan
            for at in range(count):
                position = found[row, link, at]
                age, other = now - spells[position].time, spells[position].amount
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
                    shared += (keys[row, key] != 0) & (keys[row, key] == spell_keys[position, key])
                by_shared[shared] = min(by_shared[shared], age)
            out[row, first + LIKE_AMOUNT], out[row, first + RUN] = like, began
            if count == most:
                last_seen[full] = now - spells[found[row, link, most - 1]].time
                full += 1
        for link in range(full):
            shared = 0
            for other_link in range(full):
                shared += last_seen[other_link] <= last_seen[link]
            by_shared[shared] = min(by_shared[shared], last_seen[link])
        for shared in range(links - 1, 0, -1):
            by_shared[shared] = min(by_shared[shared], by_shared[shared + 1])
        for column, shared in enumerate(_SHARED_KEYS):
            if shared <= links and by_shared[shared] < np.inf:
                out[row, links * _WIDTH + column] = by_shared[shared]
        out[row, out.shape[1] - 1] = np.nan if has_fraud else feed_age[row]
