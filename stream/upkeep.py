"""A worker's chores, once a second: say that it is alive, measure lag, and close the late window."""

import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_END, KafkaException
from redis import RedisError

from features.clock import duration
from stream import metrics
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.namespace import WorkerInfo
from stream.outages import outage_words
from stream.positions import made_anew, topic_ids
from stream.settings import INPUTS
from stream.worker import Worker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Mark:
    """A moment, with the ends that the identity partitions had then."""

    scored: int
    second: int
    ends: dict[Partition, int]


class Upkeep:
    def __init__(self, worker: Worker, url: str) -> None:
        self._worker, self._namespace, self._url = worker, worker.namespace, url
        self._settings, self._redis = worker.namespace.settings, worker.namespace.redis
        self._window = duration(self._settings.late_window)
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._reader, self._admin = kafka.consumer(self._settings), kafka.admin(self._settings)
        self._trim = self._redis.register_script(Path(__file__).with_name("trim.lua").read_text())
        self._mark: _Mark | None = None

    def beat(self) -> None:
        """Apart from `tend`, so that a slow Kafka does not make the worker look gone."""
        if not (pipeline := self._worker.pipeline):
            return
        key, manifest = self._namespace.key("workers"), pipeline.scorer.manifest
        partitions = len(self._worker.inbox.assigned or ())
        with suppress(RedisError):  # The worker's own loop reports Redis.
            info = WorkerInfo(self._name, manifest.id, self._url, partitions, self._namespace.now())
            self._redis.hset(key, self._name, msgspec.json.encode(info))
            self._redis.expire(key, 3600)
            listed = {name.decode() for name in self._redis.hkeys(key)}
            if gone := listed - {worker.name for worker in self._namespace.workers()}:
                self._redis.hdel(key, *gone)

    def tend(self) -> None:
        if not self._worker.pipeline:
            return
        outages = self._worker.health.outages
        for client in (self._reader, self._admin):
            client.poll(0)  # Its errors and log lines would pile up unread.
        try:
            with suppress(RedisError):
                self._worker.pipeline.drift.flush()
                self._measure_and_trim()
                if outages.pop("upkeep", None):
                    log.info("Kafka answers again.")
        except KafkaException as error:
            outages["upkeep"], self._worker.interrupted = outage_words(error)[1], True
            self._admin = kafka.admin(self._settings)  # The old one may never find its way back.
            log.warning("%s.", outages["upkeep"].rstrip("."))

    def _measure_and_trim(self) -> None:
        summary, second = self._namespace.summary(), self._namespace.now()
        names = {self._settings.topic(topic): topic for topic in INPUTS}
        ends = kafka.offsets_at(self._reader, kafka.partitions(self._reader, names), OFFSET_END)
        # librdkafka goes on from its old offsets in a new topic of the same name, and says nothing.
        if made_anew(topic_ids(self._reader, self._admin, self._settings), summary):
            self._worker.interrupted = True
        for name, topic in names.items():
            behind = (
                end - (summary.offset(partition) or 0)
                for partition, end in ends.items()
                if partition[0] == name
            )
            metrics.LAG.labels(topic).set(sum(max(count, 0) for count in behind))
        if self._mark and summary.count("scored") < self._mark.scored:
            self._mark = None  # Redis went back in time, and the old count would close the window early.
        # The window closes as of a moment only once every identity sent by then has been applied.
        # So nothing expires because a worker is behind.
        if self._mark and summary.reached(self._mark.ends):
            limits = [self._mark.scored - self._settings.late_count, self._mark.second - self._window]
            while self._trim([self._namespace.key("recent")], limits):
                pass
            self._mark = None
        if self._mark is None:
            identities = {
                partition: end for partition, end in ends.items() if names[partition[0]] == "identities"
            }
            self._mark = _Mark(summary.count("scored"), second, identities)

    def leave(self) -> None:
        with suppress(RedisError):
            self._redis.hdel(self._namespace.key("workers"), self._name)
