"""One batch from raw messages to outputs."""

import logging
import math
import time
from collections import Counter
from functools import partial

import numpy as np
from confluent_kafka import Message
from msgspec.structs import replace

from features.clock import DAY, HOUR
from features.families import frauds as known_fraud
from features.labels import Report
from ingest.messages.decoder import Decoder, Rejected
from scoring.scorer import Scored, Scorer
from scoring.step import Events, Outcome, Step
from stream.clients.kafka import Partition
from stream.settings import INPUTS
from stream.state.store import Store
from stream.worker import metrics
from stream.worker.drift import DriftWatch
from stream.worker.health import REJECT_RUN, Health
from stream.worker.merge import Batch, cut_between_timestamps
from stream.worker.producer import Outbox
from stream.worker.stages import stage

log = logging.getLogger(__name__)

Rejects = list[tuple[Message, Rejected]]
_SILENCE = 7 * DAY
"""A feed is silent when its newest fraud is this much older than the delay that the model was trained for."""
_PART = 2000
"""A larger batch is stored in parts of so many messages, so that Redis and the worker can work at once."""


def _parts(batch: Batch) -> list[Batch]:
    """Identities and labels come first. Each part's spans cover just its messages, and the last the rest."""
    if len(batch) <= _PART:
        return [batch]
    parts, reached = [], {partition: start for partition, (start, _) in batch.spans.items()}
    for topic in reversed(INPUTS):
        paying, first = topic == "transactions", 0
        while first < len(batch.messages[topic]):
            end = cut_between_timestamps(batch.sent, first, _PART) if paying else first + _PART
            part = Batch(sent=batch.sent[first:end] if paying else [])
            messages = part.messages[topic] = batch.messages[topic][first:end]
            for last in dict(zip(map(Message.partition, messages), messages, strict=True)).values():
                partition, offset = _place(last)
                part.spans[partition], reached[partition] = (reached[partition], offset + 1), offset + 1
                part.lasts[partition] = last
            parts.append(part)
            first = end
    parts[-1].spans.update(batch.spans)
    return parts


def _place(message: Message) -> tuple[Partition, int]:
    return (message.topic(), message.partition()), message.offset()  # type: ignore[return-value]


def _placed(report: Report, message: Message) -> Report:
    """A sender's clock that is far ahead must not keep its label from ever counting."""
    return replace(report, sent=min(max(message.timestamp()[1] / 1000, 0), time.time() + HOUR))


class Pipeline:
    """Serves one model. A swap makes a new pipeline."""

    def __init__(self, scorer: Scorer, store: Store, outbox: Outbox, health: Health) -> None:
        self.scorer, self._store, self._outbox, self._health = scorer, store, outbox, health
        self._transactions = Decoder(scorer.profile, scorer.schema)
        self._identities = Decoder(scorer.profile, scorer.profile.identity_schema)
        self._warned: dict[str, float] = {}
        self.drift = DriftWatch(scorer, store.namespace)

    def process(self, batch: Batch) -> None:
        """Returns once the batch is stored and its outputs are sent. The outbox must yet confirm them."""
        parts, done = _parts(batch), list[tuple[Batch, Outcome, Rejects]]()
        ready: list[tuple[Events, dict[str, list[Message]], Rejects]] = []

        def decode(at: int) -> None:
            if at < len(parts):
                with stage("decode"):
                    ready.append(self._decode(parts[at]))

        def publish() -> None:
            if done:
                with stage("publish"):
                    self._outbox.send(done[-1][1].decided)

        decode(0)
        for at, part in enumerate(parts):
            events, origins, rejects = ready.pop()
            with stage("decide"):
                step, labels_at = Step(self.scorer, events), list(map(_place, origins["labels"]))
                outcome = self._store.apply_once(step, part, labels_at, [publish, partial(decode, at + 1)])
                rejects += [(origins[topic][row], reject) for topic, row, reject in outcome.rejects]
            done.append((part, outcome, rejects))
        publish()
        if rejects := [reject for _, _, own in done for reject in own]:
            with stage("publish"):
                self._outbox.confirm(rejects)
        for counted in done:
            self._count(*counted)

    def _decode(self, batch: Batch) -> tuple[Events, dict[str, list[Message]], Rejects]:
        """The events, the message behind each, and the messages that cannot be read."""
        origins: dict[str, list[Message]] = {"labels": []}
        rejects, rows, labels = Rejects(), [], []
        sent = {
            "transactions": batch.sent,
            "identities": [m.timestamp()[1] for m in batch.messages["identities"]],
        }
        # Whatever is still to be scored came after the latest moment at which nothing was waiting.
        drained, moments = self._store.summary.count("drained"), []
        for topic, decode in (
            ("transactions", self._transactions.transactions),
            ("identities", self._identities.identities),
        ):
            messages = batch.messages[topic]  # type: ignore[index]
            decoded = decode(list(map(Message.value, messages)))
            rows.append(decoded.rows)
            seconds = np.maximum(np.array(sent[topic]) / 1000, drained)
            moments.append(seconds[decoded.kept] if decoded.rejects else seconds)
            origins[topic] = [messages[at] for at in decoded.kept] if decoded.rejects else messages
            rejects += [(messages[at], reject) for at, reject in decoded.rejects.items()]
        for message in batch.messages["labels"]:
            try:
                id_, report = self._identities.label(message.value())
                labels.append((id_, report if report.reported_at is not None else _placed(report, message)))
                origins["labels"].append(message)
            except Rejected as reject:
                rejects.append((message, reject))
        return Events(rows[0], rows[1], labels, *moments), origins, rejects

    def _count(self, batch: Batch, outcome: Outcome, rejects: Rejects) -> None:
        for topic, messages in batch.messages.items():
            if messages:
                metrics.MESSAGES.labels(topic).inc(len(messages))
        metrics.REPEATS.inc(outcome.repeats)
        metrics.LATE_IDENTITIES.inc(outcome.revised)
        metrics.ALERTS.inc(sum([record.alert is not None for _, record in outcome.decided]))
        for (name, cause), count in Counter(
            (message.topic(), reject.cause) for message, reject in rejects
        ).items():
            metrics.REJECTS.labels(name, cause).inc(count)
            self._warn(
                cause, f"Dead letters from {name}: {cause}. See `fraudline dead-letters list`.", every=60
            )
        if transactions := batch.messages["transactions"]:
            metrics.LATENCY.observe(max(time.time() - transactions[0].timestamp()[1] / 1000, 0))
            health = self._health
            health.rejected_in_a_row = (
                0 if outcome.scored or outcome.repeats else health.rejected_in_a_row + len(transactions)
            )
            if health.rejected_in_a_row >= REJECT_RUN:
                self._warn("reject run", health.faults()[-1], every=60)
        if outcome.scored:
            metrics.SCORED.inc(len(outcome.scored.scores))
            self._watch(outcome.scored)

    def _watch(self, scored: Scored) -> None:
        self.drift.add(scored)
        if (delay := self.scorer.manifest.label_delay) is not None:
            newest_fraud_age = scored.observed.known[-1, self.scorer.sources.known.index(known_fraud.FEED)]
            silent = not newest_fraud_age <= delay + _SILENCE
            metrics.LABELS_SILENT.set(silent)
            if silent:
                self._warn(
                    "labels",
                    "This model uses confirmed fraud, but has been getting no labels. It stays sound without "
                    "them, and catches more with them: send chargebacks to "
                    f"{self._store.namespace.settings.topic('labels')}.",
                    every=3600,
                )

    def _warn(self, subject: str, text: str, every: float) -> None:
        if time.monotonic() - self._warned.get(subject, -math.inf) > every:
            self._warned[subject] = time.monotonic()
            log.warning("%s", text)
