"""Sends a file to the topics as producers would, and waits where the stream must to equal the backtest."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from confluent_kafka import OFFSET_END, TopicPartition
from redis import RedisError

from features.errors import BadInput
from features.labels import LabelFeed, Report
from features.profile import Profile
from features.progress import Progress
from ingest.files.chunks import resumable
from ingest.files.transactions import TransactionFile
from ingest.messages.outgoing import Outgoing
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.redis import describe_failure
from stream.clients.sender import Sender
from stream.clients.topics import ensure_topics
from stream.messages import encode_label, replay_header
from stream.settings import INPUTS
from stream.state.namespace import Namespace

_BY_KEY = -1
"""As a partition, it leaves the choice to the producer."""
_PATIENCE = 120.0
"""Seconds to wait for a broker, or for workers that were running and have gone."""


@dataclass(frozen=True)
class Pace:
    rate: float | None = None
    """Transactions a second."""
    speed: float | None = None
    """A multiple of event time."""
    slice_rows: int = 2000
    lead: int = 8
    """How many slices may be sent and not yet applied. The embedded broker keeps only a little."""


@dataclass
class Replayed:
    transactions: int = 0
    identities: int = 0
    labels: int = 0
    seen: int = 0
    """Transactions that the namespace already had. They get their stored output again."""


@dataclass(frozen=True)
class _Barrier:
    """The topics' ends after a slice, to be applied before any transaction at `due` or later is sent."""

    ends: dict[Partition, int]
    due: float


class Replay:
    def __init__(
        self, namespace: Namespace, profile: Profile, feed: LabelFeed, pace: Pace, say: Callable[[str], None]
    ) -> None:
        self._namespace, self._profile, self._feed = namespace, profile, feed
        self._pace, self._say = pace, say
        settings = namespace.settings
        counts = ensure_topics(settings, profile)
        self._topics = {topic: settings.topic(topic) for topic in INPUTS}
        self._partitions = [
            (name, number) for topic, name in self._topics.items() for number in range(counts[topic])
        ]
        self._turns, self._runs_sent = itertools.cycle(range(counts["transactions"])), 0
        self._partition = _BY_KEY
        self._sender = Sender(settings, _PATIENCE)
        self._reader = kafka.consumer(settings, **{"group.id": settings.group_id})  # It never joins.
        self._barriers: deque[_Barrier] = deque()
        self._worker_seen = -math.inf
        self._alone = False
        self._began: tuple[float, float] | None = None
        self.totals = Replayed()

    def run(
        self, file: TransactionFile, since: float, progress: Progress, also: Iterable[str] = ()
    ) -> Replayed:
        """With workers running, returns when they have published everything.

        `also` names the columns to send though no model could read them.
        """
        if parts_of_secrets := [name for name in file.profile.definitions.readings if name in file.columns]:
            raise BadInput(
                f"{file.name} holds secrets as hashes, from which workers cannot take {parts_of_secrets[0]}. "
                "Replay the original file, or give this one to `backfill` or `score`."
            )
        count = file.count - int(np.searchsorted(file.times, since))

        def show_progress() -> None:
            progress("Replaying", self.totals.transactions / count)

        with closing(self._reader):
            self._send_labels(file.labels_beyond(self._feed))
            # Identities and labels go a slice ahead, so that the wait for them is over when it is needed.
            parts = resumable(
                file.messages(since, self._pace.slice_rows, also), lambda: self.totals.transactions
            )
            prepared = map(self._announce, parts)
            for current, _ in itertools.pairwise(itertools.chain(prepared, [None])):
                assert current
                part, announced, due = current
                self._await(announced)
                for first, last in self._runs(part, due):
                    self._send(part, first, last, due, show_progress)
            ends = self._ends()
            self._await(ends)
            self._until(lambda: self._published(ends))
        return self.totals

    def _announce(self, part: Outgoing) -> tuple[Outgoing, dict[Partition, int], np.ndarray]:
        """Sends a slice's identities and labels. Also returns when each row's labels begin to matter."""
        produce, due = self._sender.producer.produce, np.full(len(part), np.inf)
        for id_, identity in zip(part.ids, part.identities, strict=True):
            if identity:
                produce(self._topics["identities"], identity, id_)
                self.totals.identities += 1
        for row, reports in self._feed.of(part.ids.tolist(), part.time, part.is_fraud).items():
            self._send_labels((part.ids[row], report) for report in reports)
            due[row] = max(min(report.reported_at or 0 for report in reports), part.time[row])
        self.totals.seen += self._count_seen(part.ids.tolist())
        ends = self._ends()
        return part, {p: end for p, end in ends.items() if p[0] != self._topics["transactions"]}, due

    def _send_labels(self, labels: Iterable[tuple[str, Report]]) -> None:
        for id_, report in labels:
            label = encode_label(self._profile, id_, report)
            self._sender.producer.produce(self._topics["labels"], label, id_)
            self.totals.labels += 1
            if self.totals.labels % self._pace.slice_rows == 0:
                self._sender.confirm()  # The producer's queue is bounded.

    def _count_seen(self, ids: list[str]) -> int:
        try:
            return sum(map(bool, self._namespace.records(ids)))
        except RedisError:
            return 0

    def _runs(self, part: Outgoing, due: np.ndarray) -> Iterator[tuple[int, int]]:
        """Cuts a slice where a label of its own falls due, as that label's transaction must come first."""
        first, end = 0, len(part)
        for row in np.flatnonzero(due < np.inf).tolist():
            if row >= end:
                yield first, end
                first, end = end, len(part)
            end = min(end, max(row + 1, int(np.searchsorted(part.time, due[row]))))
        yield first, end
        if end < len(part):
            yield end, len(part)

    def _send(
        self, part: Outgoing, first: int, last: int, due: np.ndarray, show_progress: Callable[[], None]
    ) -> None:
        while self._barriers and (
            len(self._barriers) >= self._pace.lead
            or min(m.due for m in self._barriers) <= part.time[last - 1]
        ):
            self._await(self._barriers.popleft().ends)
        if self._profile.signals_cross_partitions:
            self._take_turns()
        produce, topic = self._sender.producer.produce, self._topics["transactions"]
        labelled = self._feed.tells(part.is_fraud[first:last]).tolist()
        paced = self._pace.rate or self._pace.speed
        for row in range(first, last):
            if paced and (early := self._moment(float(part.time[row])) - time.monotonic()) > 0:
                self._sender.confirm()
                show_progress()
                time.sleep(max(min(early, self._moment(float(part.time[row])) - time.monotonic()), 0))
            header = replay_header(self.totals.transactions, labelled[row - first])
            produce(topic, part.transactions[row], part.keys[row], self._partition, headers=header)
            self.totals.transactions += 1
        self._barriers.append(_Barrier(self._ends(), float(due[first:last].min())))
        show_progress()

    def _take_turns(self) -> None:
        """Only one partition can keep the order of all keys, so the partitions take turns."""
        if self._runs_sent % self._pace.lead == 0:
            while self._barriers:
                self._await(self._barriers.popleft().ends)
            if self._partition == _BY_KEY or not self._alone:
                self._partition = next(self._turns)
        self._runs_sent += 1

    def _moment(self, event_time: float) -> float:
        """When the next transaction is to be sent."""
        began, first_time = self._began = self._began or (time.monotonic(), event_time)
        if self._pace.rate:
            return began + self.totals.transactions / self._pace.rate
        return began + (event_time - first_time) / (self._pace.speed or math.inf)

    def _ends(self) -> dict[Partition, int]:
        self._sender.confirm()
        return kafka.offsets_at(self._reader, self._partitions, OFFSET_END)

    def _await(self, ends: dict[Partition, int]) -> None:
        self._until(lambda: self._namespace.checkpoint().reached(ends))

    def _published(self, ends: dict[Partition, int]) -> bool:
        commits = self._reader.committed(
            [TopicPartition(*partition) for partition in ends], timeout=_PATIENCE
        )
        return all(max(commit.offset, 0) >= ends[commit.topic, commit.partition] for commit in commits)

    def _until(self, done: Callable[[], bool]) -> None:
        """Waits for the workers, unless there are none."""
        pause = 0.002
        while True:
            cause = "No worker is running"
            try:
                if done():
                    return
                if self._namespace.workers():
                    self._worker_seen, self._alone = time.monotonic(), False
            except RedisError as error:  # The workers wait for Redis too.
                cause = f"{describe_failure(error).rstrip('.')}. So no worker can be seen or waited for"
            if time.monotonic() - self._worker_seen > _PATIENCE:
                if not self._alone:
                    self._say(f"{cause}. Sending anyway: `fraudline serve` will score it all when it starts.")
                self._alone = True
                return
            time.sleep(pause)
            pause = min(pause * 1.5, 0.05)
