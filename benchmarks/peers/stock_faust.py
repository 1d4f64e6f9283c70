"""Faust as it comes, one event at a time."""

import os
import tempfile

import faust
import orjson

from benchmarks.peers.plain import Plain, topic

plain = Plain()
app = faust.App(
    os.environ["FRAUDLINE_NAMESPACE"],
    broker=f"kafka://{os.environ['FRAUDLINE_KAFKA']}",
    datadir=tempfile.mkdtemp(),
    web_enabled=False,
    key_serializer="raw",
    value_serializer="raw",
    topic_disable_leader=True,
)
outputs = {name: app.topic(topic(name)) for name in ("scores", "alerts")}


@app.agent(app.topic(topic("transactions")))
async def transactions(events):
    async for event in events:
        for name, key, value in plain.score([orjson.loads(event)]):
            await outputs[name].send(key=key.encode(), value=value)


@app.agent(app.topic(topic("identities"), topic("labels")))
async def others(stream):
    async for event in stream.events():
        plain.remember(event.message.topic.rpartition(".")[2], [orjson.loads(event.value)])


faust.Worker(app, loglevel="error", redirect_stdouts=False).execute_from_commandline()
