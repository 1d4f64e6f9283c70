import msgspec
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from features.clock import DAY
from features.errors import BadInput
from features.labels import Report
from scoring.bundle import ENCODERS, MODEL
from tests.training.payments import PROFILE, backtest, opened, payments, trained_on


@pytest.fixture(scope="module")
def frame():
    return payments()


@pytest.fixture(scope="module")
def trained(frame, tmp_path_factory):
    return trained_on(frame, tmp_path_factory.mktemp("payments"), train_until=40)


def sources(trained):
    return [feature.sources[0] for feature in trained.bundle.manifest.features]


def shaped(bundle):
    """All of a bundle but its test figures."""
    manifest = msgspec.structs.replace(bundle.manifest, id="", metrics={})
    return msgspec.json.encode(manifest), bundle.files[MODEL], bundle.files[ENCODERS]


def test_figures_are_those_of_the_sealed_bundle(frame, trained, tmp_path):
    later = (frame.time >= 48 * DAY).to_numpy()
    for name, delay in (("all", 7 * DAY), ("no_feed", None)):
        scores = backtest(trained.bundle, opened(frame, tmp_path), delay)[later]
        auc = trained.bundle.manifest.metrics["figures"][name]["auc"]["value"]
        assert auc == pytest.approx(roc_auc_score(frame.fraud[later], scores), abs=1e-6)
        assert delay is None or (trained.test.scores == scores).all()


def test_the_same_file_gives_the_same_bundle(frame, trained, tmp_path):
    with threadpool_limits(2, "openmp"):  # The other tests have one thread.
        assert trained_on(frame, tmp_path, train_until=40).bundle.files == trained.bundle.files


@pytest.mark.parametrize("choices", [{}, {"encoding": "target", "test_from": 41}, {"train_until": 6}])
def test_no_later_label_shapes_the_bundle(frame, tmp_path, choices):
    choices = {"train_until": 40, **choices}
    later = frame.time >= (choices["train_until"] + 1) * DAY
    flipped = frame.assign(fraud=np.where(later, 1 - frame.fraud, frame.fraud))
    assert shaped(trained_on(flipped, tmp_path, **choices).bundle) == shaped(
        trained_on(frame, tmp_path, **choices).bundle
    )


def test_flipping_labels_not_yet_reported_changes_no_score(frame, trained, tmp_path):
    flipped = frame.assign(fraud=np.where(frame.time > 45 * DAY, 1 - frame.fraud, frame.fraud))
    before, after = (backtest(trained.bundle, opened(f, tmp_path), 7 * DAY) for f in (frame, flipped))
    unreported = (frame.time <= 52 * DAY).to_numpy()
    assert (before[unreported] == after[unreported]).all()
    assert (before[~unreported] != after[~unreported]).any()


def test_labels_help_and_their_absence_does_no_harm(frame, trained, tmp_path):
    plain = trained_on(frame, tmp_path, train_until=40, without=frozenset({"labels"}))
    metrics, auc = trained.evaluation.metrics, plain.evaluation.metrics["all"].auc.value
    assert plain.bundle.manifest.label_delay is None
    assert metrics["all"].auc.value > auc + 0.05
    assert metrics["no_feed"].auc.value > auc - 0.03


def test_a_bundle_needs_only_the_columns_that_its_features_read(frame, tmp_path):
    without = frozenset({"history", "labels"})
    trained = trained_on(frame.assign(flat=1, empty=None), tmp_path, most_features=1, without=without)
    assert trained.bundle.manifest.columns == ("risk",)
    assert {"flat", "empty", "noise"} <= set(trained.dropped)
    assert "card" not in trained.dropped, "a text that is only a key is no candidate"


def test_a_down_sampled_file_gives_true_probabilities_and_false_positives(tmp_path):
    # With fewer rows, the threshold would rest on the scores of three or four legitimate ones.
    whole = payments(90_000).assign(ticket=np.random.default_rng(2).permutation(90_000))
    thin = whole[(whole.fraud == 1) | (np.random.default_rng(1).random(len(whole)) < 0.1)]
    profile = msgspec.structs.replace(PROFILE, coded=("ticket",))
    # Weighted counts of a column of unique values would spell out the label.
    trained = trained_on(thin, tmp_path, profile, legitimate_weight=10, train_until=40)
    assert not any(source.startswith("history:") for source in sources(trained))
    assert "ticket:frequency" in trained.dropped
    later = (whole.time >= 48 * DAY).to_numpy()
    scores = backtest(trained.bundle, opened(whole, tmp_path, profile), 7 * DAY)[later]
    assert scores.mean() == pytest.approx(whole.fraud[later].mean(), rel=0.25)
    assert (scores[whole.fraud[later] == 0] >= trained.bundle.manifest.policy.threshold).mean() < 0.03


def test_real_reports_stand_in_for_the_label_column(frame, trained, tmp_path):
    frauds = frame[frame.fraud == 1]
    reports = {str(row.id): [Report(True, row.time + 7.0 * DAY)] for row in frauds.itertuples()}
    reported = trained_on(frame.drop(columns="fraud"), tmp_path, train_until=40, reports=reports)
    assert (reported.test.scores == trained.test.scores).all()
    honest = frame[(frame.fraud == 0) & (frame.time < 30 * DAY)].id[:40]
    reports |= {str(id_): [Report(True, 55.0 * DAY)] for id_ in honest}
    late = trained_on(frame.drop(columns="fraud"), tmp_path, train_until=40, reports=reports)
    assert shaped(late.bundle) == shaped(reported.bundle), "reports of the test days shaped the model"


@pytest.mark.parametrize(
    ("choices", "last_training_day", "first_test_day", "notice"),
    [
        ({}, "41", 49, ""),
        ({"train_until": 30}, "30", 38, ""),
        ({"train_until": 30, "label_delay": 0.5 * DAY}, "30", 32, ""),
        ({"test_from": 50}, "42", 50, ""),
        ({"train_until": 30, "test_from": 33}, "30", 33, "no room for a gap of 7 days"),
        ({"train_until": 57}, "57", 58, "no room for a gap of 7 days"),
        ({"label_delay": 50.0 * DAY}, "48", 49, "will not learn from confirmed fraud"),
        ({"train_until": 99}, "60", None, "No rows are left to test on"),
        ({"final": True}, "53", None, ""),
    ],
)
def test_rows_are_split_by_time(frame, tmp_path, choices, last_training_day, first_test_day, notice):
    trained = trained_on(frame, tmp_path, trees=2, **choices)
    assert (trained.evaluation.train.last, trained.test_day) == (last_training_day, first_test_day)
    assert notice in " ".join(trained.notices) and bool(notice) == bool(trained.notices)


def test_rows_without_a_label_neither_train_nor_test(frame, tmp_path):
    trained = trained_on(frame.assign(fraud=frame.fraud.where(frame.id % 2 == 0)), tmp_path, train_until=99)
    assert trained.evaluation.train.rows == len(frame) // 2
    assert "2,000 rows have no label" in trained.notices[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("scenario", lambda f: f.fraud * (1 + f.id % 3)),
        ("refund", lambda f: f.amount.where(f.fraud == 1)),
        ("score", lambda f: f.noise + 20 * f.fraud),
        ("note", lambda f: ("case " + f.id.astype(str)).where(f.fraud == 1)),
    ],
)
def test_a_column_that_gives_the_label_away_stops_training(frame, tmp_path, name, values):
    leaky = frame.assign(**{name: values})
    with pytest.raises(BadInput, match=f"given away by {name}"):
        trained_on(leaky, tmp_path)
    ignoring = msgspec.structs.replace(PROFILE, ignored=(name,))
    assert name not in sources(trained_on(leaky, tmp_path, ignoring, trees=2))


def test_a_trusted_column_is_kept(frame, tmp_path):
    trained = trained_on(frame.assign(rule=frame.fraud), tmp_path, trusted=frozenset({"rule"}))
    assert sources(trained)[0] == "rule"


@pytest.mark.parametrize(
    ("change", "choices", "message"),
    [
        (lambda f: f.drop(columns="fraud"), {}, "has no label column fraud"),
        (lambda f: f.assign(fraud=0), {}, "fraud is 0 on every row"),
        (lambda f: f.assign(fraud=None), {}, "fraud is empty"),
        (lambda f: f.assign(fraud=(f.id < 3).astype(int)), {}, "hold 3 frauds"),
        (lambda f: f.assign(fraud=(f.id < 90).astype(int)), {}, "one class first"),
        (lambda f: f.assign(time=DAY), {}, "hold 0 frauds"),
        (lambda f: f, {"train_until": 0}, "runs from day 1"),
        (lambda f: f, {"train_until": 9, "test_from": 9}, "later than --train-until"),
        (lambda f: f, {"without": frozenset({"lables"})}, "--without takes"),
        (lambda f: f, {"params": {"max_dept": "3"}}, "max_dept"),
        (lambda f: f, {"params": {"max_depth": "deep"}}, "max_depth"),
        (lambda f: f, {"params": {"objective": "reg:squarederror"}}, "objective must stay"),
        (lambda f: f, {"params": {"monotone_constraints": "(0)"}}, "could lower a score"),
        (lambda f: f, {"params": {"eval_metric": "best"}}, "best"),
    ],
)
def test_ordinary_mistakes_are_named(frame, tmp_path, change, choices, message):
    with pytest.raises(BadInput, match=message):
        trained_on(change(frame), tmp_path, **choices)
