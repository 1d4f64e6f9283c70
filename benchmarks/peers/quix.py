"""A batched Quix Streams app: a sink gathers events, and scores them at each checkpoint."""

import os
import tempfile

from quixstreams import Application
from quixstreams.sinks import BaseSink

from benchmarks.peers.plain import Plain, topic


class Scoring(BaseSink):
    def __init__(self, producer):
        super().__init__()
        self.plain, self.producer = Plain(), producer
        self.gathered = {topic(name): [] for name in ("identities", "labels", "transactions")}
        self.outputs = {name: topic(name) for name in ("scores", "alerts")}

    def add(self, value, key, timestamp, headers, topic, partition, offset):
        self.gathered[topic].append(value)

    def flush(self):
        identities, labels, transactions = self.gathered.values()
        self.plain.remember("identities", identities)
        self.plain.remember("labels", labels)
        for name, key, value in self.plain.score(transactions) if transactions else ():
            self.producer.produce(self.outputs[name], value, key)
        self.producer.flush()
        self.gathered = {name: [] for name in self.gathered}


app = Application(
    os.environ["FRAUDLINE_KAFKA"],
    consumer_group=os.environ["FRAUDLINE_NAMESPACE"],
    auto_offset_reset="earliest",
    commit_every=2000,
    commit_interval=1,
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    state_dir=tempfile.mkdtemp(),
    loglevel="WARNING",
)
sink = Scoring(app.get_producer())
for name in sink.gathered:
    app.dataframe(app.topic(name, value_deserializer="json")).sink(sink)
app.run()
