"""`reset` spares the input topics of other readers. test_security.py has the readers that ACLs hide."""

import socket
from contextlib import closing

import pytest

from stream.clients import kafka
from stream.clients.groups import find_readers
from stream.clients.topics import ensure_topics
from stream.embedded.process import LOOPBACK
from stream.tools.reset import own_topics
from tests.stream.in_process import run
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka


def left(settings):
    return {*own_topics(settings)} & {*kafka.reach(settings)[1].topics}


def join(settings, topic):
    """A member of another group, which holds the topic and has committed nothing."""
    group = {"group.id": f"{settings.namespace}-challenger", "heartbeat.interval.ms": 100}
    reader = kafka.consumer(settings, **group)
    reader.subscribe([settings.topic(topic)])
    return closing(reader)


def test_a_reader_that_has_joined_but_not_committed_keeps_its_topic_until_it_leaves(settings, namespace_env):
    ensure_topics(settings)
    with join(settings, "labels") as reader:
        wait_for(lambda: reader.poll(0.05) or reader.assignment(), "the reader to join")
        assert f"{settings.namespace}-challenger" in run(namespace_env, "reset", "--yes")
        assert left(settings) == {settings.topic("labels")}
    run(namespace_env, "reset", "--yes")
    assert left(settings) == set()


def test_a_reader_of_the_outputs_keeps_nothing(settings, namespace_env):
    ensure_topics(settings)
    with join(settings, "scores") as reader:
        wait_for(lambda: reader.poll(0.05) or reader.assignment(), "the reader to join")
        assert "Kept" not in run(namespace_env, "reset", "--yes")
        assert left(settings) == set()


def test_a_broker_that_does_not_answer_leaves_its_groups_in_doubt(settings, monkeypatch):
    monkeypatch.setattr("stream.clients.groups.TIMEOUT", 0.5)
    with socket.create_server((LOOPBACK, 0)) as silent:
        admin = kafka.admin(settings, **{"bootstrap.servers": f"{LOOPBACK}:{silent.getsockname()[1]}"})
        assert "Try again" in find_readers(admin, settings.group_id).doubt
