"""What the worker shows of each batch: metrics, health, drift and warnings."""

import logging
import math
import time
from collections import Counter

import numpy as np

from features.clock import DAY
from features.families.known_fraud import FEED
from scoring.decision import Decisions
from scoring.outputs import ACTIONS
from scoring.scorer import Scored, Scorer
from scoring.step import Outcome
from stream.state.namespace import Namespace
from stream.worker import metrics
from stream.worker.drift import DriftWatch
from stream.worker.health import REJECT_RUN, Health
from stream.worker.parts import Part

log = logging.getLogger(__name__)

_SILENCE = 7 * DAY
"""A feed is silent when its newest fraud is this much older than the delay that the model was trained for."""


class Monitor:
    def __init__(self, scorer: Scorer, namespace: Namespace, health: Health) -> None:
        self.drift = DriftWatch(scorer, namespace)
        self._scorer, self._settings, self._health = scorer, namespace.settings, health
        self._warned: dict[str, float] = {}
        self._decisions = [metrics.DECISIONS.labels(action) for action in ACTIONS]
        self._matches = [
            metrics.RULE_MATCHES.labels(rule.name, rule.action, str(rule.shadow).lower())
            for rule in scorer.rule_set.rules
        ]
        metrics.RULE_SET.clear()
        if scorer.rule_set.rules:
            metrics.RULE_SET.labels(scorer.rule_set.id).set(1)

    def record(self, part: Part, outcome: Outcome) -> None:
        batch, rejects = part.batch, part.rejects(outcome)
        for topic, messages in batch.messages.items():
            if messages:
                metrics.MESSAGES.labels(topic).inc(len(messages))
        metrics.REPEATS.inc(outcome.repeats)
        if outcome.erased:
            metrics.ERASED.inc(outcome.erased)
        metrics.LATE_IDENTITIES.inc(outcome.revised)
        metrics.ALERTS.inc(sum([record.alert is not None for _, record in outcome.decided]))
        for (name, cause), count in Counter(
            (message.topic(), reject.cause) for message, reject in rejects
        ).items():
            metrics.REJECTS.labels(name, cause).inc(count)
            self._warn(
                cause, f"Dead letters from {name}: {cause}. See `fraudline dead-letters list`.", every=60
            )
        for message, change in part.passed_over:
            metrics.PASSED_OVER.labels(message.topic(), change.cause).inc()
        if transactions := batch.messages["transactions"]:
            metrics.LATENCY.observe(max(time.time() - transactions[0].timestamp()[1] / 1000, 0))
            health = self._health
            health.rejected_in_a_row = (
                0
                if outcome.scored or outcome.repeats or outcome.erased or part.passed_over
                else health.rejected_in_a_row + len(transactions)
            )
            if health.rejected_in_a_row >= REJECT_RUN:
                self._warn("reject run", health.faults()[-1], every=60)
        if outcome.scored:
            metrics.SCORED.inc(len(outcome.scored.decisions.scores))
            self._count(outcome.scored.decisions)
            if self._scorer.manifest.has_model:
                self._watch(outcome.scored)

    def _count(self, decisions: Decisions) -> None:
        counts = np.bincount(decisions.actions, minlength=len(ACTIONS)).tolist()
        counts += decisions.matches.matched.sum(axis=0).tolist() if decisions.matches else []
        for counter, count in zip((*self._decisions, *self._matches), counts, strict=True):
            if count:
                counter.inc(count)

    def _watch(self, scored: Scored) -> None:
        self.drift.add(scored)
        if (delay := self._scorer.manifest.label_delay) is not None:
            newest_fraud_age = scored.values.numbers[-1, self._scorer.catalog.numbers[FEED]]
            silent = not newest_fraud_age <= delay + _SILENCE
            metrics.LABELS_SILENT.set(silent)
            if silent:
                self._warn(
                    "labels",
                    "This model uses confirmed fraud, but has been getting no labels. It stays sound without "
                    "them, and catches more with them: send chargebacks to "
                    f"{self._settings.topic('labels')}.",
                    every=3600,
                )

    def _warn(self, subject: str, text: str, every: float) -> None:
        if time.monotonic() - self._warned.get(subject, -math.inf) > every:
            self._warned[subject] = time.monotonic()
            log.warning("%s", text)
