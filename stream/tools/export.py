"""The input topics as the files that `train` reads, by way of a scratch archive."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import OFFSET_BEGINNING

from features.errors import Failure
from features.profile import Profile
from features.progress import Progress
from features.values import LONG, exact_code, public_id
from ingest.archive.layout import AS_TEXT, PARTITION, TIME, is_users, whole_column
from ingest.archive.past import Past, numbers_only
from ingest.files.table import listed
from stream.archive.scratch import scratch_archive
from stream.clients import kafka
from stream.messages import encode_label
from stream.settings import INPUTS, Settings, Topic
from stream.state.namespace import Namespace

_SLIPS = 0.1
"""A column that the profile does not name is taken for text if more than this share of it is not numbers."""


@dataclass(frozen=True)
class Exported:
    tallies: dict[Topic, Counter[str]]
    """Each topic's messages that were "read", "written", "rejected", or "lost" to retention."""
    notices: list[str]


def export(namespace: Namespace, profile: Profile, delay: float, out: Path, progress: Progress) -> Exported:
    """Makes the folder `out`. Messages that the workers have rejected are left out."""
    out.mkdir(mode=0o700)
    progress("Reading the topics", 0)
    with scratch_archive(namespace, profile, INPUTS, out) as (archive, follower):
        if not follower.tallies["transactions"]["written"]:
            name = namespace.settings.topic("transactions")
            raise Failure(f"{name} holds no valid transaction. Nothing was written.")
        progress("Writing", 0)
        past = Past(archive.address)
        past.delay = delay
        wordy, slips = _text_among_numbers(past)
        tables = {"transactions": archive["transactions"], "identities": archive["identities"]}
        columns = {
            name: [own for own in table.schema.names if is_users(own) and own not in wordy]
            for name, table in tables.items()
        }
        identities = past.first_identities(_with_twins(columns["identities"]), every=True)
        transactions = past.as_paid([*_with_twins(columns["transactions"]), profile.label])
        lines: dict[Topic, Iterable[bytes]] = {
            "transactions": _lines(profile, transactions, columns["transactions"]),
            "identities": _lines(profile, identities, columns["identities"]),
            "labels": (
                encode_label(profile, id_, report) for id_, own in past.reports.items() for report in own
            ),
        }
        for topic in INPUTS:
            follower.tallies[topic]["written"] = _write(out / f"{topic}.jsonl", lines[topic])
        notices = list(_losses(namespace.settings, past))
    if wordy:
        advice = "To keep one, list it in a profile and give --profile."
        notices.append(f"Left out, as text that the profile does not name: {listed(wordy)}. {advice}")
    slips += follower.tables.transactions.unreadable + follower.tables.identities.unreadable
    if named := [f"{name} ({count:,})" for name, count in slips.items() if name not in wordy]:
        notices.append(f"Values that cannot be read are written as missing: {listed(named)}.")
    return Exported(follower.tallies, notices)


def _with_twins(columns: list[str]) -> list[str]:
    return [*columns, *(name + AS_TEXT for name in columns)]


def _text_among_numbers(past: Past) -> tuple[list[str], Counter[str]]:
    """The columns that proved to be text, and by column how many values are no numbers."""
    table, named = past.archive["transactions"], {*past.profile.named, *past.profile.definitions.readings}
    names = {field.name.removesuffix(AS_TEXT) for field in table.schema if field.type == pa.string()} - named
    slips, values = Counter[str](), Counter[str]()
    for found in table.scan(_with_twins(sorted(names))) if names else ():
        for name in names:
            column = whole_column(found, name)
            values[name] += len(column) - column.null_count
            slips[name] += numbers_only(column).null_count - column.null_count
    return sorted(name for name in names if slips[name] > _SLIPS * values[name]), +slips


def _lines(profile: Profile, tables: Iterable[pa.Table], columns: list[str]) -> Iterator[bytes]:
    for whole in tables:
        for table in (whole.slice(start, 4096) for start in range(0, len(whole), 4096)):
            written = {profile.id: list(map(public_id, table[profile.id].to_pylist()))}
            if profile.time in columns:
                written[profile.time] = list(map(profile.clock.write, table[TIME].to_pylist()))  # type: ignore[arg-type]
                written[profile.label] = table[profile.label].cast(pa.int8()).to_pylist()
            written |= {name: _values(profile, table, name) for name in columns if name not in written}
            for row in zip(*written.values(), strict=True):
                fields = zip(written, row, strict=True)
                yield orjson.dumps(
                    {name: value for name, value in fields if value is not None or name == profile.label}
                )


def _values(profile: Profile, table: pa.Table, name: str) -> list[int | str]:
    column = whole_column(table, name)
    is_text = (
        profile.is_text(name)
        or profile.is_date(name)
        or name in (*profile.ignored, *profile.definitions.readings)
    )
    if column.type == pa.string() and not is_text:
        return [_number(text) for text in numbers_only(column).to_pylist()]  # type: ignore[misc]
    if column.type == pa.float64() and pc.all(pc.equal(column, pc.trunc(column))).as_py():
        column = column.cast(pa.int64())
    values: list[int | str] = column.to_pylist()
    return values


def _number(text: str | None) -> float | str | None:
    """A long code stays text, so that it keeps its digits."""
    try:
        number, digits = exact_code(text)
    except ValueError:
        return None
    return None if text is None else digits if abs(number) >= LONG else number


def _write(path: Path, lines: Iterable[bytes]) -> int:
    count = 0
    with path.open("wb") as file:
        for line in lines:
            file.write(line + b"\n")
            count += 1
    return count


def _losses(settings: Settings, past: Past) -> Iterator[str]:
    with closing(kafka.consumer(settings)) as reader:
        starts = kafka.offsets_at(
            reader, kafka.partitions(reader, map(settings.topic, INPUTS)), OFFSET_BEGINNING
        )
    harms = {
        "identities": "Their transactions look as if they had no identity.",
        "labels": "A fraud whose label was among them is written as legitimate.",
    }
    for topic in INPUTS:
        if lost := {part: at for (name, part), at in starts.items() if name == settings.topic(topic) and at}:
            harm = harms.get(topic) or _whole_from(past, list(lost))
            count = sum(lost.values())
            yield f"Retention has removed {count:,} messages from {settings.topic(topic)}. {harm}"


def _whole_from(past: Past, partitions: list[int]) -> str:
    found = (
        past.archive["transactions"].read([PARTITION, TIME]).group_by(PARTITION).aggregate([(TIME, "min")])
    )
    firsts = dict(zip(found[PARTITION].to_pylist(), found[f"{TIME}_min"].to_pylist(), strict=True))
    if not firsts.keys() >= set(partitions):
        return "Some partitions have lost all of theirs."
    latest = max(firsts[part] for part in partitions)
    return f"The export is whole only from {past.profile.clock.describe(latest)}."
