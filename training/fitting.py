"""XGBoost's training, with progress and with its errors in words."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from features.errors import BadInput
from features.rows import Doubles, Floats
from scoring.booster import xgboost
from scoring.forest import Forest

DEFAULTS: dict[str, str | float] = {
    "objective": "binary:logistic",
    "eval_metric": "logloss",
    "max_depth": 8,
    "eta": 0.05,
    "subsample": 0.8,
    "colsample_bytree": 0.3,
    "max_bin": 128,
    "seed": 0,
}
PATIENCE = 50

Labelled = tuple[Floats, Floats, Floats]
"""A matrix, with its labels and weights."""


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, report: Callable[[float], None], trees: int) -> None:
        self.report, self.trees = report, trees

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.report((epoch + 1) / self.trees)
        return False


def fit(
    rows: Labelled,
    params: Mapping[str, str | float],
    trees: int,
    report: Callable[[float], None],
    validation: Labelled | None = None,
) -> xgboost.Booster:
    """With validation rows, it keeps only the trees up to the one at which they scored best."""
    params = DEFAULTS | dict(params)
    bins = int(params["max_bin"])
    training = xgboost.QuantileDMatrix(rows[0], rows[1], weight=rows[2], max_bin=bins)
    if validation is None:
        return xgboost.train(params, training, trees, callbacks=[_Progress(report, trees)])
    held = xgboost.DMatrix(validation[0], validation[1], weight=validation[2])
    stopping = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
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


def check_params(params: Mapping[str, str | float]) -> None:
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
        Forest(fit(rows, params, 1, lambda _: None, rows))


@contextmanager
def _refusing() -> Iterator[None]:
    """XGBoost only warns of a name that it does not know."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield
    except (ValueError, TypeError, UserWarning) as error:
        cause = re.sub(r"\[\d\d:\d\d:\d\d\].*?:\d+: ", "", str(error).split("Stack trace")[0])
        raise BadInput(f"XGBoost refuses --param: {' '.join(cause.split())}") from None
