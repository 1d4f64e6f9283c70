"""What the archive makes of the topics, and how it keeps itself small."""

import json

import msgspec
import pytest
from deltalake import DeltaTable

from features.clock import DAY
from features.errors import BadInput, Failure
from features.profile import load_profile
from features.values import token_of
from ingest.archive import index
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.layout import CLIENT, KEY
from ingest.archive.search import Wanted, latest_payments
from ingest.files.transactions import TransactionFile
from stream.state.namespace import Namespace
from stream.state.offsets import Offsets
from stream.tools.doctor import Doctor
from tests.review.made_up import alert
from tests.stream.archive.reading import expire_topics, ids, label, payment, score, table
from tests.stream.in_process import send

pytestmark = pytest.mark.real_kafka


@pytest.fixture
def take_in(settings, command, kept):
    """Sends events by topic, and archives them."""
    Namespace(settings).claim(load_profile())

    def take_in(**events):
        for topic, own in events.items():
            send(settings, topic, own, partition=0)
        return command("archive", "--once")

    return take_in


def test_each_event_stands_once_under_its_day_and_columns_come_and_go(take_in, kept):
    first = [payment(1, 1, old=1.5, zip=10115), payment(2, 2, old=2), b"{", payment(3, TransactionAmt=None)]
    identity, revised = {"TransactionID": 1, "id-01": -5}, score(1, "review", 1)
    take_in(transactions=first * 2, identities=[identity] * 2, scores=[score(1), score(1), revised])
    later = payment(4, 2, new="text", ZIP="SW1A", nested={"depth": 3})
    take_in(transactions=[first[0], later], identities=[identity], scores=[revised, b"noise"])
    take_in(labels=[label(1, reported_at=9 * DAY)] * 2, alerts=[alert(1, revision=1)] * 2)
    paid = table(kept, "transactions")
    assert paid[["TransactionID", "archive_day"]].values.tolist() == [["1", 1], ["2", 2], ["4", 2]]
    assert paid[["old", "new", "nested.depth"]].count().tolist() == [2, 1, 1]
    assert (paid.zip.iloc[0], paid.zip__text.iloc[2]) == (10115, "SW1A")
    assert table(kept, "identities").id_01.tolist() == [-5]
    decisions = table(kept, "decisions")[["revision", "action", "archive_day"]]
    assert decisions.values.tolist() == [[0, "approve", 1], [1, "review", 1]]
    assert table(kept, "labels")[["is_fraud", "archive_day"]].values.tolist() == [[True, 9]]
    assert [json.loads(body)["revision"] for body in table(kept, "alerts").alert] == [1]
    assert TransactionFile(kept, load_profile()).count == 3
    assert kept.stat().st_mode & 0o077 == 0


def test_what_the_workers_refuse_later_is_taken_out(settings, take_in, kept):
    take_in(transactions=[payment(1, 1), reused := payment(1, 2), payment(2, 2)])
    origin = {"topic": settings.topic("transactions"), "partition": "0", "offset": "1"}
    send(settings, "dead-letters", [reused], headers=origin | {"cause": "id-reused", "reason": ""})
    take_in()
    assert table(kept, "transactions").archive_offset.tolist() == [0, 2]


def test_a_secret_is_stored_as_its_hash_and_an_ignored_column_not_at_all(
    settings, command, kept, monkeypatch
):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "a key for this test alone")
    Namespace(settings).claim(msgspec.structs.replace(load_profile(), secret=("pan",), ignored=("name",)))
    send(settings, "transactions", [payment(1, pan="4000000000000002", name="Jo")])
    command("archive", "--once")
    (row,) = table(kept, "transactions").to_dict("records")
    assert "name" not in row and row["pan"] and "4000000000000002" not in str(row)


def test_small_files_are_merged_and_old_days_go(settings, take_in, kept, namespace_env):
    for id_ in range(5):
        take_in(transactions=[payment(id_, 1), payment(10 + id_, 5), payment(20 + id_, 9)])
    days = [path.split("archive_day=")[1][0] for path in DeltaTable(kept / "transactions").file_uris()]
    assert (days.count("1"), days.count("9")) == (2, 5)
    Offsets(Namespace(settings)).set_count("time", 9 * DAY)
    namespace_env["FRAUDLINE_ARCHIVE_RETENTION"] = "4d"
    take_in()
    assert ids(kept) == [*range(10, 15), *range(20, 25)]
    assert not list(kept.glob("transactions/archive_day=1/*"))


def test_an_id_and_a_client_are_found_before_and_after_they_are_indexed(take_in, kept, monkeypatch):
    monkeypatch.setattr(index, "UNINDEXED_ROWS", 50)
    for first, last in ((0, 60), (60, 80)):
        take_in(transactions=[payment(id_, 1 + id_ // 10, card1=id_ % 25) for id_ in range(first, last)])
    archive = Archive(Address.of(kept))
    assert archive.index.days_with([token_of("3"), token_of("78")]) == {1}
    (row,) = archive.rows_with(KEY, [token_of("3")]).to_pylist()
    assert archive.days_with(KEY, [token_of("3"), token_of("78"), token_of("99")]) == [1, 8]
    for wanted in (Wanted(clients=[row[CLIENT]]), Wanted([("card1", "3")])):
        found = latest_payments(
            archive, [wanted, Wanted([("TransactionAmt", "10.00")])], ["TransactionID"], 3
        )
        assert found["TransactionID"].to_pylist() == ["78", "53", "28"]


def test_doctor_shows_the_lag_and_what_kafka_dropped_first(settings, take_in, kept):
    def findings():
        found = Doctor(settings.model_copy(update={"archive": str(kept)}), None).examine()
        return [(own.level, own.text) for name, own in found if name == "archive"]

    stamps = [1000 * (Namespace(settings).now() - 120)] * 2
    send(settings, "transactions", [payment(1)], stamps, partition=0)
    take_in()
    send(settings, "transactions", [payment(2), payment(3)], stamps, partition=0)
    ((level, text),) = findings()
    assert level == "problem" and "2 messages are waiting" in text
    expire_topics(settings)
    take_in(transactions=[payment(4)])
    assert [level for level, _ in findings()] == ["ok", "warning"]
    assert ids(kept) == [1, 4]


def test_explain_finds_a_decision_that_redis_no_longer_has(take_in, command):
    scores = [score(1, "review"), score(2)]
    take_in(transactions=[payment(id_, id_) for id_ in (1, 2, 3)], scores=scores, alerts=[alert(1)])
    assert "C1 is 9, higher than usual" in command("explain", 1)
    with pytest.raises(Failure, match=r"scored 0\.1000 with model m, and was not flagged.*reasons are gone"):
        command("explain", 2)
    with pytest.raises(Failure, match="no decision on it"):
        command("explain", 3)
    with pytest.raises(BadInput, match="no transaction 4"):
        command("explain", 4)


def test_another_namespaces_archive_and_an_unknown_format_are_refused(take_in, command, kept):
    take_in(transactions=[payment(1)])
    with pytest.raises(BadInput, match="is that of namespace test-"):
        command("archive", "--once", "--namespace", "another")
    Archive(Address.of(kept)).add_note("owner", {"format": 2})
    with pytest.raises(BadInput, match="format version 2"):
        command("archive", "--once")


def test_the_report_counts_ripe_payments_and_no_decline_as_honest(take_in, command, kept, tmp_path):
    by_rule = {"rules": ["<b>r"], "rule_set": "s", "model": "n"}
    scores = [score(1), score(1, "review", 1), score(2), score(3, "review"), score(4), score(8, "review")]
    scores += [score(id_, "decline", **by_rule) for id_ in (5, 6, 7)]
    days = {1: 1, 2: 1, 3: 2, 4: 2, 5: 8, 6: 8, 7: 9, 8: 20}
    take_in(
        transactions=[payment(id_, day, TransactionAmt=id_) for id_, day in days.items()],
        scores=scores,
        labels=[label(id_, fraud, reported_at=15 * DAY) for id_, fraud in ((1, 1), (2, 1), (5, 1), (6, 0))],
    )
    report = json.loads(command("model", "report", "--json", "--out", tmp_path / "live.html"))
    names = "payments", "caught", "false_positives", "declined_unlabelled", "money_caught", "money_missed"
    assert [report["overall"][name] for name in names] == [7, 2, 2, 1, 6, 2]
    assert (report["too_young"], report["overall"]["recall"]) == (1, 2 / 3)
    assert {week: own["precision"] for week, own in report["weeks"].items()} == {"0": 0.5, "7": 0.5}
    assert {model: own["payments"] for model, own in report["models"].items()} == {"m": 4, "n": 3}
    assert report["rules"]["<b>r"]["flagged"] == 3
    assert "&lt;b&gt;r" in (tmp_path / "live.html").read_text() and "66.7%" in command("model", "report")
    (chunk,) = TransactionFile(kept, load_profile()).chunks(load_profile().schema())
    assert str(chunk.is_fraud.tolist()) == "[1.0, 1.0, 0.0, 0.0, 1.0, 0.0, nan, nan]"


def test_reports_that_are_dated_ahead_make_no_young_payment_honest(take_in, kept):
    ahead = [label(id_, reported_at=17 * DAY) for id_ in (1, 2)]
    take_in(labels=ahead, transactions=[payment(1, 1), payment(2, 10), payment(3, 11)])
    (chunk,) = TransactionFile(kept, load_profile()).chunks(load_profile().schema())
    assert str(chunk.is_fraud.tolist()) == "[1.0, nan, nan]"


def test_a_draft_keeps_the_secrets_and_training_needs_their_key(command, kept, shop, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "a key for this test alone")
    (toml := tmp_path / "p.toml").write_text(
        (shop / "shop.toml").read_text().replace("secret = []", 'secret = ["card_id"]')
    )
    command("backfill", shop, "--profile", toml, "--until", "2024-03-05")
    assert 'secret = ["card_id"]' in command("profile", kept)
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "another key, just as long")
    with pytest.raises(BadInput, match="is not the one with which"):
        command("train", f"{kept}@2024-03-02", "--out", tmp_path / "bundle")
