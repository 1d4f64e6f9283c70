"""One recipe beside its variants, each differing in one choice, on the same validation and test rows."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from sklearn.ensemble import RandomForestClassifier
from tabulate import tabulate

from features.errors import BadInput
from features.families.history import History
from features.families.known_fraud import KnownFraud
from features.progress import Progress
from features.rows import Doubles, Floats, Integers
from scoring.decision import Decisions, as_scores, decide
from scoring.scorer import Scorer
from training.candidates import Prepared, prepare
from training.dataset import Dataset
from training.evaluation.held_out import as_tested
from training.evaluation.metrics import Metrics, Tested, measure
from training.examples import examples_of
from training.methods.names import Encoding, Imbalance, Reduction, Selection
from training.recipe import OPTIONAL, Recipe
from training.splits import Split, split_rows
from training.thresholds import choose_policy
from training.train import fit_bundle

METHODS = {"reduction": Reduction, "encoding": Encoding, "selection": Selection, "imbalance": Imbalance}
TABLES = ("models", *METHODS)
FOREST_TREES = 100
FOREST_ROWS = 100_000
"""Each tree of the random forest learns from at most so many rows."""

_Model = Callable[[Floats, Doubles], Decisions]
"""Takes a matrix and its rows' amounts."""


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: Recipe
    forest: bool = False
    """A random forest in place of XGBoost. It is only a yardstick: no bundle can hold one."""


@dataclass(frozen=True)
class Trial:
    features: int
    validation: Metrics
    test: Metrics
    training_seconds: float
    scoring_microseconds: float
    """CPU time, as is that of training. It covers encoding and predicting one row of a batch."""


def variants(table: str, base: Recipe) -> list[Variant]:
    if table != "models":
        found = [Variant(name, replace(base, **{table: name})) for name in get_args(METHODS[table])]
        lasting = [Variant(f"{base.selection}, lasting", replace(base, lasting=True))]
        return found + (lasting if table == "selection" and not base.lasting else [])
    recipes = {"no client features": replace(base, without=frozenset(OPTIONAL))}
    if not base.leaves_out(History):
        recipes["client history"] = replace(base, without=base.without | {KnownFraud.name})
    if not base.leaves_out(KnownFraud):
        recipes["history and known fraud" if len(recipes) == 2 else "known fraud"] = base
    return [
        Variant(f"{model}, {name}", recipe, model != "XGBoost")
        for model in ("Random forest", "XGBoost")
        for name, recipe in recipes.items()
    ]


def compare(
    data: Dataset,
    base: Recipe,
    tables: Iterable[str],
    progress_bar: Callable[[], AbstractContextManager[Progress]],
) -> Iterator[str]:
    """Markdown, a table at a time. No progress bar is open when one is yielded, so it can be printed."""
    split = split_rows(data, base)
    if not 0 < data.is_fraud[split.test].sum() < len(split.test):
        raise BadInput(
            f"The test rows of {data.name} must hold both frauds and legitimate transactions. "
            "Choose other days with --train-until and --test-from."
        )
    yield _introduction(data, split, base)
    results: list[tuple[Recipe, bool, Trial]] = []
    for table in tables:
        rows = {}
        for variant in variants(table, base):
            key = variant.recipe, variant.forest
            result = next((found[2] for found in results if found[:2] == key), None)
            if result is None:
                with progress_bar() as progress:
                    result = _run(data, variant, partial(_within, progress, f"{table} ({variant.name})"))
                results.append((*key, result))
            rows[variant.name + " *" * (key == (base, False))] = result
        yield _table(table, rows)


def _within(progress: Progress, variant: str, stage: str, share: float) -> None:
    progress(f"Comparing {variant}: {stage}", share)


def _run(data: Dataset, variant: Variant, progress: Progress) -> Trial:
    began = time.process_time()
    prepared = prepare(data, variant.recipe, progress)
    model = _forest(prepared, progress) if variant.forest else Scorer(fit_bundle(prepared, progress)).decide
    training = time.process_time() - began

    def tested(rows: Integers) -> Tested:
        return as_tested(data, rows, variant.recipe, model(prepared.matrix(rows), data.amount[rows]))

    validation = tested(prepared.split.validation)
    began = time.process_time()
    test = tested(prepared.split.test)
    scoring = (time.process_time() - began) / len(test.time) * 1e6
    return Trial(len(prepared.features), measure(validation, 0), measure(test, 0), training, scoring)


def _forest(prepared: Prepared, progress: Progress) -> _Model:
    data, recipe, held = prepared.data, prepared.recipe, prepared.split.validation
    matrix, is_fraud, weights = prepared.labelled(examples_of(data, prepared.split.fit, recipe))
    forest = RandomForestClassifier(
        min_samples_leaf=3, max_samples=min(1.0, FOREST_ROWS / len(matrix)), warm_start=True, random_state=0
    )
    trees = min(FOREST_TREES, recipe.trees)
    for grown in range(0, trees, 10):
        progress("Fitting", grown / trees)
        forest.set_params(n_estimators=min(grown + 10, trees)).fit(matrix, is_fraud, weights)

    scores = as_scores(forest.predict_proba(prepared.matrix(held))[:, 1])
    weight = data.weights(held, recipe.legitimate_weight)
    policy = choose_policy(recipe, scores, data.is_fraud[held], weight, data.time[held])
    return lambda matrix, amount: decide(forest.predict_proba(matrix)[:, 1], amount, policy)


def _introduction(data: Dataset, split: Split, recipe: Recipe) -> str:
    def days(rows: Integers) -> str:
        first, last = (data.profile.clock.describe(data.time[row]) for row in rows[[0, -1]])
        return f"{first} to {last} ({len(rows):,} rows, {int(data.is_fraud[rows].sum()):,} frauds)"

    lines = [
        f"Validation: {days(split.validation)}.",
        f"Test: {days(split.test)}.",
        *split.notices,
        "Choose by the validation columns. The other figures are of the test rows, at the threshold",
        f"that flagged {recipe.false_positive_rate:.0%} of legitimate validation rows. Times are CPU times.",
        "Encoders have counted the validation rows, which may flatter frequencies there.",
        "* marks the choices of `train`, which also refits with the validation rows.",
    ]
    return "\n".join(lines)


def _table(title: str, results: dict[str, Trial]) -> str:
    heads = "Val. AUC", "Val. AP", "AUC", "AP", "Accuracy", "Recall", "F1", "Features", "Train s", "µs/row"
    rows = [[title.capitalize(), *heads]]
    for name, result in results.items():
        held, test = result.validation, result.test
        fine = held.auc, held.average_precision, test.auc, test.average_precision, test.accuracy
        costs = str(result.features), f"{result.training_seconds:.0f}", f"{result.scoring_microseconds:.1f}"
        coarse = f"{test.recall.value:.3f}", f"{test.f1.value:.3f}"
        rows.append([name, *(f"{metric.value:.4f}" for metric in fine), *coarse, *costs])
    aligned = "left", *["right"] * len(heads)
    return tabulate(rows, "firstrow", "pipe", colalign=aligned, disable_numparse=True)
