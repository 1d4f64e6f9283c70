"""Commands and workers' steps without a new process, which would spend seconds on imports."""

import json

from typer.testing import CliRunner

from fraudline.cli import app
from stream.clients import kafka
from stream.clients.topics import ensure_topics


def run(env, *arguments):
    """The command's standard output. Its BadInput or Failure is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def send(settings, topic, events, stamps=None, **options):
    """Each event is bytes, or is written as JSON. `stamps` holds their epoch milliseconds."""
    ensure_topics(settings)
    producer = kafka.producer(settings)
    for at, event in enumerate(events):
        value = event if isinstance(event, bytes) else json.dumps(event)
        producer.produce(settings.topic(topic), value, timestamp=stamps[at] if stamps else 0, **options)
    assert producer.flush(30) == 0
