"""What an operator relies on: doctor, refusals at start, private defaults, reset and the manual."""

import csv
import io
import json
import re
import shutil
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.embedded.servers import RedisServer
from stream.settings import Settings
from stream.state.checkpoint import offset_field
from stream.state.keys import RedisKeys
from stream.state.namespace import Namespace
from stream.tools.doctor import Doctor
from stream.tools.reset import own_topics, reset
from stream.worker import metrics
from stream.worker.positions import Position
from tests.servers.address import Address
from tests.stream.messy import AMOUNT, ID, TIME, dumps
from tests.stream.running import messages, page, published, start_workers
from tests.waiting import wait_for

CARD = "41111111111"
PROFILE = f"""
id = "{ID}"
time = "{TIME}"
amount = "{AMOUNT}"
label = "isFraud"
partition_key = "card"
client = ["card"]
categorical = ["card"]
show = ["card"]
secret = ["card"]
"""


def findings(settings, bundle=None):
    """The doctor's findings that are not fine, as "level check: text" lines."""
    found = Doctor(settings, bundle).examine()
    return "\n".join(f"{f.level} {check}: {f.text}" for check, f in found if f.level != "ok")


def everything_in(redis, pattern):
    read = {b"string": redis.get, b"hash": redis.hgetall, b"stream": redis.xrange, b"none": str}
    read |= {b"list": lambda key: redis.lrange(key, 0, -1), b"zset": lambda key: redis.zrange(key, 0, -1)}
    return repr([(key, read[redis.type(key)](key)) for key in redis.scan_iter(pattern, 10_000)])


@pytest.mark.real_kafka
def test_a_secret_stays_hidden_and_reset_clears_only_its_namespace(
    settings, spawn, cli, made_up, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "the key that hides the cards")
    file, profile, bundle = tmp_path / "cards.csv", tmp_path / "cards.toml", tmp_path / "out" / "bundle"
    with (made_up / "train_transaction.csv").open() as source, file.open("w", newline="") as sink:
        writer = csv.DictWriter(sink, [ID, TIME, AMOUNT, "isFraud", "C1", "card"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(row | {"card": CARD + row["card1"]} for row in csv.DictReader(source))
    profile.write_text(PROFILE)
    said = cli("train", file, "--profile", profile, "--out", bundle, "--trees", "10")
    shared = {"FRAUDLINE_LABELS_TOPIC": f"{settings.namespace}-shared"}
    settings = settings.model_copy(update={"labels_topic": shared["FRAUDLINE_LABELS_TOPIC"]})
    (worker,) = start_workers(spawn, settings, "--bundle", bundle, env=shared)
    cli("replay", file, env=shared)
    producer, payment = kafka.producer(settings), {ID: 1, TIME: 86400, AMOUNT: 5, "card": f"{CARD}00000"}
    for message in dumps(payment | {"card": CARD * 100}), dumps(payment)[:-1]:
        producer.produce(settings.topic("transactions"), message)
    producer.flush()
    wait_for(lambda: len(messages(settings, "dead-letters")) == 2, "the dead letters")
    wait_for(lambda: "Dead letters" in worker.err.read_text(), "their line in the log")

    namespace = Namespace(settings)
    with np.load(io.BytesIO((bundle / "encoders.npz").read_bytes())) as arrays:
        tables = [arrays[name].tolist() for name in arrays]
    outputs = messages(settings, "alerts") + messages(settings, "scores")
    places = {
        "Redis": everything_in(namespace.redis, namespace.keys.named("*")),
        "the bundle and its report": [tables, [p.read_bytes() for p in bundle.parent.rglob("*.*")]],
        "alerts and scores": [(message.key(), message.value()) for message in outputs],
        "headers": [letter.headers() for letter in messages(settings, "dead-letters")],
        "logs": [worker.err.read_text(), said.stdout, said.stderr],
        "pages and doctor": [page(worker, "/metrics"), findings(settings)],
    }
    assert published(settings, "alerts")[0]["fields"]["card"].startswith("#")
    assert [place for place, held in places.items() if CARD in str(held) or "hides the" in str(held)] == []
    for line in worker.err.read_text().splitlines():
        assert json.loads(line).keys() == {"time", "level", "logger", "message"}
    assert namespace.workers()[0].url.startswith("http://127.0.0.1:")
    assert [page(worker, path)[0] for path in ("/table/", "/router/", "/readyz")] == [404, 404, 200]
    assert "problem" not in findings(settings)

    neighbour = settings.model_copy(update={"namespace": f"{settings.namespace}.eu", "partitions": 1})
    ensure_topics(neighbour)
    namespace.redis.set(RedisKeys(neighbour.namespace).named("state"), "kept", ex=600)
    refused = cli("reset", "--yes", env=shared, check=False)
    assert refused.returncode == 1 and "Stop the namespace's workers" in refused.stderr
    worker.terminate()
    assert worker.wait(60) == 0
    assert cli("reset", input="n\n", env=shared, check=False).returncode == 1
    assert namespace.checkpoint().count("scored") == 6000
    cli("reset", input="y\n", env=shared)
    assert namespace.redis.keys(f"{settings.namespace}*") == [
        RedisKeys(neighbour.namespace).named("state").encode()
    ]
    left = {name for name in kafka.reach(settings)[1].topics if name.startswith(settings.namespace)}
    assert left == {*own_topics(neighbour), settings.topic("labels")}

    start_workers(spawn, settings, "--bundle", bundle, env=shared)
    producer = kafka.producer(settings)
    producer.produce(settings.topic("transactions"), dumps(payment))
    producer.flush()
    assert [score["id"] for score in wait_for(lambda: published(settings, "scores"), "a score")] == [1]
    assert namespace.checkpoint().count("scored") == 1


@pytest.mark.parametrize(
    ("file", "damage", "words"),
    [
        ("model.ubj", lambda content: content[:-9], "is damaged: model.ubj does not match its checksum"),
        ("manifest.json", lambda content: re.sub(rb'"format": \d+', b'"format": 99', content), "version 99"),
    ],
)
def test_an_unfit_bundle_is_refused_at_start(settings, cli, bundle_path, tmp_path, file, damage, words):
    bundle = shutil.copytree(bundle_path, tmp_path / "bundle")
    (bundle / file).write_bytes(damage((bundle / file).read_bytes()))
    done = cli("serve", "--bundle", bundle, check=False, timeout=60)
    assert done.returncode == 2 and re.fullmatch(f"Error: .*{words}.*\n", done.stderr)
    assert re.search(f"problem bundle: .*{words}", findings(settings, bundle))


def test_state_of_an_unknown_format_is_refused_and_left_alone(settings, cli, bundle_path):
    namespace = Namespace(settings)
    namespace.redis.hset(namespace.keys.checkpoint, "format", 99)
    done = cli("serve", "--bundle", bundle_path, check=False, timeout=60)
    assert done.returncode == 2 and "state of format version 99" in done.stderr.splitlines()[-1]
    assert namespace.redis.keys(namespace.keys.named("*")) == [namespace.keys.checkpoint.encode()]
    assert re.search("problem state: .*version 99", findings(settings))


def test_doctor_names_absent_servers_and_no_password(cli, bundle_path, dead_address):
    broker, store = dead_address(), dead_address()
    servers = "--kafka", broker, "--redis", f"redis://:hunter2@{store}"
    done = cli("doctor", "--bundle", bundle_path, *servers, check=False)
    assert done.returncode == 1 and "hunter2" not in done.stdout + done.stderr
    assert re.search(f"^problem +kafka .*{broker}.*\nproblem +redis .*{store}", done.stdout)
    assert re.search("^ok +bundle", done.stdout, re.M)


def test_doctor_reads_how_redis_is_set_up(settings, tmp_path):
    with RedisServer(tmp_path, ["--maxmemory-policy", "allkeys-lru"]) as server:
        settings = settings.model_copy(update={"redis": server.url})
        redis = Namespace(settings).redis
        assert re.search(
            "warning redis: .*appendonly yes.*\nwarning redis: .*allkeys-lru", findings(settings)
        )
        hiding = Address(server, lambda data: data.replace(b"maxmemory_policy", b"maxmemory_hidden"))
        with hiding.listener:
            assert "does not report it" in findings(settings.model_copy(update={"redis": hiding.url}))
        redis.config_set("maxmemory", "1gb")
        assert re.search("problem redis: .*Set it to noeviction", findings(settings))
        redis.config_set("maxmemory-policy", "noeviction", "appendonly", "yes")
        assert " redis: " not in findings(settings)
        redis.config_set("maxmemory", 1)
        assert re.search("problem redis: .* full", findings(settings))
    assert settings.topic("scores") not in kafka.reach(settings)[1].topics


@pytest.mark.real_kafka
def test_doctor_finds_a_misspelt_field_a_backlog_a_gap_and_foreign_history(settings, bundle_path):
    ensure_topics(settings)
    producer, topic, an_hour_ago = (
        kafka.producer(settings),
        settings.topic("transactions"),
        time.time() - 3600,
    )
    for id_ in range(60):
        payment = {ID: id_, TIME: 86400, AMOUNT: 5, "card_one": 9633, "addr1": 315, "D1": 0}
        producer.produce(topic, dumps(payment), partition=0, timestamp=int(an_hour_ago * 1000))
    producer.flush()
    found = findings(settings, bundle_path)
    assert "problem messages: No recent transaction has card1," in found
    assert "problem lag: 60 messages are waiting, some for over 60 s. Start a worker." in found

    namespace, admin, start = Namespace(settings), kafka.admin(settings), TopicPartition(topic, 0, 30)
    namespace.redis.hset(
        namespace.keys.checkpoint, mapping={offset_field((topic, 0)): 10, "fingerprint": "other"}
    )
    admin.delete_records([start])[start].result()
    found = findings(settings, bundle_path)
    assert re.search("problem bundle: .*other keys", found)
    assert re.search("problem lag: .*--accept-loss", found)


def test_the_manual_names_every_setting_and_metric():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text(encoding="utf-8")
    names = [f"FRAUDLINE_{name.upper()}" for name in Settings.model_fields]
    names += re.findall(r'"(fraudline_\w+)"', Path(metrics.__file__).read_text(encoding="utf-8"))
    assert [name for name in names if not re.search(f"`{name}(_total)?`", manual)] == []


@pytest.mark.real_kafka
def test_reset_keeps_the_topics_that_another_namespace_reads(settings):
    ensure_topics(settings)
    transactions = settings.topic("transactions")
    with closing(kafka.consumer(settings, **{"group.id": f"{settings.namespace}-challenger"})) as other:
        other.commit(offsets=[Position(0, 0).commit((transactions, 0), 0)], asynchronous=False)
    assert list(reset(Namespace(settings)).shared) == [transactions]
    assert {*own_topics(settings)} & {*kafka.reach(settings)[1].topics} == {transactions}
