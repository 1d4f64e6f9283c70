"""A backfill leaves what a backtest would have seen, whatever else writes meanwhile."""

import numpy as np
import pytest

from features.labels import LabelFeed
from ingest.files.transactions import TransactionFile
from scoring.bundle import load_bundle
from scoring.score_file import backtest
from scoring.scorer import Scorer
from stream.state.keys import RedisKeys
from stream.state.namespace import Namespace
from stream.tools import backfill
from tests.stream.running import history_counts

FEED = LabelFeed(3600.0)


def quiet(*_):
    pass


@pytest.fixture
def load(settings, made_up, bundle_path, monkeypatch):
    """Backfills in small batches, and checks every score and count against the backtest."""
    monkeypatch.setattr(backfill, "_BATCH", 211)
    scorer, namespace = Scorer(load_bundle(bundle_path)), Namespace(settings)
    file = TransactionFile(made_up, scorer.profile)

    def run(progress=quiet, before=np.inf):
        return backfill.backfill(namespace, scorer, file, FEED, progress, before)

    def check():
        for scored, _ in backtest(scorer, file, FEED, quiet):
            stored = [namespace.records([id_])[0].score for id_ in scored.observed.rows.ids]
            assert stored == scored.decisions.scores.tolist()
        assert sum(history_counts(namespace)) == 2 * file.count
        assert namespace.checkpoint().count("scored") == file.count

    return file, run, check


def test_each_batch_sees_the_history_and_frauds_of_the_one_before(load):
    file, run, check = load
    assert run() == backfill.Backfilled(new=file.count)
    check()


def test_a_backfill_that_another_overtakes_counts_nothing_twice(load):
    file, run, check = load
    stops, others = iter(file.times[500::700]), []

    def overtake(*_):
        others.append(run(before=next(stops, file.times[1])).new)

    totals = run(overtake)
    assert totals.new and totals.seen == sum(others) == file.count - totals.new
    check()


def test_a_first_history_and_a_plain_record_fit_redis_small_allocations(load, settings):
    """The 500 bytes a transaction rest on these: a string of 44 bytes is embedded, and 124 fit in 128."""
    _, run, _ = load
    run()
    redis = Namespace(settings).redis
    histories, records = (
        redis.mget(redis.keys(RedisKeys(settings.namespace).named(f"{kind}:*"))) for kind in "kt"
    )
    assert min(map(len, histories)) <= 44
    assert np.median(list(map(len, records))) <= 124
