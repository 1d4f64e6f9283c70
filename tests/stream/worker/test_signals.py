"""Promise: signals on any key are the backtest's, and count each event once, on any number of workers."""

import csv
import json
import math
import re
from collections import Counter

import msgspec
import pytest

from features.errors import BadInput
from features.families.signals import Signals
from features.labels import LabelFeed
from features.profile import load_profile
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from scoring.bundle import load_bundle
from scoring.scorer import Scorer
from scoring.step import Events, Step
from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from stream.state.store import Consumed, Store
from stream.tools.doctor import Doctor
from stream.tools.replay import Pace, Replay
from tests.stream.in_process import run, send
from tests.stream.running import assert_stream_equals, backtest, page, published, start_workers
from tests.training.payments import PROFILE
from tests.waiting import wait_for


@pytest.fixture(scope="module")
def rows(shop):
    with (shop / "shop_transactions.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def expected(command, shop, tmp_path):
    return backtest(
        command, tmp_path / "scores.csv", shop, "--bundle", shop / "bundle", "--label-delay", "none"
    )


def test_the_drafted_profile_finds_the_attacks_and_train_prices_each_signal(shop):
    manifest, printed = load_bundle(shop / "bundle").manifest, (shop / "printed").read_text()
    assert manifest.uses(Signals) and manifest.metrics["figures"]["all"]["average_precision"]["value"] > 0.8
    lines = re.findall(r"^(\w+) +([\d.]+)% +([\d,]+) +(yes|no)$", printed, re.M)
    assert {name for name, *_ in lines} == set(manifest.profile.signals)
    assert {earned for *_, earned in lines} == {"yes", "no"}


def test_a_replay_to_two_workers_equals_the_backtest(settings, spawn, namespace_env, shop, expected):
    workers = start_workers(spawn, settings, "--bundle", shop / "bundle", count=2)
    profile = load_profile(shop / "shop.toml")
    run(
        namespace_env,
        "backfill",
        shop,
        "--bundle",
        shop / "bundle",
        "--until",
        "2024-03-05",
        "--label-delay",
        "none",
    )
    replay = Replay(Namespace(settings), profile, LabelFeed(None), Pace(slice_rows=300, lead=4), print)
    replay.run(TransactionFile(shop, profile), -math.inf, lambda *_: None)
    assert_stream_equals(settings, expected)
    assert all(re.search(r"^fraudline_scored_total [1-9]", page(own, "/metrics")[1], re.M) for own in workers)
    reasons = "\n".join(
        reason["text"] for alert in published(settings, "alerts") for reason in alert["reasons"]
    )
    assert re.search(
        r"^\d+ payments used \w+ [\w.-]+ in \d+ \w+.*; 99% of payments see \d+ or fewer$", reasons, re.M
    )


@pytest.mark.real_kafka
def test_one_worker_drains_a_keyed_backlog_in_the_order_of_its_events(settings, spawn, shop, rows, expected):
    """Within a millisecond, only two payments of one second on different partitions have no order."""
    ensure_topics(settings)
    producer, tied = kafka.producer(settings), Counter(row["placed_at"] for row in rows)
    stamp = 1_800_000_000_000 - 10**11
    for at, row in enumerate(rows):
        stamp += tied[row["placed_at"]] > 1 or at % 50 == 0
        key = row["customer_id"] or row["order_id"]
        producer.produce(settings.topic("transactions"), json.dumps(row), key, timestamp=stamp)
    assert producer.flush(30) == 0
    spawn("serve", "--bundle", shop / "bundle")
    assert_stream_equals(settings, expected)


def test_an_export_is_not_replayed_without_the_parts_of_its_secrets(settings, command, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "0123456789abcdef")
    profile = msgspec.structs.replace(PROFILE, secret=("card",), derived={"bin": "prefix(card, 6)"})
    Namespace(settings).claim(profile)
    send(settings, "transactions", [{"id": 1, "time": 5, "amount": 2, "card": "4111111111111111"}])
    command("export", "--out", tmp_path)
    path = tmp_path / "transactions.jsonl"
    assert json.loads(path.read_text())["prefix(card, 6)"] == "411111"
    replay = Replay(Namespace(settings), profile, LabelFeed(None), Pace(), print)
    with pytest.raises(BadInput, match="holds secrets as hashes"):
        replay.run(TransactionFile(path, profile), -math.inf, lambda *_: None)


class Writer:
    """A worker's store, driven by hand."""

    def __init__(self, settings, bundle):
        self.scorer = Scorer(load_bundle(bundle))
        self.store = Store(Namespace(settings), self.scorer.profile)
        self.store.open(lambda *_: None)

    def decide(self, ids, time="2024-04-01T12:00:00Z"):
        """Payments of as many guests, at one merchant."""
        common = {"placed_at": time, "total": 1, "merchant_id": "hot"}
        messages = [json.dumps(common | {"order_id": id_, "card_id": id_}).encode() for id_ in ids]
        decoder = Decoder(self.scorer.profile, self.scorer.schema)
        step = Step(self.scorer, Events(decoder.transactions(messages).rows, decoder.identities([]).rows, []))
        self._snapshot = self.store.read(step)
        self._outcome = step.run(self._snapshot.state)
        if scored := self._outcome.scored:
            return scored.values.numbers[-1, self.scorer.catalog.numbers["payments_at_merchant_10m"]]

    def write(self):
        return self.store.write(self._snapshot, self._outcome, Consumed({}, {}))


def test_writers_add_to_a_hot_merchant_without_redoing_a_batch(settings, shop):
    writers, total = [Writer(settings, shop / "bundle") for _ in range(3)], 1
    assert writers[0].decide(["first"]) == 1 and writers[0].write()
    for at, writer in enumerate(writers):
        writer.decide([f"{at} {n}" for n in range(20)])
    # Each write finds that the two others have written since its read.
    for turn in range(3, 300):
        writer = writers[turn % 3]
        assert writer.write()
        total += 20
        assert writer.decide([f"{turn} {n}" for n in range(20)]) == total + 20
    redis, keys = Namespace(settings).redis, Namespace(settings).keys
    assert max(map(len, redis.mget(redis.keys(keys.named("s:*"))))) < 10_000


def test_two_writers_of_the_same_payments_count_them_once(settings, shop):
    one, other = (Writer(settings, shop / "bundle") for _ in range(2))
    assert one.decide(["a", "b"]) == other.decide(["a", "b"]) == 2
    assert one.write() and not other.write()
    assert other.decide(["a", "b", "c"]) == 3


@pytest.fixture
def had(settings, namespace_env, shop, tmp_path):
    """How many rows the namespace has from the bundle `older`, which lacks most of the signals."""
    text = (shop / "shop.toml").read_text()
    fewer = [line for line in text.splitlines() if 'by = ["card_id"]' in line and "where" not in line]
    (older := tmp_path / "older.toml").write_text(
        "\n".join([text.split("[derived]")[0], "[signals]", *fewer])
    )
    run({}, "train", shop, "--profile", older, "--out", tmp_path / "older", "--trees", 3)
    loading = "backfill", shop, "--label-delay", "none", "--bundle"
    run(namespace_env, *loading, tmp_path / "older", "--until", "2024-04-10")
    return Namespace(settings).checkpoint().count("scored")


def test_a_part_of_the_past_fills_only_the_signals_that_it_can(
    settings, namespace_env, shop, rows, had, tmp_path
):
    def fill(first, last):
        with (tmp_path / "part.csv").open("w") as file:
            (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
            writer.writerows(rows[first:last])
        printed = run(namespace_env, "backfill", tmp_path / "part.csv", "--bundle", shop / "bundle")
        checkpoint = Namespace(settings).checkpoint()
        full = checkpoint.tracking.full_from(definitions)
        return printed, {name for name, time in full.items() if time > checkpoint.time}

    definitions = load_profile(shop / "shop.toml").definitions
    printed, missing = fill(had // 2, had - 10)
    assert "payments_at_merchant_10m" in missing and f"reaches {rows[had - 1]['placed_at'][:10]}" in printed
    findings = [finding.text for _, finding in Doctor(settings, shop / "bundle").examine()]
    assert any(text.startswith("These signals are missing") for text in findings)
    readers = {name for name in definitions.signals if definitions.sources(name)}
    assert fill(had // 2, had)[1].isdisjoint({"payments_at_merchant_10m"})
    printed, missing = fill(0, had)
    assert missing == readers != set() and "whole past in one file" in printed


def test_a_new_signal_needs_no_new_namespace_and_backfill_fills_it(
    settings, spawn, namespace_env, shop, rows, expected, had, tmp_path
):
    loading = "backfill", shop, "--label-delay", "none", "--bundle"
    writer = Writer(settings, shop / "bundle")
    assert math.isnan(writer.decide(["probe"], rows[had - 1]["placed_at"]))

    printed = run(namespace_env, *loading, shop / "bundle", "--until", "2024-04-10")
    assert f"{had:,} of those now count" in printed and "are missing" not in printed
    assert "now count" not in run(namespace_env, *loading, shop / "bundle", "--until", "2024-04-10")
    spawn("serve", "--bundle", shop / "bundle")
    wait_for(Namespace(settings).workers, "the worker", 120)
    with pytest.raises(BadInput, match="Promote this bundle first"):
        run(namespace_env, *loading, tmp_path / "older")
    run(namespace_env, "replay", shop, "--from", "2024-04-11", "--label-delay", "none")
    assert_stream_equals(settings, {row["order_id"]: expected[row["order_id"]] for row in rows[had:]})
