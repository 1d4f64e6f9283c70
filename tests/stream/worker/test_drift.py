"""Drift is quiet on traffic like the training rows, and names each planted fault."""

import json
from dataclasses import replace

import numpy as np
import pytest

from features.labels import LabelFeed
from features.observed import Values
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.bundle import load_bundle
from scoring.drift import SCORE, WINDOW
from scoring.scorer import Scorer
from stream.state.drift import BLOCK, read_window
from stream.state.keys import RedisKeys
from stream.state.namespace import Namespace
from stream.worker.drift import DriftWatch
from tests.stream.in_process import run, send
from tests.stream.running import page, start_workers
from tests.waiting import wait_for
from training.synth.files import synthesize


@pytest.fixture(scope="module")
def scorer(bundle_path):
    return Scorer(load_bundle(bundle_path))


@pytest.fixture(scope="module")
def strangers(scorer, tmp_path_factory):
    """Other clients than those of training, at twice the rate."""
    folder = tmp_path_factory.mktemp("strangers")
    synthesize(12_000, folder, seed=5)
    return TransactionFile(folder, scorer.profile)


def scored(scorer, file, delay=7 * 86400):
    (chunk,) = file.chunks(scorer.schema, file.count)
    return scorer.score(Backtest(scorer.catalog, LabelFeed(delay)).observe(chunk.rows, chunk.is_fraud))


def with_scores(scored, scores):
    return replace(scored, decisions=replace(scored.decisions, scores=scores))


def part(whole, rows):
    values = Values(whole.values.numbers[rows], whole.values.codes[rows])
    return with_scores(replace(whole, values=values), whole.decisions.scores[rows])


def named(space, scorer, *batches):
    watch = DriftWatch(scorer, space)
    for batch in batches:
        watch.add(batch)
    watch.flush()
    readings = read_window(space, scorer.manifest).readings
    assert readings
    return {(reading.column, reading.check) for reading in readings if reading.drifted}


@pytest.mark.parametrize("delay", [7 * 86400, None])
@pytest.mark.parametrize("partitions", [1, 12])
def test_quiet_with_or_without_labels_and_one_partition_at_a_time(
    settings, scorer, strangers, delay, partitions
):
    space, whole = Namespace(settings), scored(scorer, strangers, delay)
    order = np.argsort(whole.observed.rows.number("card1") % partitions, kind="stable")
    for rows in np.split(order, 12):
        assert named(space, scorer, part(whole, rows)) == set()
    assert (
        space.redis.llen(RedisKeys(settings.namespace).named(f"drift:{scorer.manifest.id}"))
        == WINDOW // BLOCK
    )


def test_any_dropped_column_is_named_alone(settings, scorer, strangers):
    space, whole, catalog = Namespace(settings), scored(scorer, strangers), scorer.catalog
    common = {presence.column for presence in scorer.manifest.reference.presence if presence.share >= 0.005}
    assert len(common) > 0.95 * len(scorer.manifest.columns)
    for column in common:
        broken = part(whole, np.arange(WINDOW))
        if column in catalog.numbers:
            broken.values.numbers[:, catalog.numbers[column]] = np.nan
        if column in catalog.categories:
            broken.values.codes[:, catalog.categories[column]] = 0
        assert named(space, scorer, broken) == {(column, "missing")}


def test_shifted_scores_are_named(settings, scorer, strangers):
    whole = scored(scorer, strangers)
    assert named(Namespace(settings), scorer, with_scores(whole, whole.decisions.scores**0.5)) == {
        (SCORE, "distribution")
    }


def test_counts_do_not_depend_on_batches_or_workers(settings, scorer, strangers):
    whole, alone = scored(scorer, strangers), Namespace(settings)
    named(alone, scorer, part(whole, np.arange(2000)))
    shared = Namespace(settings.model_copy(update={"namespace": f"{settings.namespace}-2"}))
    watches = DriftWatch(scorer, shared), DriftWatch(scorer, shared)
    for row in range(2000):
        watches[row % 2].add(part(whole, [row]))
        if row % 333 == 0:
            watches[0].flush()
    for watch in watches:
        watch.flush()
    assert read_window(shared, scorer.manifest).readings == read_window(alone, scorer.manifest).readings


def test_a_refitted_model_of_few_trees_is_quiet(settings, made_up, strangers, tmp_path):
    run(
        {}, "train", made_up, "--out", tmp_path / "bundle", "--final", "--trees", "3", "--most-features", "10"
    )
    scorer = Scorer(load_bundle(tmp_path / "bundle"))
    assert named(Namespace(settings), scorer, scored(scorer, strangers)) == set()


def test_a_down_sampled_training_file_is_weighted_back(settings, made_up, strangers, tmp_path):
    header, *lines = (made_up / "train_transaction.csv").read_text().splitlines()
    kept = [line for at, line in enumerate(lines) if line.split(",")[1] == "1" or at % 6 == 0]
    (tmp_path / "few.csv").write_text("\n".join([header, *kept]))
    options = "--legitimate-weight", "6", "--trees", "20", "--identity", made_up / "train_identity.csv"
    run({}, "train", tmp_path / "few.csv", "--out", tmp_path / "bundle", *options)
    scorer = Scorer(load_bundle(tmp_path / "bundle"))
    assert named(Namespace(settings), scorer, scored(scorer, strangers)) == set()


@pytest.mark.real_kafka
def test_a_worker_names_a_broken_producer_within_5000_events(
    settings, namespace_env, spawn, bundle_path, scorer, strangers
):
    events = [
        json.loads(transaction) | json.loads(identity or "{}")
        for out in strangers.messages()
        for transaction, identity in zip(out.transactions, out.identities, strict=True)
    ]
    space, (worker,) = Namespace(settings), start_workers(spawn, settings, "--bundle", bundle_path)
    assert "not scored enough" in run(namespace_env, "model", "drift")
    send(settings, "transactions", events[:5000])
    wait_for(lambda: space.checkpoint().count("scored") == 5000, "the scores", 60)
    wait_for(lambda: read_window(space, scorer.manifest).transactions == WINDOW, "a full window", 30)
    assert "No drift" in run(namespace_env, "model", "drift")

    respelled = next(s.column for s in scorer.manifest.reference.spreads if s.column in scorer.schema.texts)
    dropped = [column for column in scorer.manifest.columns if column.startswith("V")][-1]
    for event in events[5000:10_000]:
        event["TransactionAmt"] = round(event["TransactionAmt"] * 100)
        event.pop(dropped, None)
        event |= {respelled: f"new {event[respelled]}"} if respelled in event else {}
    send(settings, "transactions", events[5000:10_000])
    faults = {("TransactionAmt", "distribution"), (dropped, "missing"), (respelled, "unseen")}
    series = [f'fraudline_drifted{{check="{check}",column="{column}"}} 1' for column, check in faults]
    wait_for(lambda: all(line in page(worker, "/metrics")[1] for line in series), "the findings", 60)
    told = json.loads(run(namespace_env, "model", "drift", "--json"))["readings"]
    assert {r["column"] for r in told if r["drifted"]} - {SCORE} == {column for column, _ in faults}
    words = run(namespace_env, "model", "drift")
    assert all(column in words for column, _ in faults)
