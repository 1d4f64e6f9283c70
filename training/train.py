"""From a file of transactions to a sealed bundle and its evaluation."""

from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from features.clock import DAY
from features.encoders import Encoder, Feature, Table, lookup
from features.files import TransactionFile
from features.rows import Floats, Integers
from scoring.booster import xgboost
from scoring.bundle import Bundle, Manifest, seal
from training.dataset import Dataset, Progress, read_dataset
from training.evaluation import Evaluation, Tested, evaluate
from training.examples import examples_of
from training.fitting import check_params, fit, gains
from training.leaks import refuse_leaks
from training.recipe import Recipe
from training.splits import Split, split_rows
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


@dataclass(frozen=True)
class Prepared:
    """The features that a model will get, encoded and selected on the training rows alone."""

    data: Dataset
    split: Split
    features: tuple[Feature, ...]
    tables: dict[str, Table]
    dropped: dict[str, str]

    def matrix(self, rows: Integers, known: Floats | None = None) -> Floats:
        return self.data.encode(Encoder(self.data.sources, self.features, self.tables), rows, known)


def train(file: TransactionFile, recipe: Recipe, report: Progress) -> Trained:
    check_params(recipe.params)
    return train_on(read_dataset(file, recipe, report), recipe, report)


def prepare(data: Dataset, recipe: Recipe, report: Progress) -> Prepared:
    split = split_rows(data, recipe)
    refuse_leaks(data, split.train, recipe.trusted)
    sources, dropped, tables = data.sources, {}, {}
    features = []
    for names, table in ((sources.numbers, data.values.numbers), (sources.categories, data.values.codes)):
        for at, name in enumerate(names):
            if name in sources.schema.position and not data.profile.is_input(name):
                continue
            column = table[split.fit, at]
            if name.startswith(tuple(recipe.left_out)) or name.startswith("key:"):
                dropped[name] = "left out"
            elif len(np.unique(column)) < 2:
                dropped[name] = "constant"
            elif table is data.values.numbers:
                features.append(Feature(name, "value", (name,)))
            else:
                codes, counts = np.unique(column[column != 0], return_counts=True)
                features.append(Feature(f"{name}:frequency", "frequency", (name,)))
                tables[features[-1].name] = lookup(codes, counts / len(column), 0)
    every = Prepared(data, split, tuple(features), tables, dropped)
    seen = examples_of(data, split.fit, recipe)
    rows = every.matrix(seen.rows, seen.known), data.is_fraud[seen.rows], seen.weights
    shares = gains(fit(rows, {"eta": 0.15, "max_depth": 6}, 60, partial(report, "Selecting features")))
    kept = tuple(features[at] for at in np.argsort(-shares, kind="stable")[: recipe.most_features])
    return Prepared(data, split, kept, tables, dropped)


def train_on(data: Dataset, recipe: Recipe, report: Progress) -> Trained:
    prepared = prepare(data, recipe, report)
    split, features = prepared.split, prepared.features
    held, is_fraud = prepared.matrix(split.validation), data.is_fraud[split.validation]
    seen = examples_of(data, split.fit, recipe)
    rows = prepared.matrix(seen.rows, seen.known), data.is_fraud[seen.rows], seen.weights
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
