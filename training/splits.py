"""Which rows train and which test: by time, with a gap in which the training rows' labels would arrive."""

import math
from dataclasses import dataclass

import numpy as np

from features.clock import DAY, describe_span
from features.errors import BadInput
from features.rows import Doubles, Integers
from training.dataset import Dataset
from training.recipe import Recipe

TRAINING_SHARE = 0.8
FEWEST = 5
"""Of each class among the training rows."""
_MANY_DAYS = 10
"""A file this long is cut at midnight, so that a day option can name the cut."""


@dataclass(frozen=True)
class Split:
    """Rows that have a label, in time order. The training rows are the fitting and the validation rows."""

    fit: Integers
    validation: Integers
    test: Integers
    gap: float
    """Seconds kept free between the training and the test rows."""
    notices: tuple[str, ...]

    @property
    def train(self) -> Integers:
        return np.concatenate([self.fit, self.validation])


def split_rows(data: Dataset, recipe: Recipe) -> Split:
    end, start, notices = _bounds(data.time, recipe)
    labelled = ~np.isnan(data.is_fraud)
    if unknown := int((~labelled).sum()):
        notices.append(f"{unknown:,} rows have no label, so they neither train nor test.")
    train = np.flatnonzero(labelled & (data.time < end))
    test = np.flatnonzero(labelled & (data.time >= start))
    _check(data, train, recipe)
    if not len(test) and not recipe.final:
        last = data.profile.clock.describe(data.time[-1])
        notices.append(f"No rows are left to test on: {data.name} ends at {last}.")
    # The cut moves if it would leave either side with hardly any of a class.
    cut = int(len(train) * TRAINING_SHARE)
    for label in (0, 1):
        places = np.flatnonzero(data.is_fraud[train] == label)
        cut = int(np.clip(cut, places[len(places) // 2], places[-max(2, len(places) // 10)]))
    if any(np.ptp(data.is_fraud[part]) == 0 for part in (train[:cut], train[cut:])):
        raise BadInput(
            f"The training rows of {data.name} hold one class first and the other after it. "
            f"Training needs both through time: check that {data.profile.time} holds the real times."
        )
    return Split(train[:cut], train[cut:], test, start - end if len(test) else 0.0, tuple(notices))


def _bounds(time: Doubles, recipe: Recipe) -> tuple[float, float, list[str]]:
    """The second before which rows train, the second from which they test, and what gave way."""
    delay = recipe.label_delay or 0.0
    end = None if recipe.train_until is None else (recipe.train_until + 1.0) * DAY
    start = None if recipe.test_from is None else recipe.test_from * float(DAY)
    if recipe.final:
        ripe = math.nextafter(time[-1] - delay, math.inf)
        return min(ripe, math.inf if end is None else end), math.inf, []
    gap = delay if recipe.gap else 0.0
    whole_days = recipe.gap and time[-1] - time[0] >= _MANY_DAYS * DAY
    if end is not None and start is not None:
        fits = start - end >= gap
    elif end is not None:
        start = math.ceil((end + gap) / DAY) * float(DAY)
        if not (fits := bool(start <= time[-1] or end > time[-1])):
            start = end
    else:
        if start is None:
            start = float(time[int(len(time) * TRAINING_SHARE)])
            start = start // DAY * DAY if whole_days and start // DAY * DAY > time[len(time) // 2] else start
        # A gap is not worth more than half of the rows that could train.
        fits = bool(np.searchsorted(time, start - gap) >= np.searchsorted(time, start) / 2)
        end = start - gap if fits else start
    notice = (
        f"There is no room for a gap of {describe_span(gap)} between the training and the test rows. "
        "The figures assume that labels come sooner, so they may flatter the model."
    )
    return end, start, [] if fits else [notice]


def _check(data: Dataset, train: Integers, recipe: Recipe) -> None:
    frauds, clock = int(data.is_fraud[train].sum()), data.profile.clock
    if min(frauds, len(train) - frauds) >= FEWEST:
        return
    if len(classes := np.unique(data.is_fraud[~np.isnan(data.is_fraud)])) < 2:
        found = f"is {classes[0]:.0f} on every row" if len(classes) else "is empty"
        raise BadInput(
            f"{data.name}: {data.profile.label} {found}. "
            "Training needs both classes: frauds (1) and legitimate transactions (0)."
        )
    cure = "a shorter --label-delay" if recipe.final else "a later --train-until"
    raise BadInput(
        f"The training rows of {data.name} hold {frauds:,} frauds and {len(train) - frauds:,} legitimate "
        f"transactions, and training needs at least {FEWEST} of each. The file runs from "
        f"{clock.describe(data.time[0])} to {clock.describe(data.time[-1])}. Give more rows, or {cure}."
    )
