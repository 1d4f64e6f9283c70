"""Promise: after `erase`, the value is nowhere but in Kafka, and does not come back from there."""

import shutil
from contextlib import closing

import pandas as pd
import pyarrow.parquet as pq
import pytest

from features.errors import BadInput, Failure
from review.store.database import Database, one
from review.store.trail import record
from scoring.records import decode_record
from stream.state.namespace import Namespace
from tests.stream.archive.reading import table
from tests.stream.in_process import send
from tests.stream.running import await_ids, backtest, history_counts, latest, published, start_workers
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka


def files_with(text, *paths):
    def content(path):
        return path.read_bytes() + (
            str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else b""
        )

    return [path for path in paths if path.is_file() and text.encode() in content(path)]


def keys_with(text, namespace):
    redis = namespace.redis
    reads = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"stream": redis.xrange,
    }

    def content(key):
        if key.startswith(namespace.keys.named("t:").encode()):
            return (found := decode_record(redis.get(key))).alert and found.alert_message()
        return reads.get(redis.type(key), str)(key)

    return [
        key for key in redis.scan_iter(namespace.keys.named("*"), 5000) if text in str((key, content(key)))
    ]


def alerts_at(path, settings):
    with closing(Database(path, settings.namespace)) as database, database.read() as db:
        return one(db, "SELECT count(*) FROM alerts")


def test_a_customer_is_gone_for_good_and_the_others_decisions_stay(
    settings, spawn, command, kept, shop, tmp_path
):
    options, namespace = ("--bundle", shop / "bundle"), Namespace(settings)
    frame = pd.read_csv(shop / "shop_transactions.csv", dtype=str).iloc[-3000:]
    frame.to_csv(path := tmp_path / "orders.csv", index=False)
    expected = backtest(command, tmp_path / "scores.csv", path, *options, "--no-history")
    live = frame[frame.placed_at.between("2024-04-22", "2024-04-28")]
    # The most suspicious customer also gets a payment among those that are backfilled.
    customer = max(
        live.dropna(subset="customer_id").itertuples(), key=lambda row: expected[row.order_id]
    ).customer_id
    frame.loc[frame.index[0], "customer_id"] = customer
    frame.to_csv(path, index=False)
    expected = backtest(command, tmp_path / "scores.csv", path, *options, "--no-history")
    flagged = live[[expected[id_][1] for id_ in live.order_id]]
    theirs = set(frame.order_id[frame.customer_id == customer])
    frame[frame.placed_at < "2024-04-28"].to_csv(first := tmp_path / "first.csv", index=False)

    (worker,) = start_workers(spawn, settings, *options)
    (desk := tmp_path / "desk").mkdir()
    reviewing = spawn("review", "--port", 0, "--database", desk / "a.sqlite")
    command("backfill", first, *options, "--until", "2024-04-21")
    command("replay", first, *options, "--from", "2024-04-22")
    await_ids(settings, "scores", live.order_id)
    wait_for(lambda: namespace.desk() and alerts_at(desk / "a.sqlite", settings) == len(flagged), "the desk")
    with closing(Database(desk / "a.sqlite", settings.namespace)) as database, database.write() as db:
        record(db, "Ana", "note", f"Rang {customer} twice")
    shutil.copytree(desk, backup := tmp_path / "backup")
    with pytest.raises(BadInput, match=r"no column `custmer_id`.*customer_id"):
        command("erase", f"custmer_id={customer}")
    with pytest.raises(Failure, match="Nothing was erased"):
        command("erase", f"customer_id={customer}")
    before = {name: table(kept, name) for name in ("transactions", "decisions", "alerts")}
    assert keys_with(customer, namespace) and files_with(customer, *desk.iterdir())

    def assert_gone():
        assert files_with(customer, *kept.rglob("*"), *desk.iterdir()) + keys_with(customer, namespace) == []

    printed = command("erase", f"customer_id={customer}", "--yes")
    assert f"{settings.topic('transactions')}: until about 20" in printed
    assert_gone()
    for name, rows in before.items():
        assert set(table(kept, name).order_id) == set(rows.order_id) - theirs != set(rows.order_id)
    assert "erasure" in set(table(kept, "notes").kind)

    # Later payments are decided as if nothing had been erased.
    others = frame[(frame.customer_id != customer) | (frame.placed_at < "2024-04-28")]
    others.to_csv(path, index=False)
    expected = backtest(command, tmp_path / "scores.csv", path, *options, "--no-history")
    command("replay", path, *options, "--from", "2024-04-28")
    await_ids(settings, "scores", later := others.order_id[others.placed_at >= "2024-04-28"])
    scores = latest(published(settings, "scores"))
    assert [scores[id_]["score"] for id_ in later] == pytest.approx([expected[i][0] for i in later], abs=1e-6)

    # Redis, the archive and the desk are all made again, from Kafka, the old file and a backup.
    worker.terminate(), reviewing.terminate(), worker.wait(), reviewing.wait()
    namespace.clear(), shutil.rmtree(kept), shutil.rmtree(desk), backup.rename(desk)
    assert "since they have been erased" in command("backfill", first, *options, "--until", "2024-04-21")
    spawn("serve", *options, "--accept-loss"), spawn("review", "--port", 0, "--database", desk / "a.sqlite")
    wait_for(lambda: all(namespace.records(list(later))), "the topics to be read again", 120)
    wait_for(lambda: not files_with(customer, *desk.iterdir()), "the desk to follow the erasure")
    command("archive", "--once")
    assert set(table(kept, "transactions").order_id) == set(others.order_id) - theirs
    assert_gone()


def test_a_past_that_the_search_cannot_see_is_left_alone(
    settings, command, namespace_env, bundle_path, made_up, tmp_path
):
    frame = pd.read_csv(made_up / "train_transaction.csv", nrows=1).drop(columns="isFraud")
    frame = pd.concat([frame] * 3).assign(TransactionID=[1, 2, 3])
    frame.to_csv(tmp_path / "paid.csv", index=False)
    command("backfill", tmp_path / "paid.csv", "--bundle", bundle_path)
    send(settings, "transactions", [frame.dropna(axis=1).to_dict("records")[-1]])
    command("erase", "TransactionID=3", "--yes")
    assert history_counts(Namespace(settings)) == [3, 3]
    namespace_env["FRAUDLINE_ARCHIVE"] = str(tmp_path / "typo")
    with pytest.raises(BadInput, match="There is no archive at"):
        command("erase", "TransactionID=2", "--yes")
    assert not (tmp_path / "typo").exists()
