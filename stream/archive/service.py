"""`fraudline archive`: rounds of following the topics, upkeep between them, and the waits after a failure."""

import logging
import math
import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress

from prometheus_client import Counter as CounterMetric
from prometheus_client import Gauge

from features.clock import HOUR, duration
from features.errors import BadInput
from ingest.archive.archive import Archive
from ingest.archive.layout import TABLES
from ingest.archive.table import ArchiveFailure, Overtaken
from ingest.archive.upkeep import expire, tidy
from stream.archive.follower import TABLE_OF, Follower
from stream.archive.opening import columns_of_rules, served_profile
from stream.clients.topics import ensure_topics
from stream.errors import OUTAGES, Unavailable, describe_outage
from stream.settings import Topic
from stream.state.namespace import Namespace

log = logging.getLogger(__name__)

ROWS = CounterMetric("fraudline_archive_rows", "Rows written.", ["topic"])
LAG = Gauge("fraudline_archive_lag", "Messages that were not yet archived at the latest look.", ["topic"])
CAUGHT_UP = Gauge(
    "fraudline_archive_caught_up_timestamp_seconds", "All that was sent before this is archived."
)
FAILURES = CounterMetric("fraudline_archive_failures", "Failed tries, each followed by a pause.", ["service"])

_ROUND, _TIDYING = 2.0, 30.0
_STANDBY = 5.0
"""Two copies only redo each other's work, so the one that comes second stands back for about so long."""


class _Stopped(Exception):
    pass


class Archiver:
    def __init__(self, namespace: Namespace, archive: Archive) -> None:
        self._namespace, self._archive = namespace, archive
        retention = namespace.settings.archive_retention
        self._retention = math.inf if retention is None else duration(retention)
        if self._retention < 24 * HOUR:
            raise BadInput(
                "FRAUDLINE_ARCHIVE_RETENTION must be at least 1d. Leave it unset to keep everything."
            )
        self.stopping = threading.Event()
        self.written = Counter[Topic]()
        self._tidy_at = self._vacuum_at = 0.0

    def run(self, once: bool) -> None:
        """Waits out every failure until `stopping`. With `once`, it raises them, and ends when caught up."""
        pause = 0.0
        while not self.stopping.wait(pause):
            try:
                return self._follow(once)
            except _Stopped:
                return
            except Overtaken:
                pause = random.uniform(0.5, 1.5) * (0.2 if once else _STANDBY)
                log.info("Another process has changed the archive. Looking again in %.1f s.", pause)
            except (*OUTAGES, ArchiveFailure) as error:
                if once:
                    raise
                service, text = (
                    ("storage", str(error)) if isinstance(error, ArchiveFailure) else describe_outage(error)
                )
                FAILURES.labels(service).inc()
                pause = min(max(2 * pause, 0.5), _STANDBY)
                log.warning("%s. Nothing is lost; trying again in %.1f s.", text.rstrip("."), pause)
                self._vacuum_at = 0.0

    def _follow(self, once: bool) -> None:
        namespace, archive = self._namespace, self._archive.refreshed()
        while True:
            served = served_profile(namespace) or ((owner := archive.owner()) and owner.profile)
            if not served:
                raise Unavailable(
                    "The namespace has no model or profile yet. Start a worker, or run `backfill`."
                )
            ensure_topics(namespace.settings, served)
            archive.claim(namespace.settings.namespace, served)
            namespace.note_archive(archive.address.absolute)
            also = columns_of_rules(namespace, served)
            with closing(Follower(namespace, archive, TABLE_OF, also)) as follower:
                while (served_profile(namespace) or served, columns_of_rules(namespace, served)) == (
                    served,
                    also,
                ):
                    began = time.time()
                    follower.catch_up(lambda: self._after_batch(follower))
                    self._after_batch(follower)
                    CAUGHT_UP.set(began)
                    self._keep_up()
                    if once or self.stopping.wait(began + _ROUND - time.time()):
                        return

    def _after_batch(self, follower: Follower) -> None:
        for topic, count in follower.lag.items():
            LAG.labels(topic).set(count)
            ROWS.labels(topic).inc(written := follower.tallies[topic].pop("written", 0))
            self.written[topic] += written
        if self.stopping.is_set():
            raise _Stopped

    def _keep_up(self) -> None:
        if (now := time.monotonic()) >= self._tidy_at:
            self._tidy_at = now + _TIDYING
            # The workers' time, since they refuse a transaction whose time is far ahead.
            if self._retention < math.inf and (latest := self._namespace.checkpoint().time) is not None:
                expire(self._archive, latest - self._retention)
            tidy(self._archive)
        if now >= self._vacuum_at:
            self._vacuum_at = now + HOUR
            with suppress(Overtaken):
                for table in (*map(self._archive.__getitem__, TABLES), self._archive.index.table):
                    table.vacuum()
