"""Long codes teach a model what short ones do, and the stream serves them as the backtest does."""

import json
import random
import subprocess
import sys
import time

import msgspec
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from features.labels import LabelFeed
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.bundle import Bundle, load_bundle
from scoring.scorer import Scorer
from stream.state.lists import Entry, Lists
from stream.state.namespace import Namespace
from tests.fraudline.test_agreement import score, train
from tests.ingest.shop import save, text
from tests.released import released_folder
from tests.stream.in_process import run, send
from tests.stream.running import assert_stream_equals, published, start_workers
from tests.waiting import wait_for

SETTINGS = {
    "id": "id",
    "time": "time",
    "amount": "amount",
    "label": "fraud",
    "partition_key": "card",
    "client": ["card"],
    "coded": ["seller", "device"],
    "identity": ["device"],
    "show": ["seller", "device"],
}


def payments(start, count=3000):
    """Only the seller and the device tell of fraud."""
    chance = random.Random(2)
    for at in range(count):
        seller, device = chance.randrange(20), chance.randrange(10)
        yield {
            "id": at,
            "time": at * 3000,
            "amount": chance.randrange(5, 90),
            "card": chance.choice([None, *range(40)]),
            "seller": start + seller,
            "device": start + device,
            "fraud": int(chance.random() < (0.7 if seller in (3, 11) or device == 4 else 0.01)),
        }


def trained(folder, start):
    path = save(folder / "t.csv", text(rows := list(payments(start))))
    bundle = train(folder, path, settings=SETTINGS)
    return rows, path, bundle


def auc(folder, start):
    rows, path, bundle = trained(folder, start)
    scores = score(folder, path, "--bundle", bundle)
    return roc_auc_score([r["fraud"] for r in rows[-500:]], [scores[str(r["id"])][0] for r in rows[-500:]])


@pytest.fixture(scope="module")
def short_auc(tmp_path_factory):
    return auc(tmp_path_factory.mktemp("short"), 100)


@pytest.mark.parametrize("digits", [10, 19, 30])
def test_long_codes_give_the_auc_of_short_ones(digits, short_auc, tmp_path):
    assert short_auc > 0.85
    assert auc(tmp_path, 10 ** (digits - 1)) == pytest.approx(short_auc, abs=0.01)


def test_drift_names_long_codes_exactly(tmp_path):
    spreads = load_bundle(trained(tmp_path, 10**9)[2]).manifest.reference.spreads
    (names,) = (set(spread.categories) for spread in spreads if spread.column == "seller")
    assert len(names) > 1 and names <= {str(10**9 + seller) for seller in range(20)}


def test_a_bundle_of_format_1_looks_long_codes_up_rounded(tmp_path):
    _, path, folder = trained(tmp_path, 10**9)
    bundle = load_bundle(folder)
    scorer = Scorer(Bundle(msgspec.structs.replace(bundle.manifest, format=1), bundle.files))
    (chunk,) = TransactionFile(path, scorer.profile).chunks(scorer.schema)
    values = scorer.score(
        Backtest(scorer.catalog, LabelFeed(None)).observe(chunk.rows, chunk.is_fraud)
    ).values
    rounded = int(np.float32(10**9).view(np.uint32)) + 1
    assert set(values.codes[:, scorer.catalog.categories["seller"]].tolist()) == {rounded}


def test_the_stream_keeps_long_codes_whenever_the_identity_comes(settings, namespace_env, spawn, tmp_path):
    rows, _, bundle = trained(tmp_path, 10**29)
    rows = [{name: value for name, value in row.items() if name != "fraud"} for row in rows[:300]]
    expected = score(tmp_path, save(tmp_path / "few.csv", text(rows)), "--bundle", bundle)
    identities = [{"id": row["id"], "device": row["device"]} for row in rows]
    sent = [row if row["id"] % 3 == 0 else row | {"device": None} for row in rows]
    send(settings, "identities", identities[1::3])
    namespace = Namespace(settings)
    start_workers(spawn, settings, "--bundle", bundle)
    wait_for(lambda: len(namespace.redis.keys(namespace.keys.named("t:*"))) == 100, "the identities", 60)
    send(settings, "transactions", sent, partition=0)
    wait_for(lambda: len(published(settings, "scores")) >= 300, "the first scores", 60)
    send(settings, "identities", identities[2::3])
    wait_for(lambda: len(published(settings, "scores")) >= 400, "the revisions", 60)
    assert_stream_equals(settings, expected)
    assert published(settings, "dead-letters") == []
    for row in rows[:3]:
        told = json.loads(run(namespace_env, "explain", row["id"], "--json"))
        assert told["revision"] == (row["id"] == 2)
        for column in "seller", "device":
            assert told["fields"][column] == told["inputs"][column] == str(row[column])


def test_a_list_entry_that_the_release_made_on_a_long_code_still_matches(settings, spawn, tmp_path):
    path = save(tmp_path / "t.csv", text(rows := list(payments(10**9))))
    bundle = train(tmp_path, path, settings=SETTINGS | {"links": [["seller"]]})
    profile = load_bundle(bundle).manifest.profile
    code = "from features.keys import key_of\nfrom features.profile import Profile\n"
    code += f"settings = {msgspec.to_builtins(profile)}\nimport msgspec\n"
    code += "known = {name: settings[name] for name in Profile.__struct_fields__}\n"
    code += "print(key_of(msgspec.convert(known, Profile), 'seller', {'seller': '1000000003'}))"
    value = int(subprocess.check_output([sys.executable, "-c", code], cwd=released_folder()))
    Lists(Namespace(settings)).put(Entry("old", "block", "seller", value, "", "", "", time.time() + 3600))
    send(settings, "transactions", [rows[0] | {"seller": 10**9 + 3}])
    start_workers(spawn, settings, "--bundle", bundle)
    assert wait_for(lambda: published(settings, "scores"), "the score")[0]["listed"]["entry"] == "old"
