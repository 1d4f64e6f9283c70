"""The worker's loop: which model to serve, and what to do when a server fails."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from features.errors import BadInput
from features.families.family import KeyedFamily
from scoring.bundle import Bundle
from scoring.scorer import Scorer
from scoring.warm_up import collect_garbage_less, warm_up
from stream.clients.kafka import admin
from stream.clients.redis import log_in
from stream.clients.topics import CHECKED, check_configs, ensure_topics, read_configs
from stream.errors import OUTAGES, StateLost, describe_outage
from stream.settings import Settings
from stream.state.control import Control
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.state.store import Store
from stream.worker import metrics
from stream.worker.consumer import BatchConsumer, WorkerState
from stream.worker.health import Health
from stream.worker.merge import Batch
from stream.worker.pipeline import Pipeline
from stream.worker.positions import Start
from stream.worker.producer import OutputProducer
from stream.worker.stages import stage

log = logging.getLogger(__name__)

LONGEST_BACKOFF = 5.0
_FROZEN = 1.5
_LOOP = "loop"
"""The name under which its outages stand in `Health`."""
_NO_MODEL = (
    "No model is promoted. Run `fraudline model push BUNDLE --promote`, or serve with --bundle. "
    "To start with rules alone, give --profile to either."
)
_GATED = "The workers are taking in waiting identities and labels, before any transaction."


class Worker:
    def __init__(self, settings: Settings, bundle: Bundle | None, start: Start) -> None:
        """It follows the promoted model unless the bundle has one. One with none serves until a promotion."""
        self.namespace, self.health = Namespace(settings), Health()
        self._producer = OutputProducer(settings)
        self.consumer = BatchConsumer(self.namespace, start, self._producer.confirm)
        self.pipeline: Pipeline | None = None
        self.must_check = threading.Event()
        """Any thread sets it when Kafka was away or a server has changed, which suspends the worker."""
        self._given = Scorer(bundle) if bundle else None
        self._fixed = self._given if bundle and bundle.manifest.has_model else None
        self._refused: tuple[str, float] = ("", 0.0)
        self._backoff, self._retry_at, self._follow_at = 0.0, 0.0, 0.0
        if self._given:
            warm_up(self._given)

    def turn(self, batch: Batch) -> Batch:
        """Handles a batch and fetches the next. Waits out outages, and raises Failure if it cannot go on."""
        with self._suspending_on_errors():
            self._handle(batch)
        self.health.progressed = began = time.monotonic()
        batch = Batch()
        with self._suspending_on_errors(), stage("fetch"):
            batch = self.consumer.fetch()
        # A worker that was frozen has missed its checks, and a topic may have been made anew meanwhile.
        if time.monotonic() - began > _FROZEN:
            self.must_check.set()
        return batch

    @contextmanager
    def _suspending_on_errors(self) -> Iterator[None]:
        try:
            yield
        except StateLost:
            self.consumer.suspend()
        except OUTAGES as error:
            self.consumer.suspend()
            self._back_off(error)

    def _handle(self, batch: Batch) -> None:
        if self.must_check.is_set():
            self.must_check.clear()
            self.consumer.suspend()
        match self.consumer.state, self.pipeline:
            case WorkerState.RUNNING, Pipeline() as pipeline:
                self._process(pipeline, batch)
            case _ if time.monotonic() < self._retry_at:
                pass
            case WorkerState.STARTING, _:
                self._start()
            case WorkerState.JOINING, _:
                self.health.waiting_for = "The worker is joining its group."
            case WorkerState.SUSPENDED, Pipeline() as pipeline:
                self._resume(pipeline)

    def _start(self) -> None:
        log_in(self.namespace.redis)
        if not (scorer := self._fixed or self._first_promoted() or self._given):
            ensure_topics(self.namespace.settings)  # Producers can begin meanwhile.
            if self.health.waiting_for != _NO_MODEL:
                log.warning("%s", _NO_MODEL)
            self.health.waiting_for, self._retry_at = _NO_MODEL, time.monotonic() + 1
            return self._end_outage()
        self.namespace.check_fits(scorer.profile)
        ensure_topics(self.namespace.settings, scorer.profile)
        store = Store(self.namespace, scorer.profile)
        store.frauds.loading = partial(self.health.long_task, "The worker is loading the known frauds.")
        self._open(store)
        self._claim(scorer)
        if scorer.manifest.uses(KeyedFamily) and not store.checkpoint.count("scored"):
            log.warning(
                "History is empty, so every client looks new and scores are weaker until it fills. "
                "Load past transactions with `fraudline backfill FILE --bundle BUNDLE`."
            )
        self._serve(scorer, store)
        self.consumer.subscribe()
        collect_garbage_less()

    def _first_promoted(self) -> Scorer | None:
        Control(self.namespace).catch_up()
        models = Models(self.namespace)
        if not (promotions := models.promotions()):
            return None
        warm_up(scorer := models.scorer(promotions[-1]))
        return scorer

    def _resume(self, pipeline: Pipeline) -> None:
        self._open(pipeline.store)
        self._check_topics()
        self._claim(pipeline.scorer if self._fixed else self._follow(pipeline))
        self.consumer.resume()

    def _process(self, pipeline: Pipeline, batch: Batch) -> None:
        if batch.spans:
            pipeline.process(batch)
        self.consumer.done(batch, pipeline.store.checkpoint if batch.spans else pipeline.store.refresh())
        self.health.waiting_for = _GATED if self.consumer.gated else None
        # Reading is no proof that writing works, so an outage ends only once the backlog moves.
        if _LOOP in self.health.outages and (batch.messages["transactions"] or self.consumer.caught_up):
            self._producer.confirm()
            self._end_outage()
        if not self._fixed and time.monotonic() >= self._follow_at:
            self._follow(pipeline)
        if pipeline is self.pipeline:
            pipeline.follow_rules()

    def _open(self, store: Store) -> None:
        """Restores lists, rules and promotions before anything is scored, in case Redis has lost them."""
        Control(self.namespace).catch_up()
        with self.health.long_task("The worker is checking its state in Redis, and migrating it if need be."):
            store.open(lambda *_: None)
        store.frauds.up_to(store.checkpoint.text("frauds"))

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

    def _serve(self, scorer: Scorer, store: Store) -> None:
        self.pipeline = Pipeline(scorer, store, self._producer, self.health)
        metrics.MODEL.clear()
        metrics.MODEL.labels(scorer.manifest.id).set(1)
        what = "model %s" if scorer.manifest.has_model else "profile %s, with no model,"
        log.info(f"Serving {what} in namespace %s.", scorer.manifest.id, self.namespace.settings.namespace)

    def _follow(self, pipeline: Pipeline) -> Scorer:
        """Swaps to the promoted model, unless it is unfit. Returns the one that is then served."""
        now, store = time.monotonic(), pipeline.store
        self._follow_at = now + 0.25
        served, (refused, until) = pipeline.scorer.manifest.id, self._refused
        promoted = (store.models.promotions() or [served])[-1]
        store.refresh()  # A Redis that went back in time names a model that was rolled back.
        if promoted == served or (promoted == refused and now < until):
            return pipeline.scorer
        try:
            self._claim(scorer := store.with_rules(store.models.scorer(promoted)))
        except BadInput as error:
            self._refused = promoted, now + 60
            log.error("Refused model %s, and still serving %s: %s", promoted, served, error)
            return pipeline.scorer
        self._serve(scorer, store)
        return scorer

    def _back_off(self, error: Exception) -> None:
        service, text = describe_outage(error)
        self._backoff = min(max(2 * self._backoff, 0.1), LONGEST_BACKOFF)
        self._retry_at = time.monotonic() + self._backoff
        self.health.outages[_LOOP] = text
        metrics.OUTAGES.labels(service).inc()
        log.warning("%s. Nothing is lost; trying again in %.1f s.", text.rstrip("."), self._backoff)

    def _end_outage(self) -> None:
        if self.health.outages.pop(_LOOP, None):
            log.info("The outage is over.")
        self._backoff = 0.0
