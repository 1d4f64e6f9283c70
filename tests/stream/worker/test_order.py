"""Promise: a backlog is scored as if the worker had been up all along."""

import csv
import json
import time
from collections import deque

import pandas as pd
import psutil
import pytest
from confluent_kafka import Producer

from features.clock import DAY
from features.keys import key_of
from features.profile import load_profile
from stream.clients.topics import ensure_topics
from stream.state.lists import Entry, Lists
from stream.state.namespace import Namespace
from tests.stream.in_process import send
from tests.stream.running import assert_stream_equals, backtest, latest, page, published, start_workers
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka

ID, TIME, LABEL = "TransactionID", "TransactionDT", "isFraud"


def records(folder, kind):
    (path,) = folder.glob(f"train_{kind}.csv*")
    rows = pd.read_csv(path, low_memory=False).to_dict("records")
    return [{name: value for name, value in row.items() if value == value} for row in rows]


def fill(settings, folder, delay):
    """As a plain producer would, in time order. Every other label gives no time. Returns when each came."""
    ensure_topics(settings)
    producer, due, reports = Producer({"bootstrap.servers": settings.kafka}), deque(), []
    identities = {row[ID]: row for row in records(folder, "identity")}

    def produce(topic, message, key):
        producer.produce(settings.topic(topic), json.dumps(message), str(key))

    previous = None
    for number, row in enumerate(records(folder, "transaction")):
        while due and due[0]["reported_at"] <= row[TIME] != previous:
            label = due.popleft()
            reports.append(label)
            if label[ID] % 2:
                produce("labels", label, label[ID])
                continue
            label["reported_at"] = row[TIME]
            time.sleep(0.002)  # Within one millisecond, Kafka knows no order between topics.
            produce("labels", {ID: label[ID], LABEL: 1}, label[ID])
        if row.pop(LABEL):
            due.append({ID: row[ID], LABEL: 1, "reported_at": row[TIME] + delay})
        if row[ID] in identities:
            produce("identities", identities[row[ID]], row[ID])
        produce("transactions", row, row["card1"])
        previous = row[TIME]
        if number % 20_000 == 0:
            producer.flush()
    assert producer.flush(60) == 0
    return reports


def drain(settings, spawn, command, folder, bundle, tmp_path, *options):
    with (labels := tmp_path / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [ID, LABEL, "reported_at"])
        writer.writeheader()
        writer.writerows(fill(settings, folder, DAY))
    expected = backtest(command, tmp_path / "scores.csv", folder, "--bundle", bundle, "--labels", labels)
    start_workers(spawn, settings, "--bundle", bundle, *options)
    assert_stream_equals(settings, expected)


@pytest.mark.parametrize("batch_size", [300, 20_000])
def test_a_backlog_with_timed_and_untimed_labels_equals_the_backtest(
    settings, spawn, command, made_up, bundle_path, tmp_path, batch_size
):
    drain(settings, spawn, command, made_up, bundle_path, tmp_path, "--batch-size", batch_size)
    assert any(alert["links"] for alert in published(settings, "alerts"))


def test_a_backlog_of_real_rows_equals_the_backtest(
    settings, spawn, command, real_data, real_bundle, tmp_path
):
    drain(settings, spawn, command, real_data / "run", real_bundle("run"), tmp_path)


def payment(id_, **fields):
    return {ID: id_, TIME: 50 * DAY + id_, "TransactionAmt": 40, "card1": 7, "addr1": 9, "D1": 0} | fields


def frauds_seen(settings, id_):
    alert = wait_for(lambda: latest(published(settings, "alerts")).get(str(id_)), "the alert")
    return sum(link["frauds"] for link in alert["links"][:1])


def test_a_label_and_its_retraction_each_count_from_where_they_were_sent(settings, spawn, bundle_path):
    verdict, card = {ID: 1, "source": "verdict"}, key_of(load_profile(), "card1", {"card1": "7"})
    Lists(Namespace(settings)).put(Entry("all", "block", "card1", card, "", "", "", time.time() + 3600))
    script = [
        ("transactions", payment(1)),
        ("transactions", payment(2)),
        ("labels", {ID: 1, LABEL: 1, "source": "issuer"}),
        ("transactions", payment(3)),
        ("labels", verdict | {LABEL: 0}),
        ("transactions", payment(4)),
        ("labels", verdict | {"retracted": True}),
        ("transactions", payment(5)),
        ("labels", {ID: 1, "source": "issuer", "retracted": True}),
        ("transactions", payment(6)),
        ("labels", verdict | {LABEL: 1}),
    ]
    began = int(time.time() * 1000) - 1000
    for at, (topic, message) in enumerate(script):
        send(settings, topic, [message], [began + at], key="7")
    start_workers(spawn, settings, "--bundle", bundle_path)
    wait_for(lambda: len(latest(published(settings, "scores"))) == 6, "the scores")
    assert [frauds_seen(settings, id_) for id_ in (2, 3, 4, 5, 6)] == [0, 1, 0, 1, 0]

    # A producer that stamps messages with their event time must not escape the labels for ever.
    namespace = Namespace(settings)
    wait_for(lambda: namespace.checkpoint().count("drained") > began / 1000 + 1, "the topics to be drained")
    send(settings, "transactions", [payment(7)], [began - 3_600_000], key="7")
    assert frauds_seen(settings, 7) == 1


def test_labels_that_keep_coming_while_the_waiting_ones_go_first_are_each_read_once(
    settings, spawn, bundle_path
):
    def labels(ids):
        send(settings, "labels", [{ID: id_, LABEL: 0} for id_ in ids])

    labels(range(6000))
    send(settings, "transactions", [payment(1)])
    worker, namespace = spawn("serve", "--bundle", bundle_path, "--batch-size", 20), Namespace(settings)
    wait_for(lambda: namespace.redis.zcard(namespace.keys.waiting), "the first labels", 120)
    labels(range(6000, 7503))
    wait_for(lambda: namespace.redis.zcard(namespace.keys.waiting) == 7502, "every label")
    wait_for(lambda: 'messages_total{topic="labels"} 7503.0' in page(worker, "/metrics")[1], "their count")


def test_a_backlog_that_unpacks_to_two_gigabytes_is_drained_in_bounded_memory(settings, spawn, bundle_path):
    ensure_topics(settings)
    producer = Producer({"bootstrap.servers": settings.kafka, "compression.type": "zstd"})
    padding = b', "note": "' + b"x" * 245_000 + b'"}'
    for id_ in range(8000):
        message = json.dumps(payment(id_, card1=id_ % 100)).encode()[:-1] + padding
        producer.produce(settings.topic("transactions"), message, str(id_ % 100))
        if id_ % 500 == 499:
            producer.flush()
    worker, namespace, peaks = (
        psutil.Process(spawn("serve", "--bundle", bundle_path).pid),
        Namespace(settings),
        [],
    )

    def drained():
        peaks.append(worker.memory_info().rss)
        return namespace.checkpoint().count("scored") == 8000

    wait_for(drained, "every score", 180)
    assert max(peaks) < 1.2e9
