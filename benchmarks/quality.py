"""Detection quality on real data: `FRAUDLINE_DATA=FOLDER python -m benchmarks.quality [CASE ...]`."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from features.clock import DAY
from features.profile import Profile, load_profile
from ingest.drafting.profile import draft
from ingest.files.transactions import TransactionFile
from training.dataset import Dataset, read_dataset
from training.evaluation.held_out import ALL, BLOCKLIST, NO_FEED, UNLISTED
from training.evaluation.metrics import Metric, Tested, measure
from training.recipe import Recipe
from training.train import Trained, train, train_on

WIDE = Recipe(train_until=90, test_from=121, legitimate_weight=19.5)
RUN = Recipe(train_until=13)


def quietly(stage: str, share: float) -> None:
    pass


def data(name: str) -> Path:
    if not os.environ.get("FRAUDLINE_DATA"):
        sys.exit("Set FRAUDLINE_DATA to the folder of real data that docs/quality.md describes.")
    return Path(os.environ["FRAUDLINE_DATA"], name)


@cache
def on_wide(days: int = 7, without: str = "", selection: str = "gain") -> Trained:
    recipe = replace(WIDE, label_delay=days * DAY, without=frozenset(without.split()), selection=selection)
    return train(TransactionFile(data("wide"), load_profile()), recipe, quietly)


def interval(metric: Metric) -> str:
    return f"{metric.value:.4f} ({metric.low:.3f}-{metric.high:.3f})"


def line(name: str, tested: Tested) -> str:
    found = measure(tested)
    return (
        f"{name}: AUC {interval(found.auc)}, AP {interval(found.average_precision)}\n"
        f"  recall at 1% false positives {found.recall_at_1_percent.value:.3f}, "
        f"calibration error {found.calibration_error.value:.4f}; at the threshold: "
        f"false positives {found.false_positive_rate.value:.2%}, recall {found.recall.value:.3f}, "
        f"money caught {found.money_caught.value:.3f}"
    )


def context(trained: Trained) -> str:
    metrics = trained.evaluation.metrics
    unlisted, blocklist = metrics[UNLISTED], metrics[BLOCKLIST]
    return (
        f"  clients with no known fraud: AUC {unlisted.auc.value:.4f}, "
        f"AP {unlisted.average_precision.value:.4f}; "
        f"a blocklist: recall {blocklist.recall.value:.3f}, "
        f"false positives {blocklist.false_positive_rate.value:.2%}"
    )


def wide() -> Iterator[str]:
    for days in (30, 7):
        trained = on_wide(days)
        yield line(f"wide, labels after {days} days, days 121-150", trained.test)
        yield context(trained)


def run() -> Iterator[str]:
    trained = train(TransactionFile(data("run"), load_profile()), RUN, quietly)
    tested = trained.test.take(trained.test.time < 27 * DAY)
    yield line("run, labels after 7 days, days 21-26", tested)


def unlabelled() -> Iterator[str]:
    plain = on_wide(without="history labels").evaluation.metrics[ALL]
    yield (f"wide, trained without labels: AUC {interval(plain.auc)}, AP {interval(plain.average_precision)}")
    for days in (30, 7):
        silent = on_wide(days).evaluation.metrics[NO_FEED]
        yield (
            f"wide, trained for {days} days and served with no labels: AUC {silent.auc.value:.4f}, "
            f"AP {silent.average_precision.value:.4f}, "
            f"false positives {silent.false_positive_rate.value:.2%}"
        )


def features() -> Iterator[str]:
    few, every = on_wide(7), on_wide(7, selection="none")
    aucs = [trained.evaluation.metrics[ALL].auc.value for trained in (few, every)]
    yield (
        f"wide, {len(few.importance)} features: AUC {aucs[0]:.4f}; all {len(every.importance)}: {aucs[1]:.4f}"
    )


def drafted(name: str, until: str, start: str, delay: float | None) -> Trained:
    """With the profile that `fraudline profile` drafts, unedited."""
    os.environ.setdefault("FRAUDLINE_SECRET_KEY", "only for this benchmark")
    profile = msgspec.toml.decode(draft(data(name)), type=Profile)
    recipe = Recipe(
        train_until=profile.clock.day(until), test_from=profile.clock.day(start), label_delay=delay
    )
    return train(TransactionFile(data(name), profile), recipe, quietly)


def attacks() -> Iterator[str]:
    path = "attacks/transactions.csv.gz"
    tested = drafted(path, "2025-03-04", "2025-03-12", 7 * DAY).test
    yield line("attacks, from 03-12", tested)
    ids = pd.read_csv(data(path)).payment_id.tail(len(tested.time))
    kinds = pd.read_csv(data("attacks/attacks.csv"), index_col=0).attack.reindex(ids).to_numpy()
    caught = pd.Series(tested.scores > np.quantile(tested.scores[tested.is_fraud == 0], 0.99))
    yield f"  recall at 1% false positives by attack: {caught.groupby(kinds).mean().round(3).to_dict()}"


def sparkov() -> Iterator[str]:
    yield line("sparkov, no labels, from 06-02", drafted("sparkov", "2019-05-25", "2019-06-02", None).test)


def ecommerce() -> Iterator[str]:
    yield line(
        "ecommerce, no labels, from 01-08", drafted("ecommerce", "2015-01-07", "2015-01-08", None).test
    )


@cache
def handbook_rows() -> Dataset:
    profile = load_profile(Path(__file__).parents[1] / "examples" / "handbook.toml")
    return read_dataset(TransactionFile(data("handbook/transactions.csv.gz"), profile), Recipe(), quietly)


def handbook() -> Iterator[str]:
    rows, day = handbook_rows(), handbook_rows().profile.clock.day
    tested = train_on(rows, Recipe(train_until=day("2018-06-15")), quietly).test
    tested = tested.take(tested.time // DAY <= day("2018-06-29"))
    yield line("handbook, 06-23 to 06-29", tested)
    # The Handbook leaves out, on each day, the cards with a fraud from more than 7 whole days before.
    frauds, days = np.flatnonzero(rows.is_fraud == 1)[::-1], tested.time // DAY
    first = dict(zip(rows.keys[frauds, 0].tolist(), (rows.time[frauds] // DAY).tolist(), strict=True))
    found = np.array([first.get(client, np.inf) for client in tested.client.tolist()]) < days - 7
    yield line("handbook, 06-23 to 06-29, found cards left out", tested.take(~found))


def ageing() -> Iterator[str]:
    rows = handbook_rows()
    tested = train_on(rows, Recipe(train_until=rows.profile.clock.day("2018-04-30")), quietly).test
    legitimate = tested.take(tested.is_fraud == 0)
    weeks = ((legitimate.time // DAY - legitimate.time[0] // DAY) // 7).astype(np.int64)
    rates = np.bincount(weeks, legitimate.flagged) / np.bincount(weeks)
    yield "handbook, trained until 04-30, false positives in each week from 05-08: " + ", ".join(
        f"{rate:.2%}" for rate in rates
    )


CASES: dict[str, Callable[[], Iterator[str]]] = {
    case.__name__: case
    for case in (wide, run, unlabelled, features, handbook, ageing, attacks, sparkov, ecommerce)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"No such case: {', '.join(sorted(unknown))}. The cases are {', '.join(CASES)}.")
    for name in sys.argv[1:] or CASES:
        for text in CASES[name]():
            print(text, flush=True)
