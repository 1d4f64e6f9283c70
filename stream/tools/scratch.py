"""A scratch database for joining whole topics, which may not fit in memory, and the labels read into it."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from features.errors import BadInput, Failure
from features.labels import Report, add_report, in_force
from features.profile import Profile
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from stream.clients.kafka import reach, read_topic
from stream.settings import Settings


@contextmanager
def scratch_database(folder: Path | None = None) -> Iterator[sqlite3.Connection]:
    with (
        tempfile.TemporaryDirectory(prefix="fraudline-", dir=folder) as scratch,
        closing(sqlite3.connect(Path(scratch) / "ledger")) as database,
    ):
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        try:
            yield database
        except sqlite3.OperationalError as error:
            raise Failure(f"Cannot keep the topics' messages in {Path(scratch).parent}: {error}.") from None


def require_topics(settings: Settings, names: Iterable[str]) -> set[str]:
    """Returns the names of all topics. Reading a missing one could make the broker create it."""
    topics = set(reach(settings)[1].topics)
    for name in sorted(set(names) - topics):
        raise BadInput(f"There is no topic {name}. Check the namespace's name, and that it has been served.")
    return topics


def standing_reports(
    database: sqlite3.Connection, settings: Settings, profile: Profile, tally: Counter[str]
) -> Iterator[tuple[str, dict[Report, int]]]:
    """Each labelled id with the reports that a worker keeps, and the epoch millisecond each was sent at.

    `tally` gets the counts of messages "read" and "rejected".
    """
    decode, latest = Decoder(profile, profile.identity_schema).label, Counter[int | None]()
    database.execute("CREATE TABLE labels (id TEXT, sent, fraud, reported_at, source TEXT, retracted)")
    for messages in read_topic(settings, "labels"):
        tally["read"] += len(messages)
        for message in messages:
            try:
                id_, report = decode(message.value())
            except Rejected:
                tally["rejected"] += 1
                continue
            # Workers go by a partition's order, whatever its producers' clocks say.
            sent = latest[message.partition()] = max(latest[message.partition()], message.timestamp()[1])
            row = id_, sent, report.fraud, report.reported_at, report.source, report.retracted
            database.execute("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?)", row)
    for id_, rows in groupby(
        database.execute("SELECT * FROM labels ORDER BY id, sent, rowid"), lambda r: r[0]
    ):
        reports, first_sent = list[Report](), dict[Report, int]()
        for _, sent, fraud, reported_at, source, retracted in rows:
            report = Report(bool(fraud), reported_at, source, bool(retracted))
            if report not in in_force(reports):
                first_sent[report] = sent
            reports = add_report(reports, report)
        if standing := in_force(reports):
            yield id_, {report: first_sent[report] for report in standing}
