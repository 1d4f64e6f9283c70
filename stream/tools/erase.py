"""Finds the transactions in which a column has a value, and erases them from the archive and from Redis."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from features.errors import BadInput
from features.expressions.checker import nearest
from features.profile import Profile
from features.rows import Integers, Rows
from features.values import conceal, text_of
from ingest.archive.archive import Archive, persistently
from ingest.archive.index import hashes_of_value
from ingest.archive.layout import (
    AS_TEXT,
    CLIENT,
    DAY_OF,
    KEY,
    SENT,
    TABLES,
    TIME,
    Name,
    as_text,
    is_users,
    keys_of,
    whole_column,
)
from ingest.archive.table import among, numbers_of
from ingest.messages.decoder import Decoder
from ingest.spellings import fold
from stream.archive.opening import archive_of, served_profile
from stream.archive.scratch import scratch_archive
from stream.archive.service import Archiver
from stream.clients import kafka
from stream.clients.topics import read_configs, retention
from stream.settings import INPUTS, TOPICS, Topic
from stream.state.erasing import Person, erase_from_redis, ids_in_redis, with_no_other_past
from stream.state.erasures import MOST_ERASED, record_erasure
from stream.state.namespace import Namespace


@dataclass(frozen=True)
class Found:
    person: Person
    hashes: Integers
    """Of the ids, with those of identities whose transaction has not come."""
    ids: list[str]
    rows: dict[Name, int]
    """How many each table of the archive has."""
    last_sent: float
    """The epoch second of the latest of their messages."""


def kept_archive(namespace: Namespace) -> Archive | None:
    """Raises BadInput if one is named and is not there, since the real one would then keep the person."""
    noted = namespace.archive()
    archive = archive_of(
        namespace.settings.model_copy(update={"archive": namespace.settings.archive or noted})
    )
    if archive and not archive.owner():
        where = archive.address.absolute
        cure = (
            f"It was last written at {noted}."
            if noted not in (None, where)
            else "`fraudline archive --once` makes one."
        )
        raise BadInput(f"There is no archive at {where}. Check FRAUDLINE_ARCHIVE. {cure}")
    return archive


@contextmanager
def searchable(namespace: Namespace, archive: Archive | None) -> Iterator[Archive]:
    """The archive, once it has all that the topics hold. If none is kept, one of the topics alone."""
    if archive:
        Archiver(namespace, archive).run(once=True)
        yield archive.refreshed()
    elif profile := served_profile(namespace):
        with scratch_archive(namespace, profile, INPUTS) as (scratch, _):
            yield scratch
    else:
        raise BadInput(
            f"Namespace {namespace.settings.namespace} has never been served, and no archive is set."
        )


def find(archive: Archive, typed_column: str, typed_value: str) -> Found:
    """Raises BadInput for an unknown column, and for a value that cannot be one person's."""
    profile = archive.profile
    column, value = _column(archive, typed_column), _value(typed_column, typed_value)
    value = conceal(value) if column in profile.secret else value
    ids: dict[int, str] = {}
    for table in (archive["transactions"], archive["identities"]):
        for part in (
            table.scan([KEY, profile.id, column, column + AS_TEXT]) if column in table.schema.names else ()
        ):
            values = whole_column(part, column)
            own = part.filter(pc.equal(as_text(values) if values.type == pa.float64() else values, value))
            ids.update(zip(own[KEY].to_pylist(), own[profile.id].to_pylist(), strict=True))
            if len(ids) > MOST_ERASED:
                raise _too_many(column)
    hashes, theirs = np.array(list(ids), np.int64), among(KEY, ids)
    sent = {name: archive[name].read([SENT], theirs) for name in TABLES}
    paid = archive.rows_with(KEY, list(ids))
    rows = _as_rows(profile, paid, archive["identities"].read(None, theirs))
    clients = set(paid[CLIENT].to_pylist()) if len(paid) else set()
    others = archive.rows_with(CLIENT, clients, [KEY, CLIENT]).to_pylist()
    gone = clients - {row[CLIENT] for row in others if row[KEY] not in ids}
    last_sent = max((pc.max(own[SENT]).as_py() for own in sent.values() if len(own)), default=0) / 1000
    person = Person(column, value, rows, np.array(list(gone), np.int64))
    return Found(
        person, hashes, list(ids.values()), {name: len(own) for name, own in sent.items()}, last_sent
    )


def with_more(namespace: Namespace, archive: Archive, found: Found, ids: list[str]) -> Found:
    """Adds these ids, and those that only Redis knows, as from a backfill before there was an archive."""
    person, archived = found.person, sum(archive["transactions"].rows_by_day().values())
    if archived < namespace.checkpoint().count("scored"):
        ids = [*ids, *ids_in_redis(namespace, archive.profile, person.column, person.value)]
    every = list(dict.fromkeys([*found.ids, *ids]))
    if len(every) > MOST_ERASED:
        raise _too_many(person.column)
    person = replace(person, gone=with_no_other_past(namespace, archive.profile, person))
    return replace(found, person=person, ids=every, hashes=keys_of(every))


def _too_many(column: str) -> BadInput:
    return BadInput(f"Over {MOST_ERASED:,} transactions have that {column}, so it is not one person's.")


def _column(archive: Archive, typed: str) -> str:
    profile = archive.profile
    stored = [*archive["transactions"].schema.names, *archive["identities"].schema.names]
    known = {fold(name): name for name in (*profile.named, *stored) if is_users(name)}
    if not (column := known.get(fold(typed))):
        raise BadInput(f"There is no column `{typed}`{nearest(typed, known.values())}.")
    if column in (profile.time, profile.amount, profile.label):
        raise BadInput(f"{column} tells no person. Name a column such as {profile.partition_key}.")
    if column in profile.ignored and column not in stored:
        raise BadInput(f"{column} is ignored, so it is not archived. Find the person by another column.")
    return column


def _value(column: str, typed: str) -> str:
    try:
        if not (text := text_of(typed)):
            raise ValueError("expected a value")
    except ValueError as error:
        raise BadInput(f"The value of {column} cannot be right: {error}.") from None
    return text


def _as_rows(profile: Profile, transactions: pa.Table, identities: pa.Table) -> Rows:
    """As a worker had them, from which their keys follow."""

    def documents(table: pa.Table) -> list[dict[str, object]]:
        names = [name for name in table.column_names if is_users(name) and name != profile.time]
        return pa.table({name: whole_column(table, name) for name in names}).to_pylist() if len(table) else []

    late = {
        own[profile.id]: {name: value for name, value in own.items() if value is not None}
        for own in documents(identities)
    }
    times = transactions[TIME].to_pylist() if len(transactions) else []
    whole = (
        own | late.get(own[profile.id], {}) | {profile.time: profile.clock.write(time)}
        for own, time in zip(documents(transactions), times, strict=True)
    )
    schema = profile.schema()
    lenient = replace(schema, optional=frozenset(schema.position))
    converted = msgspec.structs.replace(profile, currency=None, rates={})
    return Decoder(converted, lenient).transactions(list(map(orjson.dumps, whole))).rows


def erase_from_stream(namespace: Namespace, profile: Profile, found: Found, author: str) -> None:
    """Do this first. From then on, no worker, archive or desk takes these transactions in."""
    if found.ids:
        record_erasure(namespace, author, found.person.column, found.hashes)
    erase_from_redis(namespace, profile, found.person, found.ids)


def erase_from_archive(archive: Archive, found: Found, author: str) -> None:
    """Do this last, since `find` needs the rows to finish an erasure that was cut short."""
    index, person = archive.index, found.person
    theirs = index.condition([*hashes_of_value(person.column, person.value), *person.gone.tolist()])
    persistently(partial(index.table.delete, theirs))
    persistently(index.table.purge)
    for name in reversed(TABLES):
        table = archive[name]
        persistently(table.purge)  # Another writer may hold the rows, and must now read the erasure first.
        persistently(partial(_delete, archive, name, found.hashes))
        persistently(table.purge)
    if len(found.hashes):
        note = {"by": author, "column": found.person.column, "rows": found.rows}
        archive.add_note("erasure", note)


def _delete(archive: Archive, name: Name, hashes: Integers) -> None:
    if len(held := archive[name].read([DAY_OF], among(KEY, hashes))):
        archive[name].delete(f"{among(DAY_OF, np.unique(numbers_of(held[DAY_OF])))} AND {among(KEY, hashes)}")


def kept_by_kafka(namespace: Namespace, found: Found) -> dict[str, float | None]:
    """For each topic that may hold them, the epoch second from which it may drop the last, if known."""
    settings = namespace.settings
    admin, cluster = kafka.reach(settings)
    topics: list[Topic] = [
        own for own in TOPICS if own != "control" and settings.topic(own) in cluster.topics
    ]
    configs = read_configs(admin, settings, topics)

    def until(topic: Topic) -> float | None:
        if not (config := configs.get(topic)):
            return None
        # Kafka drops whole segments, and closes one only after segment.ms.
        sent = time.time() if topic == "dead-letters" else found.last_sent
        return sent + retention(config) + int(config.get("segment.ms", 0)) / 1000

    return {
        settings.topic(topic): until(topic) for topic in topics if found.last_sent or topic == "dead-letters"
    }
