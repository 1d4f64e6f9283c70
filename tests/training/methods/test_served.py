"""Whatever `train` can choose is stored in the bundle, and scores the same in the stream."""

import pytest

from features.profile import load_profile
from ingest.files.transactions import TransactionFile
from scoring.scorer import Scorer
from tests.stream.running import assert_stream_equals, backtest, start_workers
from training.candidates import prepare
from training.dataset import read_dataset
from training.recipe import Recipe
from training.synth.files import synthesize
from training.train import fit_bundle, train_on

# Selection and balancing change only which features and trees a bundle has. So every kind of
# feature goes through the stream, and the other methods need only train.
STREAMED = [
    (
        {"reduction": "both", "encoding": "paper", "selection": "none", "imbalance": "smote-tomek"},
        {"projection", "one-hot", "label", "frequency"},
    ),
    (
        {"reduction": "pca", "encoding": "target", "selection": "recursive", "imbalance": "oversample"},
        {"projection", "target"},
    ),
]
OTHERS = [
    {"reduction": "subset", "encoding": "label", "selection": "entropy", "imbalance": "weights"},
    {"reduction": "pca", "encoding": "frequency", "selection": "forward", "imbalance": "undersample"},
    {"reduction": "pca", "encoding": "one-hot", "lasting": True, "imbalance": "smote"},
    {"reduction": "pca", "imbalance": "tomek"},
]


def quiet(stage, share):
    pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    synthesize(2000, folder)
    return folder


@pytest.fixture(scope="module")
def data(folder):
    return read_dataset(TransactionFile(folder, load_profile()), Recipe(), quiet)


@pytest.mark.real_kafka
@pytest.mark.parametrize(("methods", "kinds"), STREAMED, ids=["paper", "target"])
def test_the_stream_equals_the_backtest(settings, spawn, command, folder, data, tmp_path, methods, kinds):
    trained, bundle = train_on(data, Recipe(trees=30, **methods), quiet), tmp_path / "bundle"
    trained.bundle.write(bundle)
    assert kinds <= {f.kind for f in trained.bundle.manifest.features if trained.importance[f.name] > 0}
    expected = backtest(command, tmp_path / "scores.csv", folder, "--bundle", bundle)
    tested = [expected[id_][0] for id_ in data.ids[-len(trained.test.scores) :]]
    assert tested == pytest.approx(trained.test.scores, abs=1e-6)
    start_workers(spawn, settings, "--bundle", bundle)
    command("replay", folder)
    assert_stream_equals(settings, expected)


@pytest.mark.parametrize(
    "methods", [*(methods for methods, _ in STREAMED), *OTHERS], ids=lambda m: m["imbalance"]
)
def test_every_method_trains_a_bundle_whose_scores_stay_calibrated(data, methods):
    prepared = prepare(data, Recipe(trees=10, **methods), quiet)
    scorer, rows = Scorer(fit_bundle(prepared, quiet)), prepared.split.validation
    scores = scorer.manifest.calibration.probability(scorer.forest.margins(prepared.matrix(rows)))
    # Evened classes would give a mean score near a half, against a fraud rate of a few percent.
    assert scores.mean() == pytest.approx(data.is_fraud[rows].mean(), abs=0.01)
    assert scores.std() > 0
