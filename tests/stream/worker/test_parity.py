"""Promise: the stream equals the backtest."""

import csv
import re
import shlex

import pytest

from tests.stream.running import assert_stream_equals, backtest, published, start_workers

pytestmark = pytest.mark.real_kafka


def test_two_workers_equal_the_backtest_and_a_second_replay_changes_nothing(
    settings, spawn, command, made_up, bundle_path, tmp_path
):
    delay = ("--label-delay", "1d")
    expected = backtest(command, tmp_path / "scores.csv", made_up, "--bundle", bundle_path, *delay)
    start_workers(spawn, settings, "--bundle", bundle_path, "--batch-size", "97", count=2)
    command("replay", made_up, *delay)
    assert_stream_equals(settings, expected)
    first = published(settings, "alerts")
    assert any(alert["links"] for alert in first)

    again = command("replay", made_up, *delay)
    assert "6,000 transactions were already seen" in again
    assert "fraudline reset" in again
    assert_stream_equals(settings, expected)
    assert all(alert in first for alert in published(settings, "alerts"))
    assert published(settings, "dead-letters") == []


def test_backfill_then_the_replay_that_it_prints_equals_the_backtest(
    settings, spawn, command, made_up, bundle_path, tmp_path
):
    expected = backtest(command, tmp_path / "scores.csv", made_up, "--bundle", bundle_path)
    printed = command("backfill", made_up, "--bundle", bundle_path, "--until", "60")
    (worker,) = start_workers(spawn, settings, "--bundle", bundle_path)
    command(*shlex.split(re.search("fraudline (replay .*)", printed)[1]))
    with (made_up / "train_transaction.csv").open() as file:
        later = [
            row["TransactionID"] for row in csv.DictReader(file) if int(row["TransactionDT"]) >= 61 * 86400
        ]
    assert_stream_equals(settings, {id_: expected[id_] for id_ in later})
    assert "History is empty" not in worker.err.read_text()


@pytest.mark.parametrize(("folder", "workers"), [("run", 2), ("wide", 1)])
def test_real_rows_equal_the_backtest(
    settings, spawn, command, real_data, real_bundle, tmp_path, folder, workers
):
    data, bundle = real_data / folder, real_bundle(folder)
    expected = backtest(command, tmp_path / "scores.csv", data, "--bundle", bundle)
    start_workers(spawn, settings, "--bundle", bundle, count=workers)
    command("replay", data)
    assert_stream_equals(settings, expected)
    if folder == "wide":
        unlabelled = backtest(
            command,
            tmp_path / "test.csv",
            real_data / "test/test_transaction.csv.gz",
            "--identity",
            real_data / "test/test_identity.csv.gz",
            "--bundle",
            bundle,
            "--history",
            data,
        )
        assert len(unlabelled) == 1000
