"""Brings the tables up to the topics. Each commit holds its offsets, so nothing stands twice."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Message

from features.rows import Integers
from features.values import token_of
from ingest.archive.archive import Archive
from ingest.archive.layout import DAY_OF, EVENT, KEY, OFFSET, PARTITION, SENT, Name, days_of, with_columns
from ingest.archive.table import among, numbers_of
from stream.archive.batches import Offsets, read_evenly
from stream.archive.tables import MessageTables
from stream.clients import kafka
from stream.clients.kafka import Partition
from stream.clients.topics import topic_ids
from stream.settings import INPUTS, Settings, Topic
from stream.state.erasures import ErasedInKafka
from stream.state.namespace import Namespace
from stream.state.registry import registry_of

log = logging.getLogger(__name__)

TABLE_OF: dict[Topic, Name] = {
    "transactions": "transactions",
    "identities": "identities",
    "labels": "labels",
    "scores": "decisions",
    "alerts": "alerts",
    "dead-letters": "transactions",
}
"""Each topic's offsets are kept with its table."""
_MOST_LETTERS = 1_000_000


def position_name(topic_id: str, partition: Partition) -> str:
    """A topic that was made anew is read from its beginning."""
    return f"{partition[0]} {topic_id} {partition[1]}"


def lag_of(settings: Settings, archive: Archive, patience: float) -> tuple[int, bool]:
    """How many messages are not archived, and whether any was sent over `patience` seconds ago."""
    admin, cluster = kafka.reach(settings)
    topics = [own for own in TABLE_OF if own != "dead-letters" and settings.topic(own) in cluster.topics]
    ids, waiting, is_late = topic_ids(admin, settings, topics), 0, False
    with closing(kafka.reader(settings)) as reader:
        for topic in topics:
            which, moments = (
                kafka.partitions(reader, [settings.topic(topic)]),
                (OFFSET_BEGINNING, int(time.time() - patience) * 1000, OFFSET_END),
            )
            lows, lately, highs = (kafka.offsets_at(reader, which, moment) for moment in moments)
            for own in which:
                position = max(
                    archive[TABLE_OF[topic]].position(position_name(ids[own[0]], own)) or 0, lows[own]
                )
                waiting, is_late = waiting + max(highs[own] - position, 0), is_late or position < lately[own]
    return waiting, is_late


class Follower:
    """Its methods raise Overtaken, ArchiveFailure and OUTAGES. After any, go on with a new one."""

    def __init__(
        self, namespace: Namespace, archive: Archive, topics: Collection[Topic], also: Collection[str]
    ) -> None:
        """The topics must exist. `also` names the ignored columns to keep."""
        self._namespace, self._settings, self._archive = namespace, namespace.settings, archive
        self._reader, self._admin = kafka.reader(self._settings), kafka.admin(self._settings)
        self._topics = {self._settings.topic(topic): topic for topic in TABLE_OF if topic in topics}
        self.tables = MessageTables(archive.profile, also, registry_of(namespace))
        self._erased = ErasedInKafka(self._settings)
        self._ids: dict[str, str] = {}
        self._positions: Offsets = {}
        self._refused: dict[tuple[Partition, int], int | None] = {}
        """By the place of each message that is a dead letter, the hash of its id if that can be read."""
        self.tallies: dict[Topic, Counter[str]] = defaultdict(Counter)
        """Each topic's messages that were "read", "written", "rejected", or "lost" to retention."""
        self.lag: dict[Topic, int] = {}
        """The messages that were waiting when the latest round began, less those read since."""

    def close(self) -> None:
        self._reader.close()
        self._erased.close()

    def catch_up(self, after_batch: Callable[[], None] = lambda: None) -> None:
        """One round, up to where the topics end now."""
        ends = self._ends()
        # A message that was mended and sent again may look like a repeat, so the dead letters come first.
        letters = self._read_dead_letters(ends)
        # Transactions come next, so that the others can be filed under their days.
        for name, topic in self._topics.items():
            if topic != "dead-letters":
                for messages, reached in self._batches({p: end for p, end in ends.items() if p[0] == name}):
                    self._write(topic, messages, reached)
                    self._count_lag(ends)
                    after_batch()
        if letters:
            self._archive["transactions"].append(
                pa.table({DAY_OF: pa.array([], pa.int64())}), self._named(letters)
            )
            self._positions |= letters

    def _ends(self) -> Offsets:
        """Each topic's are taken before those of the topics whose messages it follows."""
        if (ids := topic_ids(self._admin, self._settings, self._topics.values())) != self._ids:
            self._ids, self._positions = ids, {}
        ends: Offsets = {}
        for topic in ("alerts", "scores", "labels", "identities", "transactions", "dead-letters"):
            if (name := self._settings.topic(topic)) in self._topics:
                ends |= kafka.offsets_at(self._reader, kafka.partitions(self._reader, [name]), OFFSET_END)
        for partition, start in kafka.offsets_at(self._reader, ends, OFFSET_BEGINNING).items():
            self._positions[partition] = self._start_of(partition, start, ends[partition])
        self._count_lag(ends)
        return ends

    def _start_of(self, partition: Partition, low: int, high: int) -> int:
        topic, known = self._topics[partition[0]], self._positions.get(partition)
        if known is None:
            known = self._archive[TABLE_OF[topic]].position(position_name(self._ids[partition[0]], partition))
        if known is None:
            self.tallies[topic]["lost"] += low
            return low
        if known < low and topic != "dead-letters":
            gap = {"topic": partition[0], "partition": partition[1], "from": known, "messages": low - known}
            log.error("Kafka had dropped %(messages)d messages of %(topic)s before they were archived.", gap)
            self._archive.add_note("gap", gap)
        return known if low <= known <= high else low  # Else Kafka has cut its log, and repeats do no harm.

    def _count_lag(self, ends: Offsets) -> None:
        lag = Counter[Topic]()
        for partition, end in ends.items():
            lag[self._topics[partition[0]]] += end - self._positions[partition]
        self.lag = {topic: count for topic, count in lag.items() if topic != "dead-letters"}

    def _batches(self, ends: Offsets) -> Iterator[tuple[list[Message], Offsets]]:
        return read_evenly(self._reader, {partition: self._positions[partition] for partition in ends}, ends)

    def _read_dead_letters(self, ends: Offsets) -> Offsets:
        """Notes the messages to pass over, and deletes those that are in. Returns how far that is done."""
        own = {p: end for p, end in ends.items() if self._topics[p[0]] == "dead-letters"}
        done = {p: end for p, end in own.items() if end > self._positions[p]}
        self._refused = {}
        for letters, _ in self._batches(own):
            archived: dict[Topic, dict[tuple[int, int], int | None]] = defaultdict(dict)
            for letter in letters:
                if not (found := self._origin(letter)) or found[0] not in ends:
                    continue
                origin, offset, key = found
                if offset < self._positions[origin]:
                    archived[self._topics[origin[0]]][origin[1], offset] = key
                elif offset < ends[origin] and len(self._refused) < _MOST_LETTERS:
                    self._refused[origin, offset] = key
                else:  # The next round reads it again.
                    partition = kafka.partition_of(letter)
                    done[partition] = min(done[partition], letter.offset() or 0)
            for topic, refused in archived.items():
                self._delete(topic, refused)
        return {partition: end for partition, end in done.items() if end > self._positions[partition]}

    def _origin(self, letter: Message) -> tuple[Partition, int, int | None] | None:
        """An identity that came too late for its decision is still of use for training."""
        headers = kafka.headers_of(letter)
        id_ = self.tables.id_in(letter.value())
        if headers.get("cause") != "identity-too-late" and (id_ or "cut-from" in headers):
            with suppress(KeyError, ValueError):
                if self._topics[headers["topic"]] in INPUTS:
                    return (
                        (headers["topic"], int(headers["partition"])),
                        int(headers["offset"]),
                        token_of(id_) if id_ else None,
                    )
        return None

    def _delete(self, topic: Topic, refused: Mapping[tuple[int, int], int | None]) -> None:
        table, offsets = self._archive[TABLE_OF[topic]], [offset for _, offset in refused]
        where = f"{OFFSET} >= {min(offsets)} AND {OFFSET} <= {max(offsets)}"
        rows = [
            row
            for found in table.scan([DAY_OF, EVENT, KEY, PARTITION, OFFSET], where)
            for row in found.filter(np.isin(numbers_of(found[OFFSET]), offsets)).to_pylist()
            if refused.get((row[PARTITION], row[OFFSET]), 0) in (row[KEY], None)
        ]
        if rows:
            days, events = ({row[column] for row in rows} for column in (DAY_OF, EVENT))
            table.delete(f"{among(DAY_OF, days)} AND {among(EVENT, events)}")

    def _write(self, topic: Topic, messages: list[Message], reached: Offsets) -> None:
        tally, table = self.tallies[topic], self._archive[TABLE_OF[topic]]
        rows, kept = self.tables.of(topic, messages)
        origins = [(own.timestamp()[1], own.partition(), own.offset()) for own in kept]
        columns = np.array(origins, np.int64).reshape(-1, 3).T
        rows = with_columns(rows, **dict(zip((SENT, PARTITION, OFFSET), columns, strict=True)))
        if self._refused:
            places = ((kafka.partition_of(own), own.offset() or 0) for own in kept)
            keys = zip(
                map(self._refused.get, places, [0] * len(kept), strict=False),
                rows[KEY].to_pylist(),
                strict=True,
            )
            rows = rows.filter(pa.array([refused not in (key, None) for refused, key in keys], pa.bool_()))
        tally.update(read=len(messages), rejected=len(messages) - len(rows))
        # Read after the table was, so an erasure either shows here or makes the append fail.
        if len(erased := self._erased.latest().hashes):
            rows = rows.filter(~np.isin(numbers_of(rows[KEY]), erased))
        if topic != "transactions":
            rows = with_columns(rows, **{DAY_OF: self._days(topic, rows)})
        tally["written"] += table.append_new(rows, self._named(reached))
        self._positions |= reached

    def _days(self, topic: Topic, rows: pa.Table) -> Integers:
        """That of a label's report, or else of the transaction. Before that has come, the latest day."""
        times = numbers_of(rows["reported_at"]).copy() if topic == "labels" else np.full(len(rows), np.nan)
        ids, unknown = rows[self._archive.profile.id].to_pylist(), np.flatnonzero(np.isnan(times))
        records = self._namespace.records([ids[row] for row in unknown.tolist()]) if len(unknown) else []
        times[unknown] = [record.time if record else np.nan for record in records]
        days, unknown = days_of(np.nan_to_num(times)), np.flatnonzero(np.isnan(times))
        if len(unknown):
            keys, found = numbers_of(rows[KEY])[unknown].tolist(), {}
            if topic in ("scores", "alerts"):  # Redis has lost or dropped the record.
                found = self._archived_days(keys)
            latest = max(self._archive["transactions"].rows_by_day(), default=0)
            days[unknown] = [found.get(key, latest) for key in keys]
        return days

    def _archived_days(self, keys: Sequence[int]) -> dict[int, int]:
        found = self._archive.rows_with(KEY, set(keys), [KEY, DAY_OF])
        return dict(zip(found[KEY].to_pylist(), found[DAY_OF].to_pylist(), strict=True)) if len(found) else {}

    def _named(self, offsets: Offsets) -> dict[str, int]:
        return {
            position_name(self._ids[partition[0]], partition): offset for partition, offset in offsets.items()
        }
