"""The worker's loop: which model to serve, and what to do when a server fails."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from features.errors import BadInput
from scoring.bundle import Bundle
from scoring.scorer import Scorer
from scoring.warm_up import rehearse, settle_memory
from stream.clients.kafka import admin
from stream.clients.redis import log_in
from stream.clients.topics import CHECKED, check_configs, ensure_topics, read_configs
from stream.errors import OUTAGES, outage_words
from stream.settings import Settings
from stream.state.control import Control
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.state.store import Rewound, Store
from stream.worker import metrics
from stream.worker.consumer import Inbox
from stream.worker.health import Health
from stream.worker.merge import Batch
from stream.worker.pipeline import Pipeline
from stream.worker.positions import Start
from stream.worker.producer import Outbox
from stream.worker.stages import stage

log = logging.getLogger(__name__)

LONGEST_PAUSE = 5.0
_FROZEN = 1.5
_NO_MODEL = "No model is promoted. Run `fraudline model push BUNDLE --promote`, or serve with --bundle."
_GATED = "The workers are taking in waiting identities and labels, before any transaction."


class Worker:
    def __init__(self, settings: Settings, bundle: Bundle | None, start: Start) -> None:
        self.namespace, self.health = Namespace(settings), Health()
        self._outbox = Outbox(settings)
        self.inbox = Inbox(self.namespace, start, self._confirm)
        self.pipeline: Pipeline | None = None
        self._store: Store | None = None
        self._fixed = Scorer(bundle) if bundle else None
        self._refused: tuple[str, float] = ("", 0.0)
        self._pause, self._retry_at, self._follow_at = 0.0, 0.0, 0.0
        self.interrupted = False
        """Set from outside when Kafka was away or a topic changed, so that the positions are found again."""
        if self._fixed:
            rehearse(self._fixed)

    def turn(self, batch: Batch) -> Batch:
        """Handles a batch and fetches the next. Waits out outages, and raises Failure if it cannot go on."""
        with self._waiting_out_outages():
            self._handle(batch)
        self.health.progressed = began = time.monotonic()
        batch = Batch()
        with self._waiting_out_outages(), stage("fetch"):
            batch = self.inbox.fetch()
        # A worker that was frozen has missed its checks, and a topic may have been made anew meanwhile.
        self.interrupted |= time.monotonic() - began > _FROZEN
        return batch

    @contextmanager
    def _waiting_out_outages(self) -> Iterator[None]:
        try:
            yield
        except Rewound:
            self.inbox.suspend()
        except OUTAGES as error:
            self._back_off(error)

    def _handle(self, batch: Batch) -> None:
        if self.interrupted:
            self.interrupted = False
            self.inbox.suspend()
        if self.inbox.positions is not None:
            self._process(batch)
        elif time.monotonic() >= self._retry_at:
            self._prepare()

    def _process(self, batch: Batch) -> None:
        assert self.pipeline and self._store
        if batch.spans:
            self.pipeline.process(batch)
        self.inbox.done(batch, self._store.summary if batch.spans else self._store.refresh())
        self.health.waiting_for = _GATED if self.inbox.gated else None
        # Reading is no proof that writing works, so an outage ends only once the backlog moves.
        if self._pause and (batch.messages["transactions"] or self.inbox.caught_up):
            self._confirm()
            self._recovered()
        if not self._fixed and time.monotonic() >= self._follow_at:
            self._follow()

    def _confirm(self) -> None:
        with stage("publish"):
            self._outbox.confirm()

    def _prepare(self) -> None:
        """Gets ready to read: at the start, after a rebalance, and after an outage."""
        if self.pipeline is None:
            self._begin()
        elif self.inbox.assigned is not None:
            assert self._store
            self._open(self._store)
            self._check_topics()
            if not self._fixed:
                self._follow()
            self._claim(self.pipeline.scorer)
            self.inbox.resume()
        else:
            self.health.waiting_for = "The worker is joining its group."

    def _begin(self) -> None:
        log_in(self.namespace.redis)
        if not (scorer := self._fixed):
            Control(self.namespace).catch_up()
            models = Models(self.namespace)
            if not (promotions := models.promotions()):
                ensure_topics(self.namespace.settings)  # Producers can begin meanwhile.
                if self.health.waiting_for != _NO_MODEL:
                    log.warning("%s", _NO_MODEL)
                self.health.waiting_for, self._retry_at = _NO_MODEL, time.monotonic() + 1
                return self._recovered()
            scorer = models.scorer(promotions[-1])
            rehearse(scorer)
        self.namespace.check_fits(scorer.profile)
        ensure_topics(self.namespace.settings, scorer.profile)
        store = Store(self.namespace, scorer.profile)
        store.frauds.loading = partial(self.health.long_task, "The worker is loading the known frauds.")
        self._open(store)
        self._claim(scorer)
        if scorer.manifest.uses("history") and not self.namespace.summary().count("scored"):
            log.warning(
                "History is empty, so every client looks new and scores are weaker until it fills. "
                "Load past transactions with `fraudline backfill FILE --bundle BUNDLE`."
            )
        self._store = store
        self._serve(scorer)
        self.inbox.subscribe()
        settle_memory()

    def _open(self, store: Store) -> None:
        """Restores the lists and promotions before anything is scored, in case Redis has lost them."""
        Control(self.namespace).catch_up()
        with self.health.long_task("The worker is checking its state in Redis, and migrating it if need be."):
            store.open(lambda *_: None)
        store.frauds.up_to(store.summary.text("frauds"))

    def _check_topics(self) -> None:
        settings = self.namespace.settings
        configs = read_configs(admin(settings), settings, CHECKED)
        check_configs(settings, configs)
        if hidden := [settings.topic(topic) for topic in CHECKED if topic not in configs]:
            log.warning("Cannot check the cleanup.policy of %s. Grant DescribeConfigs.", ", ".join(hidden))

    def _claim(self, scorer: Scorer) -> None:
        """Other workers need the bundle, to revise what this one scored."""
        self.namespace.claim(scorer.profile)
        if scorer.manifest.id not in (models := Models(self.namespace)).pushed():
            models.push(scorer.bundle)

    def _serve(self, scorer: Scorer) -> None:
        assert self._store
        self.pipeline = Pipeline(scorer, self._store, self._outbox, self.health)
        metrics.MODEL.clear()
        metrics.MODEL.labels(scorer.manifest.id).set(1)
        log.info("Serving model %s in namespace %s.", scorer.manifest.id, self.namespace.settings.namespace)

    def _follow(self) -> None:
        """Swaps to the promoted model, between batches. If it is unfit, the old one goes on."""
        assert self.pipeline and self._store
        now = time.monotonic()
        self._follow_at = now + 0.25
        served, (refused, until) = self.pipeline.scorer.manifest.id, self._refused
        promoted = (self._store.models.promotions() or [served])[-1]
        self._store.refresh()  # A Redis that went back in time names a model that was rolled back.
        if promoted == served or (promoted == refused and now < until):
            return
        try:
            scorer = self._store.models.scorer(promoted)
            self._claim(scorer)
        except BadInput as error:
            self._refused = promoted, now + 60
            log.error("Refused model %s, and still serving %s: %s", promoted, served, error)
        else:
            self._serve(scorer)

    def _back_off(self, error: Exception) -> None:
        service, words = outage_words(error)
        self.inbox.suspend()
        self._pause = min(max(2 * self._pause, 0.1), LONGEST_PAUSE)
        self._retry_at = time.monotonic() + self._pause
        self.health.outages["worker"] = words
        metrics.OUTAGES.labels(service).inc()
        log.warning("%s. Nothing is lost; trying again in %.1f s.", words.rstrip("."), self._pause)

    def _recovered(self) -> None:
        if self.health.outages.pop("worker", None):
            log.info("The outage is over.")
        self._pause = 0.0
