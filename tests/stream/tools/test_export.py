"""The topics, however untidy, come out as files that the reader takes, or join into a comparison."""

import json

import pytest
from confluent_kafka import TopicPartition

from features.errors import BadInput, Failure
from features.labels import Report
from features.profile import load_profile
from ingest.files.labels import read_labels
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from tests.stream.in_process import run, send

pytestmark = pytest.mark.real_kafka

DAY = 86400


def payment(id_, day, **more):
    return {"TransactionID": id_, "TransactionDT": day * DAY, "TransactionAmt": 10, "card1": 7} | more


def label(id_, fraud, **more):
    return {"TransactionID": id_, "isFraud": fraud} | more


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def refuse(settings, event):
    """As a worker would, had the event been the first of partition 0."""
    origin = {"topic": settings.topic("transactions"), "partition": "0", "offset": "0"}
    send(settings, "dead-letters", [event], headers=origin | {"cause": "id-reused", "reason": ""})


def test_untidy_topics_give_one_readable_row_for_each_transaction(settings, namespace_env, tmp_path):
    odd = [
        payment("2.0", 2, TransactionAmt="12.5", V1="high", note="17", isFraud=1),
        payment(1, 1, note="hello"),
    ]
    plain = [payment(id_, 3, V1=1, extra={"depth": 2}, M1=True) for id_ in range(10, 30)]
    bad = [b"{", b"[1]", payment(3, 3, TransactionAmt=None)]
    nan = b'{"TransactionID": 4, "TransactionDT": 2592000, "TransactionAmt": 1, "V1": NaN}'
    send(
        settings,
        "transactions",
        [payment(1, 1, TransactionAmt=99), *odd, *odd, *plain, *bad, nan],
        partition=0,
    )
    refuse(settings, payment(1, 1, TransactionAmt=99))
    send(
        settings,
        "identities",
        [{"TransactionID": 1, "id-01": -5}] * 2 + [{"TransactionID": 2, "id_01": "-1"}],
    )
    send(settings, "labels", [label(1, 1, reported_at=5 * DAY)] * 2 + [label(4, 1), label(2, 3)])
    out = tmp_path / "out"
    printed = run(namespace_env, "export", "--out", out)
    assert "transactions.jsonl: 23 written, 2 folded as repeats, 4 rejected, 0 lost" in printed
    assert "identities.jsonl: 2 written, 1 folded" in printed
    assert "labels.jsonl: 2 written, 1 folded as repeats, 1 rejected" in printed
    assert "does not name: note." in printed
    assert "written as missing: V1" in printed
    assert sorted(path.stem for path in out.iterdir()) == ["identities", "labels", "transactions"]
    assert [row["isFraud"] for row in lines(out / "transactions.jsonl")] == [1] + [0] * 21 + [None]
    profile = load_profile()
    file = TransactionFile(out, profile)
    (chunk,) = file.chunks(profile.schema(file.columns))
    assert (file.notices, "note" in file.columns, "extra.depth" in file.columns) == ([], False, True)
    assert chunk.rows.amount[:2].tolist() == [10, 12.5]
    assert chunk.rows.number("id_01")[:2].tolist() == [-5, -1]
    with pytest.raises(BadInput, match="left alone"):
        run(namespace_env, "export", "--out", out)


def test_an_untimed_label_is_reported_when_it_came(settings, namespace_env, tmp_path):
    now = Namespace(settings).now() * 1000
    days = range(1, 21)
    send(settings, "transactions", [payment(day, day) for day in days], [now + day * 10 for day in days])
    sent = [
        (5, label(2, 1)),
        (5, label(9, 1)),  # Before its own transaction.
        (6, label(3, 1, reported_at=19 * DAY)),
        (8, label(3, 0)),  # Withdraws even a report that was still to fall due.
        (9, label(2, 1)),
        (12, label(4, 1, source="verdict")),
        (13, label(4, 0, source="verdict", reported_at=10 * DAY)),
    ]
    send(settings, "labels", [message for _, message in sent], [now + day * 10 + 1 for day, _ in sent])
    run(namespace_env, "export", "--out", tmp_path)
    assert read_labels(tmp_path / "labels.jsonl", load_profile()) == {
        "2": [Report(True, 5 * DAY)],
        "9": [Report(True, 9 * DAY)],
        "3": [Report(False, 8 * DAY)],
        "4": [Report(True, 10 * DAY, "verdict"), Report(False, 10 * DAY, "verdict")],
    }
    assert [row["TransactionID"] for row in lines(tmp_path / "transactions.jsonl") if row["isFraud"]] == [
        2,
        9,
    ]


def test_a_topic_made_anew_is_not_taken_for_the_old_one(settings, namespace_env, tmp_path):
    for event in (payment(1, 1), payment(1, 1), payment(2, 2)):
        refuse(settings, event)
    send(settings, "transactions", [payment(3, 3)], partition=0)
    assert len(run(namespace_env, "dead-letters", "export").splitlines()) == 2
    assert "transactions.jsonl: 1 written" in run(namespace_env, "export", "--out", tmp_path)


def test_an_absurd_time_makes_no_label_fall_due(settings, namespace_env, tmp_path):
    events = [payment(id_, 1 + id_ // 100) for id_ in range(1000)]
    send(settings, "transactions", [*events, payment(1000, 9000)])
    run(namespace_env, "export", "--out", tmp_path)
    assert [row["isFraud"] for row in lines(tmp_path / "transactions.jsonl")] == [0] * 300 + [None] * 701


def test_what_retention_removed_is_said(settings, namespace_env, tmp_path):
    with pytest.raises(BadInput, match="There is no topic"):
        run(namespace_env, "export", "--out", tmp_path / "out")
    ensure_topics(settings)
    with pytest.raises(Failure, match="no valid transaction"):
        run(namespace_env, "export", "--out", tmp_path / "out")
    assert not any(tmp_path.iterdir())
    for partition in (0, 1):
        send(
            settings,
            "transactions",
            [payment(day, day) for day in range(partition, 20, 2)],
            partition=partition,
        )
    admin = kafka.admin(settings)
    for deleted in admin.delete_records([TopicPartition(settings.topic("transactions"), 1, 4)]).values():
        deleted.result()
    printed = run(namespace_env, "export", "--out", tmp_path / "out")
    assert "16 written, 0 folded as repeats, 0 rejected, 4 lost" in printed
    assert "whole only from day 9 00:00:00" in printed


def test_a_secret_is_exported_as_its_hash_and_reads_as_workers_see_it(
    settings, namespace_env, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "a key for this test alone")
    (tmp_path / "profile.toml").write_text(
        'id = "id"\ntime = "at"\ntime_format = "datetime"\namount = "paid.sum"\nlabel = "bad"\n'
        'partition_key = "card"\nclient = ["card"]\nsecret = ["card"]'
    )
    event = {"id": "a", "at": "2026-03-01 10:00:00+02:00", "paid": {"sum": 5}, "card": 4000000000000002}
    send(settings, "transactions", [event])
    profile = load_profile(tmp_path / "profile.toml")
    Namespace(settings).claim(profile)
    (tmp_path / "lax.toml").write_text(
        (tmp_path / "profile.toml").read_text().replace("secret", "categorical")
    )
    with pytest.raises(BadInput, match="card in the clear"):
        run(namespace_env, "export", "--out", tmp_path / "out", "--profile", tmp_path / "lax.toml")
    run(namespace_env, "export", "--out", tmp_path / "out")
    assert str(event["card"]) not in (tmp_path / "out/transactions.jsonl").read_text()
    (chunk,) = TransactionFile(tmp_path / "out", profile).chunks(profile.schema())
    live = Decoder(profile, profile.schema()).transactions([json.dumps(event).encode()]).rows
    assert (chunk.rows.tokens, chunk.rows.time, chunk.rows.amount) == (live.tokens, live.time, live.amount)
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_compare_counts_last_revisions_that_both_models_decided(settings, namespace_env):
    def score(id_, value, revision=0, **more):
        return {"id": id_, "score": value, "flagged": value > 0.5, "revision": revision, "model": "m"} | more

    blocked = {"entry": "e", "action": "block", "key": "client", "reason": ""}
    other = settings.model_copy(update={"namespace": f"{settings.namespace}-b"})
    ours = [score(1, 0.9), score(1, 0.9), score(2, 0.1, 1), score(2, 0.8), score(3, 0.7), score(4, 0.2)]
    send(settings, "scores", [*ours, score(5, 0.9, listed=blocked), score(6, 0.9), b"noise"], partition=0)
    send(other, "scores", [score(1, 0.6), score(2, 0.9), score(3, 0.1), score(4, 0.8), score(5, 0.1)])
    reports = [label(1, 1), label(2, 1), label(3, 1), label(3, 0), label(5, 1), label(6, 1)]
    send(settings, "labels", reports, partition=0)
    Namespace(settings).claim(load_profile())
    found = json.loads(run(namespace_env, "model", "compare", other.namespace, "--json"))
    assert (found["transactions"], found["listed"], found["frauds"]) == (4, 1, 2)
    names = (
        "unmatched",
        "alerts",
        "alerts_alone",
        "caught",
        "caught_alone",
        "cleared",
        "caught_at_equal_alerts",
    )
    assert [found["champion"][name] for name in names] == [1, 2, 1, 1, 0, 1, 1]
    assert [found["challenger"][name] for name in names] == [0, 3, 2, 2, 1, 0, 1]
    with pytest.raises(BadInput, match="There is no topic"):
        run(namespace_env, "model", "compare", f"{settings.namespace}-typo")
