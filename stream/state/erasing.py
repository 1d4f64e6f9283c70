"""Takes erased transactions out of Redis. What other clients share with them stays, and holds only hashes."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from more_itertools import chunked

from features.families.expressions import Expressions
from features.families.frauds import LINK_BYTES
from features.families.history import History
from features.families.signal_counting import GroupCounter
from features.families.signals import Signals
from features.keys import Keys, key_of, names_value
from features.observed import Observed
from features.profile import Profile, column_of
from features.rows import Integers, Rows
from features.values import token_of
from scoring import recent
from scoring.records import Record, decode_record
from stream.messages import decode_alert
from stream.state.lists import Lists
from stream.state.namespace import Namespace

ERASED_TEXT = "(erased)"


@dataclass(frozen=True)
class Person:
    """The transactions in which a column has a value."""

    column: str
    value: str
    """As Redis would hold it, so hashed if it is secret."""
    rows: Rows
    gone: Integers
    """The keys of the clients that have no other transaction."""


def with_no_other_past(namespace: Namespace, profile: Profile, person: Person) -> Integers:
    """Those of `person.gone` whose history, which may be older than the archive, has only these rows."""
    if not len(person.gone):
        return person.gone
    stored = [
        state or b"" for state in namespace.redis.mget(namespace.keys.states(History.name, person.gone))
    ]
    erased = Counter(Keys(profile).of(person.rows)[:, 0].tolist())
    counts = History(profile, profile.schema()).counts_in(stored)
    return person.gone[counts <= [erased[client] for client in person.gone.tolist()]]


def state_keys(namespace: Namespace, profile: Profile, person: Person) -> list[bytes]:
    """Those of the states that count nobody else: keyed by the column, or by a client that goes."""
    rows, keys = person.rows, Keys(profile).of(person.rows)
    of_gone = np.isin(keys[:, 0], person.gone)

    def owned(parts: Collection[str], own: Integers) -> Integers:
        alone = person.column in map(column_of, parts) or (set(profile.client) <= set(parts) and of_gone)
        return np.unique(own[alone & (own != 0)])

    names = []
    for at, name in enumerate(profile.history_keys):
        if profile.keys[name] == (person.column,):  # Its transactions may be older than the archive.
            own = key_of(profile, name, {person.column: person.value})
            names += namespace.keys.states(History.name, np.array([own]))
        names += namespace.keys.states(History.name, owned(profile.keys[name], keys[:, at]))
    evaluator = Expressions(profile).on(Observed(rows, keys))
    for group in namespace.checkpoint().tracking.groups:
        if (counter := GroupCounter(group, profile.definitions)).names:
            parts = profile.signals[counter.names[0]].by
            names += namespace.keys.states(Signals.name, owned(parts, counter.keys(evaluator)))
    return list(dict.fromkeys(names))


def ids_in_redis(namespace: Namespace, profile: Profile, column: str, value: str) -> Iterator[str]:
    """Those whose record shows the value in its alert, or has it as a key. This reads every record."""
    link = None
    if (column,) in profile.keys.values():
        name = next(name for name, parts in profile.keys.items() if parts == (column,))
        at = list(profile.keys).index(name) * LINK_BYTES
        link = (
            slice(at, at + LINK_BYTES),
            key_of(profile, name, {column: value}).to_bytes(8, "little")[:LINK_BYTES],
        )
    prefix, shown = namespace.keys.named("t:"), msgspec.json.encode(value)
    for keys in chunked(namespace.redis.scan_iter(f"{prefix}*", count=10_000), 10_000):
        for key, stored in zip(keys, namespace.redis.mget(keys), strict=True):
            record = decode_record(stored) if stored else Record()
            alert = record.alert_message() if record.alert else b""
            is_linked = link and record.links[link[0]].ljust(LINK_BYTES, b"\0") == link[1]
            if is_linked or (shown in alert and decode_alert(alert).fields.get(column) == value):
                yield key.decode().removeprefix(prefix)


def count_keys(namespace: Namespace, profile: Profile, person: Person, ids: list[str]) -> int:
    names = namespace.keys.records(ids) + state_keys(namespace, profile, person)
    return sum(namespace.redis.exists(*some) for some in chunked(names, 1000))


def erase_from_redis(namespace: Namespace, profile: Profile, person: Person, ids: list[str]) -> None:
    """The erasure must have been recorded, so that no worker writes these transactions again."""
    redis, keys = namespace.redis, namespace.keys
    redis.hset(keys.checkpoint, "stamp", secrets.token_hex(8))  # A batch under way is then done again.
    _erase_recent_inputs(namespace, profile, person, ids)
    for some in chunked(keys.records(ids) + state_keys(namespace, profile, person), 1000):
        with redis.pipeline() as pipe:
            pipe.unlink(*some).zrem(keys.waiting, *some).hset(
                keys.checkpoint, "stamp", secrets.token_hex(8)
            ).execute()
    _erase_list_texts(namespace, person)


def _erase_recent_inputs(namespace: Namespace, profile: Profile, person: Person, ids: list[str]) -> None:
    places = [record.place for record in (namespace.records(ids) if ids else ()) if record]
    own_tokens = {token_of(person.value), *person.rows.used_vocabulary()}
    for number, key in _recent_batches(namespace):
        pages = {name.decode(): page for name, page in namespace.redis.hgetall(key).items()}
        rows = [
            row for batch, row in (divmod(place, 1 << recent.ROW_BITS) for place in places) if batch == number
        ]
        if pages and (
            changed := recent.without(
                pages, len(profile.keys), rows, person.gone, token_of(person.value), own_tokens
            )
        ):

            def replace(pipe: Any, key: bytes = key, changed: dict[str, bytes] = changed) -> None:
                if pipe.exists(key):  # Else it has left the window meanwhile.
                    pipe.multi()
                    pipe.hset(key, mapping=changed)

            namespace.redis.transaction(replace, key)


def _recent_batches(namespace: Namespace) -> Iterator[tuple[int, bytes]]:
    for entry in namespace.redis.lrange(namespace.keys.recent, 0, -1):
        key = entry.split()[0]
        yield int(key.rpartition(b":")[2], 16), key


def _erase_list_texts(namespace: Namespace, person: Person) -> None:
    """An entry matches by a hash, so a block stays in force."""
    lists = Lists(namespace)
    for entry in lists.stored():
        if names_value(entry.text, person.column, person.value):
            lists.put(msgspec.structs.replace(entry, text=ERASED_TEXT, reason=ERASED_TEXT))
