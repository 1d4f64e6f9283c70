"""The life of a batch, from raw messages to outputs."""

import logging

from more_itertools import peekable

from ingest.messages.decoder import Decoder
from scoring.scorer import Scorer
from scoring.step import Step
from stream.state.registry import registry_of
from stream.state.store import Store
from stream.worker import metrics, parts
from stream.worker.health import Health
from stream.worker.merge import Batch
from stream.worker.monitor import Monitor
from stream.worker.producer import OutputProducer
from stream.worker.stages import stage

log = logging.getLogger(__name__)


class Pipeline:
    """Serves one model, with the rules in force. A swap of models makes a new pipeline."""

    def __init__(self, scorer: Scorer, store: Store, producer: OutputProducer, health: Health) -> None:
        self.store, self._producer, self._health = store, producer, health
        self._serve(store.with_rules(scorer))

    def _serve(self, scorer: Scorer) -> None:
        registry = registry_of(self.store.namespace)
        self.scorer, self._decoder = scorer, Decoder(scorer.profile, scorer.schema, registry)
        self.monitor = Monitor(scorer, self.store.namespace, self._health)

    def follow_rules(self) -> None:
        """Takes up the rules that were in force at the store's latest read."""
        if (scorer := self.store.with_rules(self.scorer)) is not self.scorer:
            self._serve(scorer)
            log.info("Rule set %s is in force.", scorer.rule_set.id or "(none)")

    @stage("decide")
    def process(self, batch: Batch) -> None:
        """Returns once the batch is stored and its outputs are sent. After an error, read it again."""
        # 1. Decode a part. Each later one is decoded while Redis writes the one before.
        decoded = peekable(map(self._decode, parts.cut(batch)))
        done = []
        for part, step in decoded:
            while True:
                # 2. Read its records and states, in one round trip. New rules may read other columns.
                snapshot = self.store.read(step)
                self.follow_rules()
                if step.scorer is not self.scorer:
                    part, step = self._decode(part.batch)
                    continue
                # 3. Decide. An event that was stored before gets its stored decision.
                outcome = step.run(snapshot.state, part.settled_labels(self.store.checkpoint))
                # 4. Write the changes with the offsets, unless another writer has changed what was read.
                if self.store.write(snapshot, outcome, part.consumed, meanwhile=lambda: decoded.peek(None)):
                    break
                metrics.CONFLICTS.inc()
            # 5. Publish the scores and alerts.
            self._producer.send(outcome.decided)
            done.append((self.monitor, part, outcome))
        # 6. Publish the dead letters.
        if rejects := [reject for _, part, outcome in done for reject in part.rejects(outcome)]:
            self._producer.confirm(rejects)
        for monitor, part, outcome in done:
            monitor.record(part, outcome)
        # 7. Twice a second, `BatchConsumer.done` waits for every delivery and commits the offsets to Kafka.

    def _decode(self, batch: Batch) -> tuple[parts.Part, Step]:
        with stage("decode"):
            part = parts.decode(self._decoder, batch, self.store.checkpoint.count("drained"))
        return part, Step(self.scorer, part.events)
