"""Promise: an archive gives what the files that fed it give, when the topics have long expired."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from features.errors import BadInput
from scoring.bundle import load_bundle
from tests.stream.archive.reading import expire_topics, table
from tests.stream.running import await_ids, backtest, start_workers

pytestmark = pytest.mark.real_kafka

MANUAL = (Path(__file__).parents[3] / "docs/archive.md").read_text()


@pytest.fixture
def archive(settings, spawn, command, kept):
    """Backfills the days until one, replays those from the next, and gives the backtest of them all."""

    def archive(folder, bundle, until, then, *labels):
        expected = backtest(command, kept.with_name("file.csv"), folder, "--bundle", bundle, *labels)
        start_workers(spawn, settings, "--bundle", bundle)
        command("backfill", folder, "--bundle", bundle, "--until", until, *labels)
        command("replay", folder, "--bundle", bundle, "--from", then, *labels)
        await_ids(settings, "scores", list(expected)[-20:])
        command("archive", "--once")
        expire_topics(settings)
        return expected

    return archive


def trained(command, source, out, *options):
    command("train", source, "--out", out, "--trees", 15, *options)
    return load_bundle(out).manifest.metrics["figures"], (out / "model.ubj").read_bytes()


def test_kaggles_files_with_their_identities(archive, command, kept, made_up, bundle_path, tmp_path):
    frame = pd.read_csv(made_up / "train_transaction.csv", dtype=str)
    frame["TransactionDT"] = 86400 + frame.TransactionDT.astype(int) // 3  # Fewer days make fewer files.
    made_up = shutil.copytree(made_up, tmp_path / "files")
    frame.to_csv(made_up / "train_transaction.csv", index=False)
    expected = archive(made_up, bundle_path, 18, 19)
    assert backtest(command, tmp_path / "archive.csv", kept, "--bundle", bundle_path) == expected
    assert trained(command, kept, tmp_path / "a") == trained(command, made_up, tmp_path / "b")
    assert "Added 0 to the archive" in command("backfill", made_up, "--bundle", bundle_path, "--until", 3)
    some = backtest(command, tmp_path / "some.csv", f"{kept}@17..20", "--bundle", bundle_path, "--no-history")
    assert list(some) == frame.TransactionID[(frame.TransactionDT // 86400).between(17, 20)].tolist()
    with pytest.raises(BadInput, match="runs from 1 to 31"):
        command("train", f"{kept}@200..", "--out", tmp_path / "c")


def test_a_shop_with_real_report_times_and_the_manuals_readers(
    archive, command, kept, shop, tmp_path, monkeypatch
):
    frame = pd.read_csv(shop / "shop_transactions.csv", parse_dates=["placed_at"])
    frauds = frame[frame.is_fraud == 1]
    reported_at = frauds.placed_at + pd.to_timedelta(frauds.index % 200, "h")
    frauds[["order_id", "is_fraud"]].assign(reported_at=reported_at).to_csv(tmp_path / "l.csv", index=False)
    labels, bundle = ("--labels", tmp_path / "l.csv"), shop / "bundle"
    expected = archive(shop, bundle, "2024-04-20", "2024-04-21", *labels)
    assert backtest(command, tmp_path / "archive.csv", kept, "--bundle", bundle) == expected
    on_the_file = trained(command, shop, tmp_path / "b", "--profile", shop / "shop.toml", *labels)
    assert trained(command, kept, tmp_path / "a") == on_the_file

    monkeypatch.chdir(tmp_path)
    found = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.S):
        exec(example, found)
    decisions = table(kept, "decisions")
    assert len(found["payments"]) == (frame.placed_at >= "2024-04-22").sum()
    assert (
        found["by_action"].set_index("action").payments.to_dict() == decisions.action.value_counts().to_dict()
    )
