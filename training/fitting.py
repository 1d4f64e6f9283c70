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
_DIRECTIONS = {"frauds": 1, "recent": 1, "likeness": 1, "amount_gap": -1}
_WITHOUT_LABELS = {"max_depth": 12, "eta": 0.025, "lambda": 1, "min_child_weight": 1}
"""With no known frauds to lean on, slower and deeper trees did better on validation days."""
_FEW_FRAUDS = 3000
"""With fewer, trees are smaller, and more known frauds or closer ones may never lower a score."""

Params = Mapping[str, str | float]
Labelled = tuple[Floats, Floats, Floats]
"""A matrix, with its labels and weights."""


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, report: Callable[[float], None], trees: int) -> None:
        self.report, self.trees = report, trees

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.report((epoch + 1) / self.trees)
        return False


def parameters(features: Sequence[Feature], frauds: int, given: Params) -> Params:
    """The defaults for these features and so many training frauds, under those that the user gave."""
    # A small share of a few features would leave most trees without the one that matters.
    own: Params = {"colsample_bytree": min(max(0.35, 24 / len(features)), 1)}
    known = np.array([feature.name.startswith("known:") for feature in features])
    if not known.any():
        own = {**own, **_WITHOUT_LABELS}
    if frauds < _FEW_FRAUDS:
        directions = known * [_DIRECTIONS.get(feature.name.rpartition(":")[2], 0) for feature in features]
        own = {
            "max_depth": 8,
            "lambda": 10,
            "colsample_bytree": min(max(0.25, 16 / len(features)), 0.8),
            "colsample_bynode": 1,
            "monotone_constraints": f"({','.join(map(str, directions))})",
        }
    return {**DEFAULTS, **own, **{_ALIASES.get(name, name): value for name, value in given.items()}}


def fit(
    rows: Labelled,
    features: Sequence[Feature],
    params: Params,
    trees: int,
    report: Callable[[float], None],
    validation: Labelled | None = None,
) -> xgboost.Booster:
    """With validation rows, it stops once they have not scored better for PATIENCE trees."""
    # Known frauds are rare and telling, so a tree is more often offered them.
    offers = [1 + feature.name.startswith("known:") for feature in features]
    training = xgboost.QuantileDMatrix(
        rows[0], rows[1], weight=rows[2], feature_weights=offers, max_bin=int(params["max_bin"])
    )
    # On few rows, threads spend more on waiting for each other than they save.
    params = {"nthread": 1 if len(rows[1]) < 20_000 else 0, **params}
    del rows  # XGBoost has its own copy, and the fit is when memory peaks.
    if validation is None:
        return xgboost.train(params, training, trees, callbacks=[_Progress(report, trees)])
    held = xgboost.DMatrix(validation[0], validation[1], weight=validation[2])
    stopping = xgboost.callback.EarlyStopping(rounds=PATIENCE)
    callbacks = [_Progress(report, trees), stopping]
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
