"""Real workers, and what they and the backtest put out."""

import csv
import json
import re
import urllib.error
import urllib.request
from contextlib import closing

import pytest

from features.families.history import History
from stream.clients.kafka import read_topic
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from tests.waiting import wait_for


def start_workers(spawn, settings, *options, count=1, env=None):
    """Returns once the workers share the partitions."""
    workers = [spawn("serve", *options, env=env) for _ in range(count)]
    total = sum(list(ensure_topics(settings).values())[:3])

    def sharing():
        assert all(worker.poll() is None for worker in workers), "a worker has stopped"
        held = [info.partitions for info in Namespace(settings).workers()]
        return len(held) >= count and all(held) and sum(held) == total

    wait_for(sharing, "the workers to join", 120)
    return workers


def page(worker, path):
    """The status and text of one of a worker's pages."""
    wait_for(lambda: "/healthz" in worker.err.read_text(), "the worker's address", 120)
    address = re.search(r"(http://\S+)/healthz", worker.err.read_text())[1]
    try:
        with urllib.request.urlopen(address + path, timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def messages(settings, topic):
    return [message for batch in read_topic(settings, topic) for message in batch]


def published(settings, topic):
    return [json.loads(message.value()) for message in messages(settings, topic)]


def await_ids(settings, topic, ids, seconds=120):
    """Follows an output topic until it has each of these ids."""
    missing = set(ids)
    with closing(read_topic(settings, topic, follow=True)) as batches:

        def all_came():
            while missing and (batch := next(batches)):
                missing.difference_update(str(json.loads(message.value())["id"]) for message in batch)
            return not missing

        wait_for(all_came, f"every id in {topic}", seconds)


def latest(outputs):
    """Each id's highest revision."""
    return {str(output["id"]): output for output in sorted(outputs, key=lambda output: output["revision"])}


def backtest(cli, out, *arguments):
    """What `fraudline score` gives: (score, flagged) by id."""
    cli("score", *arguments, "--out", out)
    with out.open(newline="") as file:
        return {id_: (float(score), flagged == "1") for id_, score, flagged, *_ in list(csv.reader(file))[1:]}


def assert_stream_equals(settings, expected):
    """Waits for a score for every id. Each is the backtest's, and the alerts are exactly the flagged ones."""
    flagged = {id_ for id_, (_, flag) in expected.items() if flag}
    await_ids(settings, "scores", expected)
    await_ids(settings, "alerts", flagged, 30)
    scores = latest(published(settings, "scores"))
    assert {id_: output["score"] for id_, output in scores.items()} == pytest.approx(
        {id_: score for id_, (score, _) in expected.items()}, abs=1e-6
    )
    assert {id_ for id_, output in scores.items() if output["flagged"]} == flagged
    assert latest(published(settings, "alerts")).keys() == flagged


def history_counts(namespace, keys=None):
    """How many transactions the history at each of these Redis keys holds, or at every one."""
    profile, keys = namespace.profile(), keys or namespace.redis.keys(namespace.keys.named("k:*"))
    stored = [state or b"" for state in namespace.redis.mget(keys)]
    return History(profile, profile.schema()).counts_in(stored).tolist()
