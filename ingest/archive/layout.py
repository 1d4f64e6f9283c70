"""The archive's tables and columns, and how rows become them. See docs/archive.md."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.clock import DAY
from features.keys import Keys, mix
from features.labels import Report
from features.profile import Profile
from features.rows import Doubles, Integers, Rows
from features.values import LARGEST, token_of
from ingest.spellings import fold

FORMAT = 1
Name = Literal["transactions", "identities", "labels", "decisions", "alerts"]
TABLES: tuple[Name, ...] = get_args(Name)

DAY_OF = "archive_day"
"""The partition: whole days on the transactions' clock."""
KEY = "archive_key"
"""A hash of the transaction's id. Queries name this, so that no id reaches Delta's log."""
EVENT = "archive_event"
"""A hash that is equal for an event and its repeats."""
SENT, PARTITION, OFFSET = ORIGIN = "archive_sent", "archive_partition", "archive_offset"
"""Kafka's. A backfilled row was sent at 0, to partition -1, and its offset is its place in the file."""
BATCH = "archive_batch"
"""The table's version that added the row."""
TIME, CLIENT = "archive_time", "archive_client"
"""Of a transaction: its time in seconds, and its client's key."""
REPLAYED, LABELLED = "archive_replayed", "archive_labelled"
"""Of one that `replay` sent: its place in the file, and whether its labels were sent with it."""
OWN = (DAY_OF, KEY, EVENT, *ORIGIN, BATCH, TIME, CLIENT, REPLAYED, LABELLED)
BACKFILLED = -1

DECISION = {
    "score": pa.float64(),
    "flagged": pa.bool_(),
    "action": pa.string(),
    "model": pa.string(),
    "rule_set": pa.string(),
    "rules": pa.list_(pa.string()),
    "list_entry": pa.string(),
}

AS_TEXT = "__text"
"""A column of numbers has a twin with this ending for those of its values that are none."""
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]\d\d?)?$"


def is_users(column: str) -> bool:
    return column.lower() not in OWN and not column.endswith(AS_TEXT)


def keys_of(ids: Iterable[str]) -> Integers:
    return np.fromiter(map(token_of, ids), np.int64)


def events_of(*parts: Integers | Doubles) -> Integers:
    codes = np.stack([np.ascontiguousarray(part).view(np.int64) for part in parts], axis=1)
    every = np.ones((1, len(parts)), np.bool_)
    return mix(codes, every, ~every, np.zeros(1, np.int64))[:, 0]


def days_of(times: Doubles) -> Integers:
    return (times // DAY).astype(np.int64)


def transactions_table(profile: Profile, rows: Rows) -> pa.Table:
    keys, clients = keys_of(rows.ids), Keys(profile).of(rows)[:, 0].copy()
    if profile.time_format == "datetime":
        written = pa.array((rows.time * 1e6).round().astype(np.int64), pa.timestamp("us", "UTC"))
    else:
        written = pa.array(list(map(profile.clock.write, rows.time.tolist())), pa.float64())
    own = {DAY_OF: days_of(rows.time), KEY: keys, EVENT: events_of(keys, rows.time, rows.amount, clients)}
    first = {profile.id: pa.array(rows.ids, pa.string()), profile.time: written}
    return pa.table(first | _columns(profile, rows) | own | {TIME: rows.time, CLIENT: clients})


def identities_table(profile: Profile, rows: Rows) -> pa.Table:
    """It lacks the day, as do those of the other tables."""
    keys, whole = keys_of(rows.ids), np.nan_to_num(rows.numbers, nan=np.inf)
    own = {KEY: keys, EVENT: events_of(keys, *whole.T, *rows.tokens.T)}
    return pa.table({profile.id: pa.array(rows.ids, pa.string())} | _columns(profile, rows) | own)


def labels_table(profile: Profile, labels: Sequence[tuple[str, Report]], places: Integers) -> pa.Table:
    """A label with no time means something new each time that it comes, so its place tells it apart."""
    ids, reports = [id_ for id_, _ in labels], [report for _, report in labels]
    keys, said = keys_of(ids), keys_of(repr((r.fraud, r.source, r.retracted)) for r in reports)
    times = np.array([np.nan if r.reported_at is None else r.reported_at for r in reports], np.float64)
    return pa.table(
        {
            profile.id: pa.array(ids, pa.string()),
            "is_fraud": pa.array([report.fraud for report in reports], pa.bool_()),
            "reported_at": pa.array(times, mask=np.isnan(times)),
            "source": pa.array([report.source for report in reports], pa.string()),
            "retracted": pa.array([report.retracted for report in reports], pa.bool_()),
            KEY: keys,
            EVENT: events_of(keys, said, np.where(np.isnan(times), places, times.view(np.int64))),
        }
    )


def reports_of(labels: pa.Table) -> list[Report]:
    columns = (labels[name].to_pylist() for name in ("is_fraud", "reported_at", "source", "retracted"))
    return list(map(Report, *columns, strict=False))


def with_columns(table: pa.Table, **columns: object) -> pa.Table:
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values))
    return table


def _columns(profile: Profile, rows: Rows) -> dict[str, pa.Array]:
    """Those that have any value. Of what is made from other columns, only the parts of secrets are kept."""
    schema, columns = rows.schema, {}
    tokens = np.array(sorted(rows.vocabulary), np.int64)
    texts = pa.array([rows.vocabulary[token] for token in tokens.tolist()], pa.string())

    def spelled(own: Integers) -> pa.Array:
        return texts.take(pa.array(tokens.searchsorted(own), mask=own == 0))

    numbers = np.ascontiguousarray(rows.numbers.T)
    for name, own, missing in zip(schema.numbers, numbers, np.isnan(numbers), strict=True):
        if not missing.all():
            columns[name] = pa.array(own, mask=missing)
            if name in rows.long_codes and np.nanmax(np.abs(own)) >= LARGEST:
                columns[name] = pc.coalesce(spelled(rows.long_codes[name]), as_text(columns[name]))
    for name, own in zip(schema.texts, rows.tokens.T, strict=True):
        if own.any() and (name not in schema.readings or schema.field(name) in profile.secret):
            columns[name] = spelled(np.ascontiguousarray(own))
    return {name: own for name, own in columns.items() if is_users(name)}


def as_text(numbers: pa.Array) -> pa.Array:
    """Arrow would give a long whole number an exponent."""
    whole = pc.if_else(pc.equal(numbers, pc.trunc(numbers)), numbers, None).cast(pa.int64(), safe=False)
    return pc.coalesce(whole.cast(pa.string()), numbers.cast(pa.string()))


def conformed(new: pa.Table, stored: pa.Schema) -> pa.Table:
    """In the spelling and the type that each column already has in a table."""
    spellings = {fold(name): name for name in stored.names if is_users(name)}
    columns = {}
    for given, column in zip(new.column_names, new.columns, strict=True):
        name = spellings.get(fold(given), given) if is_users(given) and given not in stored.names else given
        kind = stored.field(name).type if name in stored.names else column.type
        if (kind, column.type) == (pa.string(), pa.float64()):
            column = as_text(column)
        elif (kind, column.type) == (pa.float64(), pa.string()):
            plain = pc.match_substring_regex(column, _PLAIN_NUMBER)
            columns[name + AS_TEXT] = pc.if_else(plain, None, column)
            column = pc.if_else(plain, column, None).cast(kind)
        columns[name] = column
    return pa.table(columns)


def whole_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """With the values of its twin, if it has one."""
    if name + AS_TEXT not in table.column_names or table[name + AS_TEXT].null_count == len(table):
        return table[name]
    return pc.coalesce(table[name + AS_TEXT], as_text(table[name]))
