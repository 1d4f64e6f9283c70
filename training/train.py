"""From a file of transactions to a sealed bundle and its evaluation."""

from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from features.clock import DAY
from features.files import TransactionFile
from scoring.booster import xgboost
from scoring.bundle import Bundle, Manifest, seal
from training.candidates import prepare
from training.dataset import Dataset, read_dataset
from training.evaluation import Evaluation, Tested, evaluate
from training.examples import examples_of
from training.fitting import check_params, fit, gains
from training.imbalance import rebalance
from training.methods import Report
from training.recipe import Recipe
from training.thresholds import calibrate, choose_policy


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    evaluation: Evaluation
    test: Tested
    importance: dict[str, float]
    """Each kept feature's share of the gain, the largest first."""
    dropped: dict[str, str]
    """Why each other feature was left out."""
    test_day: int | None
    """The day of the first test row."""
    notices: tuple[str, ...]


def train(file: TransactionFile, recipe: Recipe, report: Report) -> Trained:
    check_params(recipe.params)
    return train_on(read_dataset(file, recipe, report), recipe, report)


def train_on(data: Dataset, recipe: Recipe, report: Report) -> Trained:
    prepared = prepare(data, recipe, report)
    split, features = prepared.split, prepared.features
    held, is_fraud = prepared.matrix(split.validation), data.is_fraud[split.validation]
    seen = examples_of(data, split.fit, recipe)
    rows = rebalance(recipe.imbalance, *prepared.labelled(seen), features, report)
    booster = fit(
        rows, recipe.params, recipe.trees, partial(report, "Fitting"), (held, is_fraud, np.ones(len(held)))
    )
    margins = booster.inplace_predict(held, predict_type="margin").astype(np.float64)
    weights = data.weights(split.validation, recipe.legitimate_weight)
    calibration = calibrate(margins, is_fraud, weights)
    scores = calibration.probability(margins).round(9)
    policy = choose_policy(recipe, scores, is_fraud, weights, data.time[split.validation])
    needed = {column for f in features for source in f.sources for column in data.sources.columns(source)}
    uses_labels = any(f.sources[0].startswith("known:") for f in features)
    manifest = Manifest(
        profile=data.profile,
        columns=tuple(column for column in data.columns if column in needed),
        features=features,
        calibration=calibration,
        policy=policy,
        label_delay=recipe.label_delay if uses_labels else None,
    )
    sealed = partial(
        seal, model=booster.save_raw("ubj"), tables=prepared.tables, xgboost_version=xgboost.__version__
    )
    evaluation, tested = evaluate(sealed(manifest), data, split, recipe, report)
    bundle = sealed(msgspec.structs.replace(manifest, metrics=msgspec.to_builtins(evaluation)))
    importance = dict(
        sorted(zip((f.name for f in features), gains(booster).tolist(), strict=True), key=lambda p: -p[1])
    )
    test_day = int(tested.time[0] // DAY) if len(tested.time) else None
    return Trained(bundle, evaluation, tested, importance, prepared.dropped, test_day, split.notices)
