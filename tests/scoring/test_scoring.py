"""A trained bundle, and `fraudline score`."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import xgboost

from features.labels import LabelFeed
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.bundle import MODEL, load_bundle
from scoring.scorer import Scorer


def test_a_row_scores_the_same_alone_as_in_any_batch(made_up, bundle_path):
    scorer = Scorer(load_bundle(bundle_path))
    file = TransactionFile(made_up, scorer.profile)

    def scores(size):
        backtest, found = Backtest(scorer.catalog, LabelFeed(3600)), []
        for chunk in file.chunks(scorer.schema, size):
            found += scorer.score(backtest.observe(chunk.rows, chunk.is_fraud)).decisions.scores.tolist()
            if len(found) >= 700:
                return found[:700]

    assert scores(1) == scores(37) == scores(6000)


def test_a_later_file_after_its_history_scores_as_one_file_and_its_features_give_its_scores(
    cli, made_up, bundle_path, tmp_path
):
    header, *lines = (made_up / "train_transaction.csv").read_text().splitlines(keepends=True)
    early, late, identity = tmp_path / "early.csv", tmp_path / "late.csv", made_up / "train_identity.csv"
    early.write_text("".join([header, *lines[:5000]]))
    late.write_text("".join([header, *lines[5000:]]))
    cli("score", made_up, "--bundle", bundle_path, "--out", tmp_path / "whole.csv")
    options = [
        "--identity",
        identity,
        "--bundle",
        bundle_path,
        "--kaggle",
        "--out",
        tmp_path / "submission.csv",
    ]
    refused = cli("score", late, *options, check=False)
    assert (refused.returncode, "--history" in refused.stderr) == (2, True)
    cli(
        "score",
        late,
        *options,
        "--history",
        early,
        "--history-identity",
        identity,
        "--features-out",
        tmp_path / "inputs.parquet",
    )
    whole, submission = (
        list(csv.reader((tmp_path / name).read_text().splitlines()))
        for name in ("whole.csv", "submission.csv")
    )
    assert whole[0] == ["TransactionID", "score", "flagged", "action", "rules"]
    assert submission == [["TransactionID", "isFraud"], *(row[:2] for row in whole[5001:])]

    inputs = pd.read_parquet(tmp_path / "inputs.parquet").set_index("TransactionID").to_numpy()
    margins = xgboost.Booster(model_file=bundle_path / MODEL).inplace_predict(inputs, predict_type="margin")
    calibration = load_bundle(bundle_path).manifest.calibration
    expected = 1 / (1 + np.exp(-calibration.slope * margins - calibration.intercept))
    np.testing.assert_allclose([float(score) for _, score in submission[1:]], expected, atol=1e-5)

    refused = cli("score", early, *options, "--history", late, check=False)
    assert (refused.returncode, "would see the future" in refused.stderr) == (2, True)
    assert list(csv.reader((tmp_path / "submission.csv").read_text().splitlines())) == submission


def test_a_missing_openmp_is_one_clear_message(tmp_path):
    (tmp_path / "xgboost.py").write_text("raise ValueError('Library not loaded: @rpath/libomp.dylib')")
    command = [
        sys.executable,
        "-m",
        "fraudline",
        "score",
        "rows.csv",
        "--bundle",
        "bundle",
        "--out",
        "out.csv",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "brew install libomp" in done.stderr
