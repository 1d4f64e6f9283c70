"""What confirmed fraud may do to scores, whatever the training rows teach and however long a model serves."""

import math

import msgspec
import numpy as np
import pandas as pd
import pytest

from features.clock import DAY
from features.families.frauds import ConfirmedFraud, pack_links
from features.labels import Interval
from scoring.scorer import Scorer
from tests.training.payments import PROFILE, opened, trained_on
from training.candidates import prepare
from training.dataset import read_dataset
from training.recipe import Recipe
from training.train import fit_bundle


def quiet(stage, share):
    pass


def traffic(random, rows, days, cards, shops):
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": np.sort(random.integers(DAY, (days + 1) * DAY, rows)),
            "amount": random.lognormal(3, 0.6, rows).round(2),
            "card": random.integers(cards, size=rows),
            "shop": random.integers(shops, size=rows),
        }
    )


@pytest.fixture(scope="module")
def struck_once(tmp_path_factory):
    """Each card is defrauded for a few days and never again, so a confirmed fraud is the best of signs."""
    random = np.random.default_rng(0)
    frame = traffic(random, rows=12_000, days=60, cards=150, shops=12)
    since = frame.time / DAY - random.uniform(0, 60, 150)[frame.card]
    frame["fraud"] = since.between(0, 4).astype(int)
    frame["risk"] = (random.normal(size=len(frame)) + 1.5 * frame.fraud).round(3)
    return read_dataset(opened(frame, tmp_path_factory.mktemp("struck")), Recipe(), quiet)


@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"encoding": "target", "selection": "none", "imbalance": "smote"},
        {"encoding": "paper", "selection": "entropy", "imbalance": "undersample"},
        {"selection": "none", "params": {"max_bin": 16, "eta": 0.9, "lambda": 0, "num_parallel_tree": 2}},
    ],
    ids=["default", "smote", "paper", "params"],
)
def test_a_confirmed_fraud_never_lowers_its_clients_scores(struck_once, choices):
    data, random = struck_once, np.random.default_rng(1)
    recipe = Recipe(trees=40, **choices)
    bundle = fit_bundle(prepare(data, recipe, quiet), quiet, refit=True)
    forest, encoder = Scorer(bundle).forest, data.catalog.encoder(bundle.manifest.features, bundle.tables)
    rows, links = np.flatnonzero(data.time > 50 * DAY), pack_links(data.keys)

    def margins(frauds):
        return forest.margins(data.encode(encoder, rows, data.known(frauds, rows)))

    def confirmed(row):
        interval = Interval(data.time[row] + 1, math.inf, True)
        return ConfirmedFraud(f"added {row}", data.time[row], data.amount[row], links[row], [interval])

    earlier = np.flatnonzero(data.time < 50 * DAY)
    for frauds in ([], data.frauds(recipe.feed)):
        for count in (1, 1, 5, 40, 300, 1, 2000):
            added = random.choice(earlier, count, replace=False)
            own = np.isin(data.keys[rows, 0], data.keys[added, 0])
            before, frauds = margins(frauds), [*frauds, *map(confirmed, added)]
            assert (margins(frauds)[own] >= before[own]).all()


def test_false_positives_and_recall_hold_as_a_deployment_ages(tmp_path):
    random, days, cards, shops = np.random.default_rng(0), 180, 1000, 1500
    frame = traffic(random, rows=days * 700, days=days, cards=cards, shops=shops)
    # At a steady rate, a card is stolen for 12 days or a shop is breached for 20, and then all is well again.
    stolen = (frame.time / DAY - random.uniform(-12, 300, cards)[frame.card]).between(0, 12)
    stolen &= random.random(len(frame)) < 0.4
    breached = (frame.time / DAY - random.uniform(-20, 900, shops)[frame.shop]).between(0, 20)
    frame = frame.assign(amount=frame.amount * np.where(stolen, 4, 1), fraud=(stolen | breached).astype(int))
    profile = msgspec.structs.replace(PROFILE, categorical=())
    tested = trained_on(frame, tmp_path, profile, train_until=30, trees=150, false_positive_rate=0.03).test
    month = (tested.time // DAY - 1) // 30
    rates = pd.Series(tested.flagged).groupby([tested.is_fraud, month]).mean()
    false_positives, recall = rates[0], rates[1]
    assert false_positives.max() < 1.25 * false_positives.iloc[0]
    assert recall.min() > 0.75 * recall.iloc[0] > 0.3
