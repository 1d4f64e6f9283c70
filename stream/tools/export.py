"""The input topics as the files that `train` reads."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import orjson
from confluent_kafka import OFFSET_BEGINNING, Message

from features.clock import DAY
from features.errors import Failure
from features.labels import Report, ends_as_fraud
from features.profile import Profile, Schema
from features.progress import Progress
from features.values import public_id
from ingest.files.table import listed
from ingest.messages.decoder import Decoded, Decoder
from ingest.messages.json_format import parse
from ingest.messages.tidying import Tidier
from stream.clients import kafka
from stream.messages import encode_label
from stream.settings import INPUTS, Settings, Topic
from stream.tools.scratch import require_topics, scratch_database, standing_reports

_TABLES = """
CREATE TABLE transactions (id TEXT UNIQUE, time REAL, part, at, sent, fields);
CREATE TABLE identities (id TEXT UNIQUE, time REAL, part, at, sent, fields);
CREATE INDEX in_time ON transactions (time, part, at);
CREATE INDEX as_sent ON transactions (sent, time);
CREATE TABLE reused (topic TEXT, part INTEGER, at INTEGER, letter, UNIQUE (topic, part, at, letter));
CREATE TABLE frauds (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""


@dataclass
class Exported:
    tallies: dict[Topic, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Each topic's messages that were "read", "written", "rejected", or "lost" to retention."""
    notices: list[str] = field(default_factory=list)


def export(
    settings: Settings, profile: Profile, schema: Schema, delay: float, out: Path, progress: Progress
) -> Exported:
    """Makes the folder `out`. Messages that cannot be read as `schema` are left out, as a worker would."""
    topics = require_topics(settings, map(settings.topic, INPUTS))
    out.mkdir(mode=0o700)
    with scratch_database(out) as database:
        database.executescript(_TABLES)
        work = _Export(settings, profile, database, out)
        progress("Reading the topics", 0)
        if settings.topic("dead-letters") in topics:
            work.note_reused()
        # Transactions go first, so that the identities and labels sent before them are all there.
        decoder = Decoder(profile, schema)
        work.load("transactions", decoder.transactions)
        progress("Reading the topics", 0.8)
        work.load("identities", decoder.identities)
        progress("Writing", 0)
        work.write("labels", work.labels())
        work.write("identities", work.identities())
        work.write("transactions", work.transactions(delay))
        work.note_losses()
    if not work.done.tallies["transactions"]["written"]:
        raise Failure(f"{settings.topic('transactions')} holds no valid transaction. Nothing was written.")
    return work.done


class _Export:
    def __init__(self, settings: Settings, profile: Profile, database: sqlite3.Connection, out: Path) -> None:
        self._settings, self._profile, self._run, self._out = settings, profile, database.execute, out
        self._database, self._tidier = database, Tidier(profile)
        self.done = Exported()

    def note_reused(self) -> None:
        """Of two different messages with one id, only the dead letters know which the workers refused."""
        for messages in kafka.read_topic(self._settings, "dead-letters"):
            for message in messages:
                if (headers := dict(message.headers() or ())).get("cause") == b"id-reused":
                    self._run(
                        "INSERT OR IGNORE INTO reused VALUES (CAST(? AS TEXT), ? + 0, ? + 0, ?)",
                        [*map(headers.get, ("topic", "partition", "offset")), message.value()],
                    )

    def load(self, topic: Topic, decode: Callable[[list[bytes | None]], Decoded]) -> None:
        tally, identity = self.done.tallies[topic], set(self._profile.identity)
        for messages in kafka.read_topic(self._settings, topic):
            decoded = decode(list(map(Message.value, messages)))
            tally.update(read=len(messages), rejected=len(decoded.rejects))
            for id_, time, row in zip(
                decoded.rows.ids, decoded.rows.time.tolist(), decoded.kept, strict=True
            ):
                message = messages[row]
                place = message.partition(), message.offset()
                # A topic that was made again has other messages at the same offsets. A letter may be cut.
                reused = "SELECT 1 FROM reused WHERE (topic, part, at) = (?, ?, ?) AND instr(?, letter) = 1"
                if self._run(reused, (message.topic(), *place, message.value())).fetchone():
                    tally["rejected"] += 1
                    continue
                fields = self._tidier.tidy(parse(message.value()))
                if topic == "identities":
                    fields = {name: value for name, value in fields.items() if name in identity}
                if fields:
                    values = id_, time, *place, message.timestamp()[1], orjson.dumps(fields)
                    self._run(f"INSERT OR IGNORE INTO {topic} VALUES (?, ?, ?, ?, ?, ?)", values)

    def write(self, topic: Topic, lines: Iterator[bytes]) -> None:
        with (self._out / f"{topic}.jsonl").open("wb") as file:
            for line in lines:
                file.write(line + b"\n")
                self.done.tallies[topic]["written"] += 1

    def labels(self) -> Iterator[bytes]:
        tally = self.done.tallies["labels"]
        for id_, reports in standing_reports(self._database, self._settings, self._profile, tally):
            if ends_as_fraud(list(reports)):
                self._run("INSERT INTO frauds VALUES (?)", (id_,))
            # A report that gives its time outranks one that does not, and must go on doing so.
            limit = min((r.reported_at for r in reports if r.reported_at is not None), default=math.inf)
            for report in sorted(reports, key=lambda report: report.reported_at is not None):
                yield encode_label(self._profile, id_, self._timed(id_, report, reports[report], limit))

    def _timed(self, id_: str, report: Report, sent: int, limit: float) -> Report:
        """A label with no time counted from when it came. Left so, training would know it from the start."""
        if report.reported_at is not None:
            return report
        moments = self._run(
            """SELECT (SELECT time FROM transactions WHERE id = ?),
                (SELECT time FROM transactions WHERE sent <= ? ORDER BY sent DESC, time DESC LIMIT 1),
                (SELECT min(time) FROM transactions)""",
            (id_, sent),
        ).fetchone()
        moment = max((moment for moment in moments if moment is not None), default=self._profile.times[0])
        return msgspec.structs.replace(report, reported_at=min(moment, limit))

    def identities(self) -> Iterator[bytes]:
        for id_, fields in self._run("SELECT id, fields FROM identities ORDER BY id"):
            yield orjson.dumps({self._profile.id: public_id(id_)} | orjson.loads(fields))

    def transactions(self, delay: float) -> Iterator[bytes]:
        """In time order. The label is empty until it is due, or the last days would hold only frauds."""
        profile, wordy = self._profile, self._tidier.wordy()
        # A time far past those of nearly all the rest is passed over, or it would make every label fall due.
        (last,) = self._run(
            """SELECT max(time) FROM transactions WHERE time <= ? + (SELECT time FROM transactions
                ORDER BY time DESC LIMIT 1 OFFSET (SELECT count(*) / 1000 FROM transactions))""",
            (DAY,),
        ).fetchone()
        for id_, time, stored, fraud in self._run(
            "SELECT id, time, fields, id IN frauds FROM transactions ORDER BY time, part, at"
        ):
            fields = orjson.loads(stored)
            for name in wordy:
                fields.pop(name, None)
            head = {profile.id: public_id(id_), profile.time: profile.clock.write(time)}
            yield orjson.dumps(head | {profile.label: fraud if time <= last - delay else None} | fields)

    def note_losses(self) -> None:
        settings, notices, wordy = self._settings, self.done.notices, self._tidier.wordy()
        with closing(kafka.consumer(settings)) as reader:
            every = kafka.partitions(reader, map(settings.topic, INPUTS))
            starts = kafka.offsets_at(reader, every, OFFSET_BEGINNING)
        for topic in INPUTS:
            lost = {part: at for (name, part), at in starts.items() if name == settings.topic(topic) and at}
            self.done.tallies[topic]["lost"] = sum(lost.values())
            if lost:
                notices.append(
                    f"Retention has removed {sum(lost.values()):,} messages from {settings.topic(topic)}. "
                    + self._harm(topic, list(lost))
                )
        if wordy:
            advice = "To keep one, list it in a profile and give --profile."
            notices.append(f"Left out, as text that the profile does not name: {listed(wordy)}. {advice}")
        if slips := [f"{name} ({n:,})" for name, n in self._tidier.unreadable.items() if name not in wordy]:
            notices.append(f"Values that cannot be read are written as missing: {listed(slips)}.")

    def _harm(self, topic: Topic, partitions: list[int]) -> str:
        if topic != "transactions":
            return {
                "identities": "Their transactions look as if they had no identity.",
                "labels": "A fraud whose label was among them is written as legitimate.",
            }[topic]
        firsts = dict(self._run("SELECT part, min(time) FROM transactions GROUP BY part"))
        if not firsts.keys() >= set(partitions):
            return "Some partitions have lost all of theirs."
        whole = self._profile.clock.describe(max(firsts[part] for part in partitions))
        return f"The export is whole only from {whole}."
