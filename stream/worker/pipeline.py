"""The life of a batch, from raw messages to outputs."""

from more_itertools import peekable

from ingest.messages.decoder import Decoder
from scoring.scorer import Scorer
from scoring.step import Step
from stream.state.store import Store
from stream.worker import metrics, parts
from stream.worker.health import Health
from stream.worker.merge import Batch
from stream.worker.monitor import Monitor
from stream.worker.producer import OutputProducer
from stream.worker.stages import stage


class Pipeline:
    """Serves one model. A swap makes a new pipeline."""

    def __init__(self, scorer: Scorer, store: Store, producer: OutputProducer, health: Health) -> None:
        self.scorer, self.store, self._producer = scorer, store, producer
        self.monitor = Monitor(scorer, store.namespace, health)
        self._decoder = Decoder(scorer.profile, scorer.schema)

    @stage("decide")
    def process(self, batch: Batch) -> None:
        """Returns once the batch is stored and its outputs are sent. After an error, read it again."""
        # 1. Decode a part. Each later one is decoded while Redis writes the one before.
        decoded = peekable(map(self._decode, parts.cut(batch)))
        done = []
        for part in decoded:
            step = Step(self.scorer, part.events)
            while True:
                # 2. Read its records and states, in one round trip.
                snapshot = self.store.read(step)
                # 3. Decide. An event that was stored before gets its stored decision.
                outcome = step.run(snapshot.state, part.settled_labels(self.store.checkpoint))
                # 4. Write the changes with the offsets, unless another writer has changed what was read.
                if self.store.write(snapshot, outcome, part.consumed, meanwhile=lambda: decoded.peek(None)):
                    break
                metrics.CONFLICTS.inc()
            # 5. Publish the scores and alerts.
            self._producer.send(outcome.decided)
            done.append((part, outcome))
        # 6. Publish the dead letters.
        if rejects := [reject for part, outcome in done for reject in part.rejects(outcome)]:
            self._producer.confirm(rejects)
        for part, outcome in done:
            self.monitor.record(part, outcome)
        # 7. Twice a second, `BatchConsumer.done` waits for every delivery and commits the offsets to Kafka.

    @stage("decode")
    def _decode(self, batch: Batch) -> parts.Part:
        return parts.decode(self._decoder, batch, self.store.checkpoint.count("drained"))
