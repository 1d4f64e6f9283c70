"""From a file of transactions to a sealed bundle and its evaluation."""

from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from features.clock import DAY
from features.families.known_fraud import TOO_SHORT
from features.progress import Progress
from features.rows import Doubles, Floats, Integers
from ingest.files.transactions import TransactionFile
from scoring.booster import xgboost
from scoring.bundle import MODEL, Bundle, Manifest, seal
from scoring.decision import as_scores
from training.candidates import Prepared, prepare
from training.dataset import Dataset, read_dataset
from training.drift_reference import drift_reference
from training.evaluation.held_out import Evaluation, evaluate
from training.evaluation.metrics import Tested
from training.evaluation.signals import SignalWorth, signals_worth
from training.examples import examples_of, with_lapses
from training.fitting import Labelled, check_params, fit, gains, parameters, with_gaps
from training.methods.imbalance import rebalance
from training.recipe import Recipe
from training.thresholds import calibrate, choose_policy
from training.usual import usual_values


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
    signals: list[SignalWorth]


def train(file: TransactionFile, recipe: Recipe, progress: Progress) -> Trained:
    check_params(recipe.params)
    recipe = recipe.with_feed(file.labelled_by(recipe.feed))
    return train_on(read_dataset(file, recipe, progress), recipe, progress)


def train_on(data: Dataset, recipe: Recipe, progress: Progress) -> Trained:
    prepared = prepare(data, recipe, progress)
    bundle = fit_bundle(prepared, progress, refit=True)
    evaluation, tested = evaluate(bundle, data, prepared.split, recipe, progress)
    manifest = msgspec.structs.replace(bundle.manifest, metrics=msgspec.to_builtins(evaluation))
    bundle = seal(manifest, bundle.files[MODEL], prepared.tables, xgboost.__version__)
    shares = gains(xgboost.Booster(model_file=bytearray(bundle.files[MODEL])))
    importance = {manifest.features[at].name: float(shares[at]) for at in np.argsort(-shares, kind="stable")}
    test_day = int(tested.time[0] // DAY) if len(tested.time) else None
    notices = prepared.split.notices
    if TOO_SHORT in prepared.dropped.values():
        notices += (f"The bundle will not learn from confirmed fraud: {TOO_SHORT}.",)
    signals = signals_worth(data, manifest.features, importance)
    return Trained(bundle, evaluation, tested, importance, prepared.dropped, test_day, notices, signals)


def fit_bundle(prepared: Prepared, progress: Progress, refit: bool = False) -> Bundle:
    """The validation rows settle the number of trees, the calibration and the threshold.

    With `refit`, the model is then grown again with those rows among its own, since they are the freshest.
    """
    data, recipe, held = prepared.data, prepared.recipe, prepared.split.validation
    validation = prepared.matrix(held), data.is_fraud[held], np.ones(len(held), np.float32)
    booster = _grow(prepared, prepared.split.fit, recipe.trees, progress, validation)

    def margins(matrix: Floats) -> Doubles:
        return np.asarray(booster.inplace_predict(matrix, predict_type="margin"), np.float64)

    odds, weights = margins(validation[0]), data.weights(held, recipe.legitimate_weight)
    calibration = calibrate(odds, data.is_fraud[held], weights)
    scores = as_scores(calibration.probability(odds))
    order = np.argsort(-gains(booster), kind="stable") if refit else np.arange(len(prepared.features))
    ranked = replace(prepared, features=tuple(prepared.features[at] for at in order))
    if refit:
        booster = _grow(ranked, ranked.split.train, booster.num_boosted_rounds(), progress)
    needed = data.catalog.columns(ranked.features)
    needs_labels = any(data.catalog.family_of[feature.sources[0]].needs_labels for feature in ranked.features)
    manifest = Manifest(
        profile=data.profile,
        columns=tuple(column for column in data.columns if column in needed),
        other_columns=tuple(column for column in data.columns if column not in needed),
        features=ranked.features,
        calibration=calibration,
        policy=choose_policy(recipe, scores, data.is_fraud[held], weights, data.time[held]),
        label_delay=recipe.label_delay if needs_labels else None,
        usual=usual_values(ranked),
        reference=drift_reference(ranked, lambda matrix: calibration.probability(margins(matrix))),
    )
    return seal(manifest, bytes(booster.save_raw("ubj")), prepared.tables, xgboost.__version__)


def _grow(
    prepared: Prepared, rows: Integers, trees: int, progress: Progress, validation: Labelled | None = None
) -> xgboost.Booster:
    data, recipe, features = prepared.data, prepared.recipe, prepared.features
    stage = "Fitting" if validation else "Refitting on all training rows"
    progress(stage, 0)
    params = parameters(features, int(data.is_fraud[prepared.split.train].sum()), recipe.params)
    return fit(
        _lessons(prepared, rows, progress), features, params, trees, partial(progress, stage), validation
    )


def _lessons(prepared: Prepared, rows: Integers, progress: Progress) -> Labelled:
    recipe, examples = prepared.recipe, examples_of(prepared.data, rows, prepared.recipe)
    matrix, is_fraud, weights = prepared.labelled(examples)
    matrix = with_lapses(with_gaps(matrix, prepared.features), prepared.features, prepared.data.catalog)
    return rebalance(recipe.imbalance, matrix, is_fraud, weights, prepared.features, progress, examples.rows)
