"""`train`, `score`, `backfill` and `replay` agree on a user's own files, in their hardest forms."""

import csv
import json
from datetime import timedelta

import pytest

from features.errors import BadInput
from scoring.bundle import load_bundle
from stream.state.namespace import Namespace
from tests.ingest.shop import FORMS, SETTINGS, orders, save, text
from tests.stream.in_process import run
from tests.stream.running import assert_stream_equals, messages, published, start_workers

HARDEST = ("grouped-thousands.csv", "r-write-table.csv", "narrow.parquet", "loose.jsonl")
ROWS = [
    row | {"order_id": f"A-{at}", "fraud": int(row["amount"] > 60 and row["customer"] in (None, 87))}
    for at, row in enumerate(orders(600))
]
IDENTITIES = [{"order_id": row["order_id"], "id_01": -5.5, "device": "iOS"} for row in ROWS[::3]]
BARE = {name: SETTINGS[name] for name in ("id", "time", "time_format", "amount", "label")} | {
    "partition_key": "customer",
    "client": ["customer"],
    "numeric": ["customer"],
}


def saved(folder, form, rows=ROWS):
    identity = save(folder / f"identities-{form}", FORMS[form](IDENTITIES))
    return save(folder / form, FORMS[form](rows)), "--identity", identity


def train(folder, *files, settings=SETTINGS):
    toml = save(folder / "shop.toml", "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    run({}, "train", *files, "--profile", toml, "--out", folder / "bundle", "--trees", 10)
    return folder / "bundle"


def score(folder, *arguments):
    run({}, "score", *arguments, "--out", folder / "scores.csv")
    _, *rows = csv.reader((folder / "scores.csv").read_text().splitlines())
    return {id_: (float(score), flagged == "1") for id_, score, flagged, *_ in rows}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return train(folder, *saved(folder, "clean.csv"))


@pytest.fixture
def expected(bundle, tmp_path):
    scores = score(tmp_path, *saved(tmp_path, "clean.csv"), "--bundle", bundle)
    assert len(set(scores.values())) > 10
    return scores


@pytest.mark.parametrize("form", HARDEST)
def test_train_score_and_backfill_read_a_form_as_the_clean_file(
    form, bundle, expected, settings, namespace_env, tmp_path
):
    files = saved(tmp_path, form)
    assert load_bundle(train(tmp_path, *files)).files == load_bundle(bundle).files
    assert score(tmp_path, *files, "--bundle", bundle) == expected
    run(namespace_env, "backfill", *files, "--bundle", bundle)
    records = {id_: Namespace(settings).records([id_])[0] for id_ in expected}
    assert {id_: (record.score, record.flagged) for id_, record in records.items()} == expected


def test_months_replayed_in_different_forms_with_their_own_chargebacks_equal_the_backtest(
    bundle, expected, settings, namespace_env, spawn, tmp_path
):
    start_workers(spawn, settings, "--bundle", bundle)
    reports = [
        {"order_id": row["order_id"], "fraud": 1, "reported_at": row["paid_at"] + timedelta(days=7)}
        for row in ROWS
        if row["fraud"]
    ]
    for first, form in zip(range(0, 600, 150), HARDEST, strict=True):
        month = ROWS[first : first + 150]
        # The chargebacks that came in this month, of which some are on the last one's payments.
        due = [r for r in reports if r["reported_at"] <= month[-1]["paid_at"]]
        reports = reports[len(due) :]
        labels = save(tmp_path / "labels.csv", text(due))
        run(namespace_env, "replay", *saved(tmp_path, form, month), "--labels", labels)
    assert_stream_equals(settings, expected)
    assert published(settings, "dead-letters") == []
    assert len(published(settings, "labels")) == sum(row["fraud"] for row in ROWS) - len(reports)
    sent = messages(settings, "transactions")
    guests = [message for message in sent if b'"customer"' not in message.value()]
    assert {m.key().decode() for m in guests} == {row["order_id"] for row in ROWS if not row["customer"]}


def test_labels_with_no_time_wait_for_the_delay_as_the_label_column_does(bundle, expected, tmp_path):
    labels = save(tmp_path / "labels.csv", text([{k: r[k] for k in ("order_id", "fraud")} for r in ROWS]))
    arguments = *saved(tmp_path, "clean.csv"), "--bundle", bundle, "--labels", labels
    assert score(tmp_path, *arguments) == expected != score(tmp_path, *arguments, "--label-delay", "0")


def test_history_that_lacks_the_client_is_refused(bundle, tmp_path):
    early = [{k: v for k, v in row.items() if k != "customer"} for row in ROWS[:300]]
    files = *saved(tmp_path, "clean.csv", ROWS[300:]), "--history", save(tmp_path / "early.csv", text(early))
    with pytest.raises(BadInput, match=r"early\.csv has no column customer"):
        score(tmp_path, *files, "--bundle", bundle)


def test_a_profile_with_no_text_or_identity_columns_serves(settings, namespace_env, spawn, tmp_path):
    columns = "order_id", "paid_at", "amount", "fraud", "customer"
    path = save(tmp_path / "bare.csv", text([{name: row[name] for name in columns} for row in ROWS]))
    bundle = train(tmp_path, path, settings=BARE)
    start_workers(spawn, settings, "--bundle", bundle)
    run(namespace_env, "replay", path)
    assert_stream_equals(settings, score(tmp_path, path, "--bundle", bundle))
    assert "A-599" in run(namespace_env, "explain", "A-599")


@pytest.mark.parametrize("command", ["backfill", "replay"])
def test_a_bad_value_late_in_the_file_says_what_has_gone_in(
    command, bundle, settings, namespace_env, tmp_path, monkeypatch
):
    monkeypatch.setattr("ingest.files.delimited.BLOCK", 1 << 16)
    monkeypatch.setattr("stream.tools.backfill._BATCH", 1000)
    rows = [row | {"paid_at": ROWS[at // 10]["paid_at"]} for at, row in enumerate(orders(6000))]
    rows[-1]["V2"], rows[-1]["V10"] = "high", "high"
    path = save(tmp_path / "late.csv", text(rows))
    with pytest.raises(BadInput, match=r'line \d+: V\d+ is "high".* [\d,]+ earlier transactions had') as e:
        run(namespace_env, command, path, "--bundle", bundle)
    if command == "backfill":
        assert f" {Namespace(settings).checkpoint().count('scored'):,} earlier" in str(e.value)
