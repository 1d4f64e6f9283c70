from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from features.clock import DAY
from scoring.decision import decide
from training.evaluation.metrics import Metric, Tested, daily_top_client_precision, measure
from training.recipe import Recipe
from training.thresholds import calibrate, choose_policy, threshold_for


def rows(count=5000, weight=1.0, seed=0):
    """Scores are true probabilities where the weight is 1, and many of them tie."""
    random = np.random.default_rng(seed)
    scores = (random.random(count) ** 4).round(2)
    fraud = (random.random(count) < scores).astype(np.float32)
    time, amount = np.sort(random.uniform(0, 10 * DAY, count)), random.uniform(1, 99, count)
    return Tested(time, amount, np.arange(count), fraud, np.where(fraud, 1, weight), scores, scores >= 0.4)


@pytest.mark.parametrize("weight", [1.0, 19.5])
def test_figures_equal_scikit_learns(weight):
    tested = rows(weight=weight)
    found, y, given = measure(tested, 0), tested.is_fraud, {"sample_weight": tested.weight}
    false, true, _ = metrics.roc_curve(y, tested.scores, drop_intermediate=False, **given)
    expected = {
        "auc": metrics.roc_auc_score(y, tested.scores, **given),
        "average_precision": metrics.average_precision_score(y, tested.scores, **given),
        "recall_at_1_percent": true[false <= 0.01].max(),
        "precision": metrics.precision_score(y, tested.flagged, **given),
        "recall": metrics.recall_score(y, tested.flagged, **given),
        "f1": metrics.f1_score(y, tested.flagged, **given),
        "accuracy": metrics.accuracy_score(y, tested.flagged, **given),
        "false_positive_rate": tested.flagged[y == 0].mean(),
        "money_caught": metrics.recall_score(y, tested.flagged, sample_weight=tested.amount),
    }
    assert {name: getattr(found, name).value for name in expected} == pytest.approx(expected, abs=1e-6)
    assert (found.calibration_error.value < 0.02) == (weight == 1)


def test_an_interval_is_as_wide_as_theory_says_and_counts_a_client_once():
    tested = rows()
    recall = measure(tested).recall
    error = np.sqrt(recall.value * (1 - recall.value) / tested.is_fraud.sum())
    assert recall.high - recall.low == pytest.approx(2 * 1.96 * error, rel=0.2)
    assert measure(tested.take(np.repeat(np.arange(5000), 3))).recall == recall


@pytest.mark.parametrize("clients", [1, 2, 5])
def test_few_clients_give_wide_intervals_however_many_rows_they_have(clients):
    found = msgspec.structs.asdict(measure(replace(rows(), client=np.arange(5000) % clients)))
    for name, metric in found.items():
        if isinstance(metric, Metric):
            assert 0 <= metric.low <= metric.value <= metric.high <= 1, name
            assert metric.high - metric.low > 0.4, name


def test_the_frauds_of_one_client_among_many_say_little_of_recall():
    tested = rows()
    found = measure(replace(tested, client=np.where(tested.is_fraud == 1, -1, tested.client)))
    assert found.recall.high - found.recall.low > 0.7
    assert found.false_positive_rate.high - found.false_positive_rate.low < 0.03


def test_a_perfect_figure_and_a_single_day_get_wilsons_interval():
    tested = rows()
    found = measure(replace(tested, flagged=tested.is_fraud == 1, time=tested.time / 10))
    top = found.top_client_precision
    for metric, hits, count in (found.recall, found.frauds, found.frauds), (top, round(100 * top.value), 100):
        expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
        assert (metric.low, metric.high) == pytest.approx(tuple(expected), abs=1e-4)


def test_precision_is_unknown_when_nothing_is_flagged():
    assert measure(replace(rows(), flagged=np.zeros(5000, bool))).precision == Metric(0, 0, 1)


def test_top_clients_are_counted_once_a_day():
    time, client = np.array([0.0, 1, 2, 3, DAY, DAY + 1, DAY + 2]), np.array([1, 1, 2, 3, 1, 2, 3])
    fraud, scores = np.array([0, 1, 0, 1, 0, 1, 1]), np.array([0.9, 0.8, 0.7, 0.6, 0.1, 0.2, 0.3])
    tested = Tested(time, np.ones(7), client, fraud, np.ones(7), scores, scores > 1)
    assert daily_top_client_precision(tested, top=2).tolist() == [0.5, 1.0]


def test_calibration_undoes_a_known_distortion_and_down_sampling():
    random = np.random.default_rng(0)
    odds = random.normal(-4, 2, 200_000)
    fraud = random.random(len(odds)) < 1 / (1 + np.exp(-odds))
    kept = fraud | (random.random(len(odds)) < 0.1)
    found = calibrate((odds[kept] + 1) / 2, fraud[kept].astype(np.float32), np.where(fraud[kept], 1, 10.0))
    assert (found.slope, found.intercept) == pytest.approx((2, -1), abs=0.1)


def test_calibration_keeps_the_order_of_a_model_that_ranks_backwards():
    assert calibrate(np.array([3.0, 2, -2, -3]), np.array([0, 0, 1, 1], np.float32), np.ones(4)).slope > 0


def test_tied_scores_never_push_a_threshold_past_its_allowance():
    scores = np.array([0.9, 0.5, 0.5, 0.5, 0.1])
    flagged = [(scores >= threshold_for(scores, np.ones(5), allowed)).sum() for allowed in range(6)]
    assert flagged == [0, 1, 1, 1, 4, 5]


def test_each_policy_flags_what_was_asked():
    tested = rows(weight=4.0)
    scores = tested.scores + np.random.default_rng(1).random(5000).round(6) / 1000

    def flagged(**choice):
        policy = choose_policy(Recipe(**choice), scores, tested.is_fraud, tested.weight, tested.time)
        return decide(scores, tested.amount, policy).flagged

    assert flagged(false_positive_rate=0.05)[tested.is_fraud == 0].mean() == pytest.approx(0.05, abs=0.001)
    assert tested.weight[flagged(alerts_per_day=30)].sum() == pytest.approx(300, abs=5)
    assert (flagged(review_cost=8) == (scores * tested.amount >= 8)).all()
