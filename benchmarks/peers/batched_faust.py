"""Faust as it comes, with each topic's events taken in batches."""

import os
import tempfile

import faust
import orjson

from benchmarks.peers.plain import Plain, topic

BATCH = 2000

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
    async for batch in events.take(BATCH, within=0.1):
        for name, key, value in plain.score(list(map(orjson.loads, batch))):
            await outputs[name].send(key=key.encode(), value=value)


def remembering(kind):
    @app.agent(app.topic(topic(kind)), name=kind)
    async def remember(events):
        async for batch in events.take(BATCH, within=0.1):
            plain.remember(kind, list(map(orjson.loads, batch)))


remembering("identities")
remembering("labels")
faust.Worker(app, loglevel="error", redirect_stdouts=False).execute_from_commandline()
