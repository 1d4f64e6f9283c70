"""What a worker does once a second: say that it is alive, watch the servers, and close the windows."""

import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import OFFSET_END, KafkaException
from redis import RedisError

from features.errors import BadInput
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.redis import check_server
from stream.clients.topics import CHECKED, check_configs, read_configs, topic_ids
from stream.errors import Unavailable, describe_outage
from stream.settings import INPUTS, Topic
from stream.state.checkpoint import Checkpoint
from stream.state.control import Control
from stream.state.namespace import FORMAT, WorkerInfo
from stream.state.offsets import Offsets
from stream.state.windows import Windows
from stream.worker import metrics
from stream.worker.loop import Worker

log = logging.getLogger(__name__)

_CONFIGS_EVERY = 10


@dataclass(frozen=True)
class _Watermark:
    """A moment, with the ends that one topic's partitions had just after it."""

    scored: int
    second: int
    ends: dict[Partition, int]


class Maintenance:
    def __init__(self, worker: Worker, url: str) -> None:
        self._worker, self._namespace, self._url = worker, worker.namespace, url
        self._settings, self._name = worker.namespace.settings, f"{socket.gethostname()}:{os.getpid()}"
        self._reader, self._admin = kafka.consumer(self._settings), kafka.admin(self._settings)
        self._windows, self._control = Windows(self._namespace), Control(self._namespace)
        self._configs_due = 0
        self._watermarks: dict[Topic, _Watermark] = {}

    def heartbeat(self) -> None:
        """Apart from `maintain`, so that a slow Kafka does not make the worker look gone."""
        if not (pipeline := self._worker.pipeline):
            return
        scorer, partitions = pipeline.scorer, len(self._worker.consumer.assigned)
        with suppress(RedisError):  # The worker's own loop reports Redis.
            now = self._namespace.now()
            self._namespace.announce(
                WorkerInfo(
                    self._name, scorer.manifest.id, self._url, partitions, now, FORMAT, scorer.rule_set.id
                )
            )

    def maintain(self) -> None:
        if not self._worker.pipeline:
            return
        outages = self._worker.health.outages
        for client in (self._reader, self._admin):
            client.poll(0)  # Its errors and log lines would pile up unread.
        try:
            with suppress(RedisError):
                self._worker.pipeline.monitor.drift.flush()
                self._measure_and_trim()
                if outages.pop("maintenance", None):
                    log.info("Kafka answers again.")
        except (KafkaException, Unavailable) as error:
            outages["maintenance"] = describe_outage(error)[1]
            self._worker.must_check.set()
            self._admin = kafka.admin(self._settings)  # The old one may never find its way back.
            log.warning("%s.", outages["maintenance"].rstrip("."))

    def _measure_and_trim(self) -> None:
        checkpoint, second = self._namespace.checkpoint(), self._namespace.now()
        names = {self._settings.topic(topic): topic for topic in INPUTS}
        which = [*kafka.partitions(self._reader, names), self._control.partition]
        ends = kafka.offsets_at(self._reader, which, OFFSET_END)
        control_end = ends.pop(self._control.partition)
        self._worker.consumer.ends = ends
        if not self._servers_are_as_they_were(checkpoint, second):
            self._worker.must_check.set()
        if control_end != checkpoint.count("control"):
            self._control.catch_up()
        for name, topic in names.items():
            own = {partition: end for partition, end in ends.items() if partition[0] == name}
            behind = (end - (checkpoint.offset(partition) or 0) for partition, end in own.items())
            metrics.LAG.labels(topic).set(sum(max(count, 0) for count in behind))
            self._pass_watermark(topic, _Watermark(checkpoint.count("scored"), second, own), checkpoint)

    def _servers_are_as_they_were(self, checkpoint: Checkpoint, second: int) -> bool:
        """The worker looks closer when it finds its positions again, and says what is wrong."""
        try:
            check_server(self._namespace.redis)
            if second >= self._configs_due:
                self._configs_due = second + _CONFIGS_EVERY
                check_configs(self._settings, read_configs(self._admin, self._settings, CHECKED))
        except BadInput:
            return False
        # librdkafka goes on from its old offsets in a new topic of the same name, and says nothing.
        return not checkpoint.made_anew(topic_ids(self._admin, self._settings, INPUTS))

    def _pass_watermark(self, topic: Topic, now: _Watermark, checkpoint: Checkpoint) -> None:
        """A window closes as of a moment only once all that was sent by then has been applied.

        So nothing expires because a worker is behind.
        """
        watermark = self._watermarks.setdefault(topic, now)
        # If Redis went back in time, or Kafka's log did, the old mark means nothing.
        if now.scored < watermark.scored or any(
            now.ends.get(p, 0) < end for p, end in watermark.ends.items()
        ):
            self._watermarks[topic] = now
        elif checkpoint.reached(watermark.ends):
            if topic == "identities":
                self._windows.close_late(watermark.second, watermark.scored)
            if topic == "transactions":
                self._close_early_window(watermark.second)
                Offsets(self._namespace).set_count("drained", watermark.second)
            self._watermarks[topic] = now

    def _close_early_window(self, second: int) -> None:
        if dropped := self._windows.close_early(second):
            metrics.DROPPED_EARLY.inc(dropped)
            log.warning("Dropped the identities and labels of %d transactions that never came.", dropped)

    def leave(self) -> None:
        with suppress(RedisError):
            self._namespace.withdraw(self._name)
