"""Past-only history of each client and partition key: a small state, advanced in one compiled pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY, HOUR
from features.compiled import compiled
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Rows

States = NDArray[Any]
"""Keys by two lives. The second is empty, or holds what came after a gap longer than the horizon."""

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


class History:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        tracked = len(profile.tracked)
        # Most clients have made one transaction, which leaves all after `count` at zero, and so unstored.
        self.life = np.dtype(
            [
                ("latest", "<f8"),
                ("amount", "<f4"),
                ("mean", "<f4"),
                ("means", "<f4", (max(tracked, 1),)),
                ("seen", "u1", (max(tracked, 1),)),
                ("count", "<u4"),
                ("span", "<f8"),  # From the first transaction to the latest.
                ("variance", "<f4"),
                ("recent", "<f4", (len(WINDOWS),)),  # The counts as the latest transaction saw them.
            ]
        )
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
        tracked = rows.numbers[:, [rows.schema.position[column] for column in self.profile.tracked]]
        features = np.full((*slots.shape, len(self.words)), np.nan, np.float32)
        horizon = self.profile.horizon_seconds
        _advance(rows.time, rows.amount, np.ascontiguousarray(tracked), slots, states, horizon, features)
        return features.reshape(len(rows), len(self.names))

    def unpack(self, stored: list[bytes]) -> States:
        return np.array(stored, self._bytes).view(self.life).reshape(-1, 2)

    def pack(self, states: States) -> list[bytes]:
        """Trailing zeros are dropped, so an empty second life takes no room."""
        packed: list[bytes] = states.reshape(-1).view(self._bytes).tolist()
        return packed

    @property
    def _bytes(self) -> str:
        return f"S{2 * self.life.itemsize}"


@compiled
def _advance(
    time: Doubles,
    amount: Doubles,
    tracked: Floats,
    slots: Integers,
    states: States,
    horizon: float,
    out: Floats,
) -> None:
    empty = np.zeros(1, states.dtype)[0]
    for row in range(len(time)):
        for key in range(slots.shape[1]):
            lives = states[slots[row, key]]
            # After a long gap history restarts, but the old life goes only when a second event bears the
            # new time out. So one absurd time spoils nothing.
            if lives[0].count and abs(time[row] - lives[0].latest) > horizon:
                confirmed = lives[1].count and abs(time[row] - lives[1].latest) <= horizon
                if confirmed:
                    lives[0] = lives[1]
                lives[1] = empty
                life = lives[0 if confirmed else 1]
            else:
                lives[1] = empty
                life = lives[0]
            _read(life, time[row], amount[row], tracked[row], out[row, key])
            _add(life, time[row], amount[row], tracked[row], out[row, key])


@compiled
def _read(life: Any, time: float, amount: float, tracked: Floats, out: Floats) -> None:
    gap = max(time - life.latest, 0.0)
    out[TRANSACTIONS] = life.count
    for window in range(len(WINDOWS)):
        weight = life.recent[window] + np.float32(life.count > 0)
        out[RECENT + window] = weight * np.exp(-gap / WINDOWS[window])
    if life.count == 0:
        return
    out[SINCE_FIRST] = max(time - life.latest + life.span, 0.0)
    out[SINCE_LATEST] = gap
    out[MEAN] = life.mean
    # A cent keeps the ratios finite: XGBoost refuses infinity.
    out[TO_MEAN] = amount / max(abs(life.mean), 0.01)
    out[TO_LATEST] = amount / max(abs(life.amount), 0.01)
    if life.count > 1:
        out[SPREAD] = np.sqrt(life.variance)
        out[DEVIATIONS] = (amount - life.mean) / max(out[SPREAD], 0.01)
    for column in range(len(tracked)):
        if life.seen[column]:
            out[TRACKED + 2 * column] = life.means[column]
            out[TRACKED + 2 * column + 1] = tracked[column] - life.means[column]


@compiled
def _add(life: Any, time: float, amount: float, tracked: Floats, read: Floats) -> None:
    if life.count:
        life.span += time - life.latest
    life.count += 1
    # Not the greater of the two: a time far ahead would freeze the gaps until the clock caught up.
    life.latest = time
    life.amount = amount
    step = amount - life.mean
    life.mean += step / life.count
    life.variance = max(life.variance + (step * (amount - life.mean) - life.variance) / life.count, 0.0)
    for window in range(len(WINDOWS)):
        life.recent[window] = read[RECENT + window]
    for column in range(len(tracked)):
        if not np.isnan(tracked[column]):
            # Past 255 values the mean becomes a moving one.
            life.seen[column] = min(life.seen[column] + 1, 255)
            life.means[column] += (tracked[column] - life.means[column]) / life.seen[column]
