"""The running command between the alerts and labels topics."""

import json
import socket
import sqlite3
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from features.profile import load_profile
from review.intake import read_alerts
from review.store.database import fact, one
from stream.clients.kafka import admin, consumer, producer
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from tests.review.made_up import alert, store
from tests.review.visitor import Visitor, address_of
from tests.waiting import wait_for


def publish(settings, *bodies, partition=-1):
    ensure_topics(settings)
    writer = producer(settings)
    for body in bodies:
        writer.produce(settings.topic("alerts"), body, partition=partition)
    assert writer.flush(30) == 0


def stored(database):
    with database.read() as db:
        return one(db, "SELECT count(*) FROM alerts")


@pytest.fixture
def start(spawn, database):
    return lambda *options: spawn("review", "--port", "0", "--database", database.path, *options)


def test_kill_9_loses_and_doubles_nothing(settings, database, start):
    publish(settings, *(alert(n, n % 50, amount=2) for n in range(6000)))
    first = start()
    wait_for(lambda: stored(database), "the first alerts")
    first.kill()
    first.wait()
    publish(settings, *(alert(n, n % 50, amount=2) for n in range(5900, 6100)))
    second = start()
    Visitor(address_of(second), "Ana").wait_for("/", "50 open cases, with an expected loss of 6,100.00")
    second.terminate()
    assert second.wait(30) == 0
    assert len(second.out.read_text().splitlines()) == 1


def test_a_verdict_given_while_kafka_is_down_is_sent_while_redis_is(settings, database, start, dead_address):
    store(database, alert(1, "a"), alert("x-2", "a"))
    Namespace(settings).claim(load_profile())
    first = start("--kafka", dead_address())
    ana = Visitor(address_of(first), "Ana")
    ana.judge(1, "fraud", 1)
    ana.judge(1, "fraud", "x-2")
    assert "Ana undid" in ana.post("/undo", action=2).text
    with closing(sqlite3.connect(database.path)) as db:
        wait_for(lambda: fact(db, "profile"), "the desk's copy of the profile")
    first.kill()
    first.wait()

    partitions = ensure_topics(settings)["labels"]
    ana = Visitor(address_of(start("--redis", f"redis://{dead_address()}")), "Ana")
    with closing(consumer(settings)) as reader:
        reader.assign(
            [TopicPartition(settings.topic("labels"), p, OFFSET_BEGINNING) for p in range(partitions)]
        )
        labels = {message.key(): json.loads(message.value()) for message in reader.consume(2, 30)}
    assert labels == {
        b"1": {"TransactionID": 1, "isFraud": 1, "source": "verdict"},
        b"x-2": {"TransactionID": "x-2", "isFraud": 0, "source": "verdict", "retracted": True},
    }
    with closing(sqlite3.connect(database.path)) as db:
        wait_for(lambda: not one(db, "SELECT count(*) FROM outbox"), "the outbox to empty")
    assert ana.wait_for("/", "need Redis").cases == [1]


def follow(desk, until):
    desk.stopping.clear()
    job = desk.keep_running(lambda working: read_alerts(desk, working), "No alerts.")
    wait_for(lambda: stored(desk.database) == until, f"{until} alerts")
    desk.stopping.set()
    job.join()


def test_malformed_messages_are_counted_once_and_stop_nothing(settings, desk, ana):
    deep = b'{"x":' + b"[" * 100_000
    odd = [alert(2, time="soon"), alert(3, time=1e14 * 9), alert(4, revision=2**63), alert(5, amount=1e300)]
    publish(settings, alert(1), None, b"\xff", b"[]", b'{"id": 1}', deep, *odd, partition=0)
    follow(desk, until=1)
    publish(settings, alert(6), partition=0)
    follow(desk, until=2)
    assert "9 malformed messages" in ana.get("/overview").text


@pytest.mark.real_kafka
def test_a_topic_made_anew_under_a_running_desk_is_read_from_its_start(settings, desk, ana):
    client, topic = admin(settings), settings.topic("alerts")
    publish(settings, alert(1), alert(2), partition=0)
    desk.keep_running(lambda working: read_alerts(desk, working), "No alerts.")
    ana.wait_for("/", "2 open cases")
    client.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in client.list_topics(timeout=10).topics, "the topic to go")
    publish(settings, alert(3), alert(4), alert(5), partition=0)
    ana.wait_for("/audit", "read it from the start")
    assert len(ana.wait_for("/", "5 open cases").cases) == 5


@pytest.mark.real_kafka
def test_alerts_that_kafka_deleted_unread_are_owned_up_to(settings, desk, ana):
    publish(settings, alert(0), partition=0)
    follow(desk, until=1)
    publish(settings, alert(1), alert(2), alert(3), partition=0)
    client = admin(settings)
    [deletion] = client.delete_records([TopicPartition(settings.topic("alerts"), 0, 3)]).values()
    deletion.result()
    follow(desk, until=2)
    assert "missed offsets 1 to 2" in ana.get("/audit").text


def test_a_port_in_use_gets_one_message(cli, tmp_path, settings):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("review", "--port", str(taken.getsockname()[1]), cwd=tmp_path, check=False)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert "--port" in result.stderr
