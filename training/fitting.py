"""XGBoost's training, with progress and with its errors in words."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from features.encoders import Feature
from features.errors import BadInput
from features.rows import Doubles, Floats
from scoring.booster import xgboost
from scoring.forest import Forest

DEFAULTS: dict[str, str | float] = {
    "objective": "binary:logistic",
    "eval_metric": "logloss",
    "max_depth": 10,
    "eta": 0.05,
    "subsample": 0.8,
    "colsample_bynode": 0.4,
    "min_child_weight": 0.3,
    "lambda": 6,
    "max_bin": 256,
    "seed": 0,
}
PATIENCE = 100
"""Trees grown past the best validation loss. They stay, as precision goes on rising for a while."""
_ALIASES = {"learning_rate": "eta", "reg_lambda": "lambda", "random_state": "seed"}
_RESERVED = ("monotone_constraints", "updater", "process_type")
"""Each could undo the constraints under which a confirmed fraud never lowers a score."""
_STEPS = 2 ** (np.arange(-192, 1) / 16)
"""The shares of its cap at which trees may split an age. They are fewer than XGBoost's bins."""
_WITHOUT_LABELS = {"max_depth": 12, "eta": 0.025, "lambda": 1, "min_child_weight": 1}
"""With no known frauds to lean on, slower and deeper trees did better on validation days."""
_FEW_FRAUDS = 3000
"""With fewer, trees are smaller."""

Params = Mapping[str, str | float]
Labelled = tuple[Floats, Floats, Floats]
"""A matrix, with its labels and weights."""


class _TreeCounter(xgboost.callback.TrainingCallback):
    def __init__(self, progress: Callable[[float], None], trees: int) -> None:
        self.progress, self.trees = progress, trees

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.progress((epoch + 1) / self.trees)
        return False


def parameters(features: Sequence[Feature], frauds: int, given: Params) -> Params:
    """The defaults for these features and so many training frauds, under those that the user gave."""
    # A small share of a few features would leave most trees without the one that matters.
    own: Params = {"colsample_bytree": min(max(0.35, 24 / len(features)), 1)}
    if not any(feature.direction for feature in features):
        own = {**own, **_WITHOUT_LABELS}
    if frauds < _FEW_FRAUDS:
        own = {
            "max_depth": 8,
            "lambda": 10,
            "colsample_bytree": min(max(0.25, 16 / len(features)), 0.8),
            "colsample_bynode": 1,
        }
    chosen = {_ALIASES.get(name, name): value for name, value in given.items()}
    directions = ",".join(str(feature.direction) for feature in features)
    return {**DEFAULTS, **own, **chosen, "monotone_constraints": f"({directions})"}


def with_gaps(matrix: Floats, features: Sequence[Feature]) -> Floats:
    """Puts back, in place, the missing values that the encoder filled in. `fit` fills them in again.

    Selection and balancing would take a filled value for a quantity: SMOTE would make up half a fraud.
    """
    for column, feature in zip(matrix.T, features, strict=True):
        if feature.missing is not None:
            column[column == feature.missing] = np.nan
    return matrix


def _in_steps(matrix: Floats, features: Sequence[Feature]) -> None:
    """Fills in what is missing, and rounds each age down, which changes no split at a step.

    XGBoost bins by quantiles. Most rows have no known fraud, so it would leave few bins for those that have,
    and put the oldest frauds in one with none.
    """
    for column, feature in zip(matrix.T, features, strict=True):
        if feature.missing == 0:
            np.nan_to_num(column, copy=False)
        elif feature.missing is not None:
            steps = np.array([0, *(feature.missing * _STEPS)], np.float32)
            column[:] = steps[steps.searchsorted(np.fmin(column, steps[-1]), "right").clip(1) - 1]


def fit(
    rows: Labelled,
    features: Sequence[Feature],
    params: Params,
    trees: int,
    progress: Callable[[float], None],
    validation: Labelled | None = None,
) -> xgboost.Booster:
    """Changes `rows`. With validation rows, it stops once they have not scored better for PATIENCE trees."""
    _in_steps(rows[0], features)
    # Known frauds are rare and telling, so a tree is more often offered them.
    offers = [1 + abs(feature.direction) for feature in features]
    training = xgboost.QuantileDMatrix(
        rows[0], rows[1], weight=rows[2], feature_weights=offers, max_bin=int(params["max_bin"])
    )
    # On few rows, threads spend more on waiting for each other than they save.
    params = {"nthread": 1 if len(rows[1]) < 20_000 else 0, **params}
    del rows  # XGBoost has its own copy, and the fit is when memory peaks.
    if validation is None:
        return xgboost.train(params, training, trees, callbacks=[_TreeCounter(progress, trees)])
    held = xgboost.DMatrix(validation[0], validation[1], weight=validation[2])
    stopping = xgboost.callback.EarlyStopping(rounds=PATIENCE)
    callbacks = [_TreeCounter(progress, trees), stopping]
    return xgboost.train(
        params, training, trees, evals=[(held, "held")], verbose_eval=False, callbacks=callbacks
    )


def gains(booster: xgboost.Booster) -> Doubles:
    """Each feature's share of all that the splits gained."""
    scores = booster.get_score(importance_type="total_gain")
    totals = np.array([scores.get(f"f{at}", 0.0) for at in range(booster.num_features())], np.float64)
    shares: Doubles = totals / max(totals.sum(), 1e-12)
    return shares


def check_params(params: Params) -> None:
    """Tries the parameters on a few rows, so that a mistake is found before the long work."""
    if not params:
        return
    if (DEFAULTS | dict(params))["objective"] != DEFAULTS["objective"]:
        raise BadInput(
            f"--param: the objective must stay {DEFAULTS['objective']}, as scores are probabilities."
        )
    if reserved := [name for name in _RESERVED if name in params]:
        raise BadInput(f"--param: {reserved[0]} cannot be set, or a confirmed fraud could lower a score.")
    labels = np.arange(8, dtype=np.float32) % 2
    rows = labels[:, None], labels, np.ones(8, np.float32)
    with _refusing():
        features = [Feature("x", "value", ("x",))]
        Forest(fit(rows, features, parameters(features, 4, params), 1, lambda _: None, rows))


@contextmanager
def _refusing() -> Iterator[None]:
    """XGBoost only warns of a name that it does not know."""
    try:
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            yield
        if unused := [str(warning.message) for warning in heard if "not used" in str(warning.message)]:
            raise ValueError(unused[0])
    except (ValueError, TypeError) as error:
        cause = re.sub(r"\[\d\d:\d\d:\d\d\].*?:\d+: ", "", str(error).split("Stack trace")[0])
        raise BadInput(f"XGBoost refuses --param: {' '.join(cause.split())}") from None
