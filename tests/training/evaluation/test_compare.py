import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from features.errors import BadInput
from features.profile import load_profile
from fraudline.cli import app
from ingest.files.transactions import TransactionFile
from training.candidates import prepare
from training.dataset import read_dataset
from training.evaluation.compare import variants
from training.evaluation.held_out import evaluate
from training.recipe import Recipe
from training.train import fit_bundle


@pytest.fixture(scope="module")
def narrow(made_up, tmp_path_factory):
    path = tmp_path_factory.mktemp("narrow") / "transactions.csv"
    pd.read_csv(made_up / "train_transaction.csv").iloc[:, :40].to_csv(path, index=False)
    return path


def quiet(stage, share):
    pass


def compare(*arguments):
    printed = CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False).stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if "|" in line]
    return {name: dict(zip(rows[0][1:], cells, strict=True)) for name, *cells in rows[2:]}


def test_the_marked_row_holds_the_default_recipes_figures(narrow):
    rows = compare(narrow, "--only", "models", "--trees", 10)
    recipe, file = Recipe(trees=10), TransactionFile(narrow, load_profile())
    prepared = prepare(read_dataset(file, recipe, quiet), recipe, quiet)
    bundle = fit_bundle(prepared, quiet)
    _, tested = evaluate(bundle, prepared.data, prepared.split, recipe, quiet)
    y, scores, flagged = tested.is_fraud, tested.scores, tested.flagged
    expected = {
        "AUC": metrics.roc_auc_score(y, scores),
        "AP": metrics.average_precision_score(y, scores),
        "Accuracy": metrics.accuracy_score(y, flagged),
        "Recall": metrics.recall_score(y, flagged),
        "F1": metrics.f1_score(y, flagged),
        "Features": len(bundle.manifest.features),
    }
    marked = rows["XGBoost, history and known fraud *"]
    assert {name: float(marked[name]) for name in expected} == pytest.approx(expected, abs=6e-4)
    assert len({row["AUC"] for row in rows.values()}) == 6
    assert int(rows["Random forest, no client features"]["Features"]) < int(marked["Features"])


def test_a_down_sampled_file_is_compared_without_history():
    names = [variant.name for variant in variants("models", Recipe(legitimate_weight=20))]
    assert names[2:] == ["XGBoost, no client features", "XGBoost, known fraud"]


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--only", "trees"], "expected any of"), (["--train-until", 900], "test rows")]
)
def test_what_cannot_be_compared_is_refused(narrow, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        compare(narrow, *arguments)
