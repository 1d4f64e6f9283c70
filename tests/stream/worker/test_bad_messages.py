"""Promise: a bad message is a dead letter, stops nothing, spoils nothing, and can be mended."""

import json
import random
import re
import stat
from collections import Counter

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from stream.tools.dead_letter_file import read_lines
from stream.tools.dead_letters import read_letters
from stream.worker.health import REJECT_RUN
from tests.stream.messy import AMOUNT, ID, TIME, bad, dumps, odd, rows_of, typed
from tests.stream.running import assert_stream_equals, backtest, messages, page, published, start_workers
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka


def send(settings, outgoing):
    """Takes (topic, key, value). Returns the delivered messages, in the same order."""
    producer, delivered = kafka.producer(settings), {}
    for at, (topic, key, value) in enumerate(outgoing):
        producer.produce(
            settings.topic(topic), value, key, on_delivery=lambda _, m, at=at: delivered.update({at: m})
        )
    assert producer.flush(60) == 0
    assert not any(message.error() for message in delivered.values())
    return [delivered[at] for at in range(len(delivered))]


def await_letters(settings, count):
    wait_for(lambda: len(list(read_letters(settings))) >= count, f"{count} dead letters", 120)


def test_ten_thousand_bad_messages_stop_nothing_and_change_no_score(
    settings, spawn, cli, command, made_up, bundle_path, tmp_path
):
    chance = random.Random(4)
    rows = {
        "identities": rows_of(made_up / "train_identity.csv"),
        "transactions": rows_of(made_up / "train_transaction.csv"),
    }
    traffic = [(topic, row.get("card1"), odd(row, chance), None) for topic in rows for row in rows[topic]]
    for _ in range(10_000):
        topic, row = (
            chance.choice(["transactions", "identities", "labels"]),
            chance.choice(rows["transactions"]),
        )
        cause, value = bad(topic, row, chance)
        key = chance.choice([None, row["card1"], b"\xff"])
        traffic.insert(chance.randrange(len(traffic)), (topic, key, value, cause))
    traffic.insert(9000, ("transactions", None, b" " * 300_000, "too-large"))
    traffic += [
        ("transactions", row["card1"], dumps(typed(row) | {AMOUNT: 0.07}), "id-reused")
        for row in chance.sample(rows["transactions"], 20)
    ]
    ensure_topics(settings)
    delivered = send(settings, [message[:3] for message in traffic])
    (worker,) = start_workers(spawn, settings, "--bundle", bundle_path)

    arguments = made_up, "--bundle", bundle_path, "--label-delay", "none"
    assert_stream_equals(settings, backtest(command, tmp_path / "scores.csv", *arguments))
    expected = {
        (message.topic(), message.partition(), message.offset()): (cause, message.key(), value)
        for message, (_, _, value, cause) in zip(delivered, traffic, strict=True)
        if cause
    }
    await_letters(settings, len(expected))
    found = {}
    for letter in messages(settings, "dead-letters"):
        said = {name: text.decode() for name, text in letter.headers()}
        found[said["topic"], int(said["partition"]), int(said["offset"])] = (
            said["cause"],
            letter.key(),
            letter.value(),
        )
    assert found == expected
    assert Namespace(settings).checkpoint().count("scored") == len(rows["transactions"])
    assert page(worker, "/healthz")[0] == 200

    def counted():
        return sum(
            map(float, re.findall(r"^fraudline_rejects_total\S+ (\S+)", page(worker, "/metrics")[1], re.M))
        )

    wait_for(lambda: counted() == len(expected), "the metric to count every reject")
    table = re.findall(r"^ *([\d,]+)  (\S+) +(\S+)", command("dead-letters"), re.M)
    assert {(cause, topic): int(count.replace(",", "")) for count, cause, topic in table} == Counter(
        (cause, topic) for (topic, _, _), (cause, _, _) in expected.items()
    )

    command("dead-letters", "export", "--out", tmp_path / "letters.jsonl")
    exported = Counter(value for _, value in read_lines(tmp_path / "letters.jsonl", settings).values())
    assert exported == Counter(value for _, _, value in expected.values())

    send(settings, [("transactions", str(at), b"<xml/>") for at in range(REJECT_RUN)])
    wait_for(lambda: page(worker, "/healthz")[0] == 503, "a run of rejects to show in health")
    assert "dead-letters summary" in page(worker, "/healthz")[1]
    doctor = cli("doctor", check=False)
    assert doctor.returncode == 1
    assert re.search(r"^problem +messages .*transactions do not decode, mostly not-json", doctor.stdout, re.M)
    send(settings, [("transactions", None, dumps(typed(rows["transactions"][-1]) | {ID: 1}))])
    wait_for(lambda: page(worker, "/healthz")[0] == 200, "a good transaction to end the run")


def test_dead_letters_are_listed_safely_then_mended_and_counted_once(
    settings, spawn, cli, bundle_path, tmp_path
):
    admin = kafka.admin(settings)
    small = NewTopic(settings.topic("dead-letters"), 1, config={"max.message.bytes": "2000"})
    admin.create_topics([small])[small.topic].result()
    start_workers(spawn, settings, "--bundle", bundle_path)
    payment = {ID: 1, TIME: 86400, AMOUNT: 10, "card1": "9633.0", "note": "private \x9b2J"}
    padded = payment | {ID: 2, AMOUNT: None, "pad": "x" * 5000}
    gone, *_ = send(
        settings,
        [
            ("identities", None, b"y" * 5000),
            ("transactions", "wrong", dumps(payment | {AMOUNT: "ten \x1b[2J"})),
            ("transactions", None, dumps(padded)),
            ("labels", None, b"\x1b]0;title\x07 caf\xe9"),
            ("labels", None, repr({ID: 1, "isFraud": 1}).encode()),
        ],
    )
    await_letters(settings, 5)
    start = TopicPartition(gone.topic(), gone.partition(), gone.offset() + 1)
    admin.delete_records([start])[start].result()
    again, repeater = messages(settings, "dead-letters")[0], kafka.producer(settings)
    repeater.produce(small.topic, again.value(), again.key(), headers=again.headers())
    repeater.flush()

    listed, shown = cli("dead-letters", "list").stdout, cli("dead-letters", "list", "--payloads").stdout
    assert len(listed.splitlines()) == 5
    assert "private" not in listed and "private" in shown
    assert (listed + shown).replace("\n", "").isprintable()
    only = cli("dead-letters", "list", "--cause", "missing-field", "--since", "1h").stdout
    assert re.fullmatch(r"\S+Z  \S+\.transactions:\d+:\d+  missing-field  TransactionAmt is missing.\n", only)

    file = tmp_path / "letters.jsonl"
    assert "1 with cut_from" in cli("dead-letters", "export", "--out", file).stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    letters = [json.loads(line) for line in file.read_text().splitlines()]
    assert padded in [letter.get("message") for letter in letters]
    for letter in letters:
        if isinstance(message := letter.get("message"), dict):
            message[AMOUNT] = 10
        elif message:
            letter["message"] = message.replace("'", '"')
    lines = "".join(json.dumps(letter) + "\r\n" for letter in letters)
    file.write_text(lines + "{", encoding="utf-8-sig")
    broken = cli("dead-letters", "resend", file, check=False)
    assert broken.returncode == 2 and "line 6" in broken.stderr
    assert len(messages(settings, "transactions")) == 2
    assert "exists" in cli("dead-letters", "export", "--out", file, check=False).stderr

    file.write_text(lines, encoding="utf-8-sig")
    for _ in range(2):
        resent = cli("dead-letters", "resend", file, check=False)
        assert (resent.returncode, resent.stdout) == (2, "Resent 3 of 5.\n")
    wait_for(lambda: len(published(settings, "scores")) == 4, "the scores, and their repeats")
    assert len({json.dumps(score) for score in published(settings, "scores")}) == 2
    assert Counter(message.key() for message in messages(settings, "transactions"))[b"9633"] == 4
    namespace = Namespace(settings)
    assert namespace.checkpoint().count("scored") == 2
    assert len(wait_for(lambda: namespace.records(["1"])[0].reports, "the mended label")) == 1
    assert len(list(read_letters(settings))) == 5
