"""A worker's chores, once a second: say that it is alive, watch the servers, and close the windows."""

import logging
import os
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_END, KafkaException
from redis import RedisError

from features.clock import duration
from features.errors import BadInput
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.redis import check_server
from stream.clients.topics import CHECKED, check_configs, read_configs
from stream.errors import Unreachable, outage_words
from stream.settings import INPUTS, Topic
from stream.state.control import Control
from stream.state.namespace import FORMAT, Summary, WorkerInfo
from stream.worker import metrics
from stream.worker.loop import Worker
from stream.worker.positions import made_anew, topic_ids

log = logging.getLogger(__name__)

_CONFIGS_EVERY = 10
_DROPPED_AT_ONCE = 1000


@dataclass(frozen=True)
class _Mark:
    """A moment, with the ends that one topic's partitions had just after it."""

    scored: int
    second: int
    ends: dict[Partition, int]


class Upkeep:
    def __init__(self, worker: Worker, url: str) -> None:
        self._worker, self._namespace, self._url = worker, worker.namespace, url
        self._settings, self._redis = worker.namespace.settings, worker.namespace.redis
        self._late_window = duration(self._settings.late_window)
        self._early_window = duration(self._settings.early_window)
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._reader, self._admin = kafka.consumer(self._settings), kafka.admin(self._settings)
        self._trim = self._redis.register_script(Path(__file__).with_name("trim.lua").read_text())
        self._drop_waiting = self._redis.register_script(
            Path(__file__).with_name("drop_waiting.lua").read_text()
        )
        self._control, self._configs_due = Control(self._namespace), 0
        self._marks: dict[Topic, _Mark] = {}

    def beat(self) -> None:
        """Apart from `tend`, so that a slow Kafka does not make the worker look gone."""
        if not (pipeline := self._worker.pipeline):
            return
        key, manifest = self._namespace.key("workers"), pipeline.scorer.manifest
        partitions = len(self._worker.inbox.assigned or ())
        with suppress(RedisError):  # The worker's own loop reports Redis.
            info = WorkerInfo(self._name, manifest.id, self._url, partitions, self._namespace.now(), FORMAT)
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
        except (KafkaException, Unreachable) as error:
            outages["upkeep"], self._worker.interrupted = outage_words(error)[1], True
            self._admin = kafka.admin(self._settings)  # The old one may never find its way back.
            log.warning("%s.", outages["upkeep"].rstrip("."))

    def _measure_and_trim(self) -> None:
        summary, second = self._namespace.summary(), self._namespace.now()
        names = {self._settings.topic(topic): topic for topic in INPUTS}
        which = [*kafka.partitions(self._reader, names), self._control.partition]
        ends = kafka.offsets_at(self._reader, which, OFFSET_END)
        control_end = ends.pop(self._control.partition)
        self._worker.inbox.ends = ends
        if not self._servers_are_as_they_were(summary, second):
            self._worker.interrupted = True
        if control_end != summary.count("control"):
            self._control.catch_up()
        for name, topic in names.items():
            own = {partition: end for partition, end in ends.items() if partition[0] == name}
            behind = (end - (summary.offset(partition) or 0) for partition, end in own.items())
            metrics.LAG.labels(topic).set(sum(max(count, 0) for count in behind))
            self._pass_mark(topic, _Mark(summary.count("scored"), second, own), summary)

    def _servers_are_as_they_were(self, summary: Summary, second: int) -> bool:
        """The worker looks closer when it finds its positions again, and says what is wrong."""
        try:
            check_server(self._redis)
            if second >= self._configs_due:
                self._configs_due = second + _CONFIGS_EVERY
                check_configs(self._settings, read_configs(self._admin, self._settings, CHECKED))
        except BadInput:
            return False
        # librdkafka goes on from its old offsets in a new topic of the same name, and says nothing.
        return not made_anew(topic_ids(self._reader, self._admin, self._settings), summary)

    def _pass_mark(self, topic: Topic, now: _Mark, summary: Summary) -> None:
        """A window closes as of a moment only once all that was sent by then has been applied.

        So nothing expires because a worker is behind.
        """
        mark = self._marks.setdefault(topic, now)
        # If Redis went back in time, or Kafka's log did, the old mark means nothing.
        if now.scored < mark.scored or any(now.ends.get(p, 0) < end for p, end in mark.ends.items()):
            self._marks[topic] = now
        elif summary.reached(mark.ends):
            if topic == "identities":
                self._close_late_window(mark)
            if topic == "transactions":
                self._close_early_window(mark)
                self._redis.hset(self._namespace.key("state"), "drained", mark.second)
            self._marks[topic] = now

    def _close_late_window(self, mark: _Mark) -> None:
        limits = [mark.scored - self._settings.late_count, mark.second - self._late_window]
        while self._trim([self._namespace.key("recent")], limits):
            pass

    def _close_early_window(self, mark: _Mark) -> None:
        """Drops the oldest of the identities and labels whose transaction has not come."""
        state, index = self._namespace.key("state"), self._namespace.key("waiting")
        expired = self._redis.zcount(index, "-inf", mark.second - self._early_window)
        due, dropped = max(expired, self._redis.zcard(index) - self._settings.early_count), 0
        for start in range(0, due, _DROPPED_AT_ONCE):
            count = min(due - start, _DROPPED_AT_ONCE)
            if not (keys := self._redis.zrangebyscore(index, "-inf", f"({mark.second}", 0, count)):
                break
            dropped += self._drop_waiting([state, index, *keys], [secrets.token_hex(8)])
        if dropped:
            metrics.DROPPED_EARLY.inc(dropped)
            log.warning("Dropped the identities and labels of %d transactions that never came.", dropped)

    def leave(self) -> None:
        with suppress(RedisError):
            self._redis.hdel(self._namespace.key("workers"), self._name)
