import json
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from redis import Redis

from features.errors import Failure
from stream.embedded.servers import RedisServer, embedded_servers
from tests.waiting import wait_for

HOLDER = """
import json, sys
from stream.embedded.servers import embedded_servers
with embedded_servers() as servers:
    print(json.dumps(servers.env), flush=True)
    sys.stdin.read()
"""


def listens(address):
    parts = urlsplit(address if "//" in address else f"//{address}")
    with socket.socket() as probe:
        return probe.connect_ex((parts.hostname, parts.port)) == 0


def test_the_servers_work_with_nothing_installed_and_end_with_the_block(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with embedded_servers() as servers:
        assert Redis.from_url(servers.redis).config_get("bind") == {"bind": "127.0.0.1"}
        producer = Producer({"bootstrap.servers": servers.kafka})
        producer.produce("greetings", b"hello", partition=0)
        assert producer.flush(30) == 0
        consumer = Consumer({"bootstrap.servers": servers.kafka, "group.id": "reader"})
        consumer.assign([TopicPartition("greetings", 0, 0)])
        assert consumer.poll(30).value() == b"hello"
        consumer.close()
        producer.close()
    assert not listens(servers.kafka) and not listens(servers.redis)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_server_outlives_its_owner(number, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A shell that runs the tests in the background has them ignore SIGINT.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){HOLDER}"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        env = json.loads(owner.stdout.readline())
        assert listens(env["FRAUDLINE_REDIS"])
        owner.send_signal(number)
        owner.wait(30)
    wait_for(lambda: not listens(env["FRAUDLINE_REDIS"]), "Redis to end")
    assert number == signal.SIGKILL or not Path(env["FRAUDLINE_KAFKA_CONFIG"]).parent.exists()


def test_redis_comes_back_on_its_port_with_its_data(tmp_path):
    with RedisServer(tmp_path, ["--appendonly", "yes", "--appendfsync", "always"]) as server:
        Redis.from_url(server.url).set("kept", 1)
        server.kill()
        assert not listens(server.url)
        server.start()
        assert Redis.from_url(server.url).get("kept") == b"1"


def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    with pytest.raises(Failure, match="no-such-option"):
        RedisServer(tmp_path, ["--no-such-option", "1"]).start()
