"""The API's use of Kafka and Redis. Each wait has a thread of its own, so that no outage delays an answer."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from confluent_kafka import OFFSET_END, KafkaError, KafkaException, Producer, TopicPartition

from features.clock import duration
from features.errors import Failure
from features.time_limits import TimeLimits
from ingest.messages.fields import Rejected
from scoring.bundle import without_model
from scoring.records import Record
from stream.api.payments import PaymentReader
from stream.clients import kafka
from stream.clients.topics import ensure_topics, topic_ids
from stream.errors import OUTAGES, describe_outage
from stream.settings import Topic
from stream.state.models import Models
from stream.state.namespace import Namespace

log = logging.getLogger(__name__)

Found = Callable[[Sequence[Record | None]], object]
_INPUTS: tuple[Topic, ...] = ("transactions", "labels")
_OUTPUTS: tuple[Topic, ...] = ("scores", "dead-letters")
_SILENCE = 3.0
_NO_PROFILE = "The namespace has no model or profile yet. Start a worker."
_NO_WORKER = "No worker is running, so no payment can get a decision."


class Backend:
    def __init__(
        self,
        namespace: Namespace,
        deadline: float,
        on_scores: Callable[[list[bytes]], None],
        on_dead_letter: Callable[[bytes, Rejected], None],
    ) -> None:
        self._namespace, self._settings, self._deadline = namespace, namespace.settings, deadline
        self._on_scores, self._on_dead_letter = on_scores, on_dead_letter
        self._producer = self._new_producer()
        self._wanted: queue.SimpleQueue[tuple[float, list[str], Found]] = queue.SimpleQueue()
        self._topics: object = None
        """What tells the output topics from others of their names, once they are known to be there."""
        self._reader: PaymentReader | None = None
        self.times, self._jump = TimeLimits(), duration(self._settings.time_jump)
        """The workers', as of the latest look at Redis."""
        self._looked = self._fell_back = -math.inf
        self._has_begun = False
        self._obstacles = {"profile": "The API is starting.", "outputs": "The API is connecting to Kafka."}
        self._started, self._stopping = threading.Event(), threading.Event()
        jobs = {
            "profile": self._follow_profile,
            "topics": self._watch_topics,
            "outputs": self._read_outputs,
            "deliveries": self._hear_deliveries,
            "records": self._read_records,
        }
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs.items()]

    @property
    def reader(self) -> PaymentReader | None:
        """None until a payment could be read and its answer heard."""
        return self._reader if self._has_begun else None

    def obstacles(self) -> list[str]:
        """Everything that keeps a payment from getting its decision now."""
        found, now = list(dict.fromkeys(list(self._obstacles.values()))), time.monotonic()
        if not found and now > self._looked + _SILENCE:
            found.append("Redis does not answer.")
        if not found and now < self._fell_back + _SILENCE:
            found.append("The latest payment got the fallback, so the workers are down or behind.")
        return found

    def note_answer(self, is_fallback: bool) -> None:
        self._fell_back = time.monotonic() if is_fallback else -math.inf

    def start(self) -> None:
        """Returns once payments can be taken, or it is known why not."""
        for thread in self._threads:
            thread.start()
        self._started.wait(kafka.TIMEOUT)

    def stop(self) -> None:
        self._stopping.set()
        with suppress(KafkaException):
            self._producer.flush(1)
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def send(
        self, topic: Topic, body: bytes, key: str, delivered: Callable[[KafkaError | None], None]
    ) -> None:
        """Returns at once. `delivered` is called from any thread."""
        try:
            name = self._settings.topic(topic)
            self._producer.produce(name, body, key, on_delivery=lambda error, _: delivered(error))
        except BufferError:
            delivered(KafkaError(KafkaError._QUEUE_FULL, "too many are waiting for it"))
        except KafkaException as error:
            delivered(error.args[0])

    def look_up(self, ids: list[str], found: Found) -> None:
        """Returns at once. `found` is called from another thread, unless Redis fails."""
        self._wanted.put((time.monotonic() + self._deadline, ids, found))

    def _repeat(self, name: str, job: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                job()
                continue
            except OUTAGES as error:
                self._report(name, describe_outage(error)[1].rstrip(".") + ".")
            except Failure as error:
                self._report(name, str(error))
            except Exception:
                log.exception("The API's %s thread failed, and starts again.", name)
            self._stopping.wait(0.05 if name == "records" else 0.5)

    def _report(self, name: str, obstacle: str | None) -> None:
        if obstacle is None:
            if self._obstacles.pop(name, None) and not self._obstacles:
                log.info("Ready.")
        elif self._obstacles.get(name) != obstacle:
            self._obstacles[name] = obstacle
            log.warning("%s", obstacle)
        if self.reader or obstacle not in (None, _NO_WORKER):
            self._started.set()

    def _follow_profile(self) -> None:
        """Whatever Redis loses, the last reader stays."""
        models = Models(self._namespace)
        if (ids := models.serving()) and not (self._reader and self._reader.manifest.id in ids):
            self._reader = PaymentReader(models.bundle(ids[-1]).manifest)
        elif not self._reader and (profile := self._namespace.profile()):
            self._reader = PaymentReader(without_model(profile).manifest)
        if self._reader:
            self.times = self._namespace.checkpoint().time_limits(self._reader.manifest, self._jump)
        working = any(worker.partitions for worker in self._namespace.workers())
        self._looked = time.monotonic()
        self._report("profile", _NO_PROFILE if not self._reader else None if working else _NO_WORKER)
        self._report("records", None)
        self._stopping.wait(1 if self._reader and working else 0.2)

    def _watch_topics(self) -> None:
        """A poll is silent about a dead broker, new partitions, and a topic that was made anew."""
        if self._reader:
            counts = ensure_topics(self._settings, self._reader.profile, (*_INPUTS, *_OUTPUTS), patience=2)
            for topic in _INPUTS:  # Else the first payment would wait for this.
                self._producer.list_topics(self._settings.topic(topic), timeout=kafka.TIMEOUT)
            self._topics = counts, topic_ids(kafka.admin(self._settings), self._settings, _OUTPUTS)
            self._report("topics", None)
        self._stopping.wait(5 if self._topics else 0.1)

    def _read_outputs(self) -> None:
        """Returns when the topics have changed."""
        if not (topics := self._topics):
            self._stopping.wait(0.05)
            return
        scores = self._settings.topic("scores")
        with closing(kafka.bounded_consumer(self._settings, **{"auto.offset.reset": "latest"})) as consumer:
            which = kafka.partitions(consumer, map(self._settings.topic, _OUTPUTS))
            ends = kafka.offsets_at(consumer, which, OFFSET_END)
            consumer.assign([TopicPartition(*partition, end) for partition, end in ends.items()])
            self._has_begun = True
            self._report("outputs", None)
            while topics == self._topics and not self._stopping.is_set():
                if not (first := consumer.consume(1, 0.2)):
                    continue
                ids = []
                for message in (*first, *consumer.consume(1000, 0)):
                    if error := message.error():
                        raise KafkaException(error)
                    if message.topic() == scores:
                        ids.append(message.key() or b"")
                    else:
                        said = kafka.headers_of(message)
                        reject = Rejected(said.get("cause", ""), said.get("reason", ""))
                        self._on_dead_letter(message.value() or b"", reject)
                self._on_scores(ids)

    def _new_producer(self) -> Producer:
        # An outage must not pile up payments whose callers were told long ago to send them again.
        patience = {"message.timeout.ms": int(1000 * (self._deadline + kafka.TIMEOUT))}
        return kafka.producer(self._settings, **{"linger.ms": 0}, **patience)

    def _hear_deliveries(self) -> None:
        try:
            if self._producer.poll(0.2):
                time.sleep(0.005)  # Waking for each one would cost more than the request.
        except KafkaException, SystemError:  # An idempotent producer cannot go on after a fatal error.
            log.warning("The producer failed for good, and is replaced.")
            self._producer = self._new_producer()

    def _read_records(self) -> None:
        try:
            wanted = [self._wanted.get(timeout=0.2)]
        except queue.Empty:
            return
        wanted += (self._wanted.get() for _ in range(self._wanted.qsize()))
        if wanted := [own for own in wanted if own[0] > time.monotonic()]:
            records = iter(self._namespace.records([id_ for _, ids, _ in wanted for id_ in ids]))
            for _, ids, found in wanted:
                found([next(records) for _ in ids])
