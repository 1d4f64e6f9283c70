"""`score` never leaves out a file's past in silence."""

import pandas as pd
import pytest
from typer.testing import CliRunner

from features.clock import DAY
from features.errors import BadInput
from fraudline.cli import app
from scoring.bundle import load_bundle


@pytest.fixture(scope="module")
def frame(made_up):
    return pd.read_csv(made_up / "train_transaction.csv", dtype=str).astype({"TransactionDT": int})


@pytest.fixture
def days(frame, tmp_path):
    """A file of the rows from one day up to another, perhaps moved to later days."""

    def days(first, end, later=0):
        rows, path = (
            frame[frame.TransactionDT.between(first * DAY, end * DAY, "left")],
            tmp_path / f"{first}.csv",
        )
        rows.assign(TransactionDT=rows.TransactionDT + later * DAY).to_csv(path, index=False)
        return path

    return days


@pytest.fixture
def score(made_up, bundle_path, tmp_path):
    """Returns what `score` said on standard error."""

    def score(*arguments, bundle=bundle_path):
        files = (
            "--identity",
            made_up / "train_identity.csv",
            "--bundle",
            bundle,
            "--out",
            tmp_path / "out.csv",
        )
        result = CliRunner().invoke(app, ["score", *map(str, arguments + files)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stderr

    return score


def test_a_file_after_the_training_rows_needs_history_or_a_flag(score, days, tmp_path):
    later = days(85, 91)
    with pytest.raises(BadInput, match=r"85\.csv starts at day 85 .* --history FILE .* --no-history"):
        score(later)
    assert not (tmp_path / "out.csv").exists()
    assert "starts" not in score(later, "--no-history") + score(later, "--history", days(0, 85))
    with pytest.raises(BadInput, match="not both"):
        score(later, "--no-history", "--history", days(0, 85))


def test_a_file_that_was_cut_off_during_the_last_training_day_needs_history_too(score, days, bundle_path):
    last = int(load_bundle(bundle_path).manifest.metrics["train"]["last"])
    with pytest.raises(BadInput, match="--no-history"):
        score(days(last + 0.5, 91))


def test_a_past_with_a_part_missing_gets_a_notice(score, days):
    assert "starts" not in score(days(0, 5))
    assert "clients from before it look new" in score(days(20, 25))
    assert "0.csv ends 30 days before" in score(days(85, 91), "--history", days(0, 55))
    assert "clients from before it look new" in score(days(85, 91), "--history", days(83, 85))


def test_history_from_beyond_the_horizon_is_no_history(score, days):
    with pytest.raises(BadInput, match=r"ends 200 days before .* kept for 180 days"):
        score(days(85, 91, later=200), "--history", days(0, 85))


def test_a_bundle_that_uses_no_past_needs_no_history(score, days, cli, tmp_path):
    bundle = tmp_path / "bundle"
    cli("train", days(0, 60), "--without", "history,labels", "--trees", 3, "--out", bundle)
    assert "starts" not in score(days(85, 91), bundle=bundle)
