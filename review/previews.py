"""What list entries would match, and which entries would overrule them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from features.clock import describe_span, duration
from features.errors import BadInput
from features.keys import Keys, key_of
from features.profile import Profile
from ingest.archive.search import Wanted
from ingest.messages.decoder import Decoder
from review import payments
from review.desk import Desk
from stream.state.lists import Entry, Lists
from stream.state.rule_check import recent_messages

MOST_ARCHIVED = 1000


@dataclass(frozen=True)
class Preview:
    matched: int
    out_of: int
    covers: str
    """How far those transactions reach."""
    archived: payments.Found


def preview(
    desk: Desk, profile: Profile, entries: Sequence[Entry], fields: Sequence[Mapping[str, str]]
) -> Preview:
    """The entries are of one key."""
    key, values = entries[0].key, [entry.value for entry in entries]
    if key in profile.keys:
        matched, out_of = Lists(desk.namespace).matches(key, values)
        covers = f"at most the last {describe_span(duration(desk.settings.late_window))}"
    else:  # The workers' window has only whole keys.
        rows = Decoder(profile, profile.schema()).transactions(recent_messages(desk.namespace)).rows
        keys = Keys(profile).of_lone_columns(rows)[:, [*profile.list_keys].index(key) - len(profile.keys)]
        matched, out_of = int(np.isin(keys, values).sum()), len(rows)
        covers = (
            f"{describe_span(float(np.ptp(rows.time)) if out_of else 0)}, without their identity messages"
        )
    return Preview(matched, out_of, covers, _archived(desk, profile, key, fields))


def _archived(desk: Desk, profile: Profile, key: str, fields: Sequence[Mapping[str, str]]) -> payments.Found:
    parts = profile.list_keys[key]
    wanted = [
        Wanted([(part, own[part]) for own in fields])
        for part in parts
        if part in profile.entity_columns and part in fields[0]
    ]
    found = (
        payments.find(desk, wanted, MOST_ARCHIVED)
        if wanted
        else payments.Found([], lack="It has no column to search by.")
    )
    named = {tuple(map(own.get, parts)) for own in fields}
    return replace(
        found, payments=[own for own in found.payments if tuple(map(own.fields.get, parts)) in named]
    )


def blocks_on(profile: Profile, entries: Sequence[Entry], fields: Mapping[str, str]) -> Iterator[Entry]:
    """Those that match every payment with these values."""
    for entry in (entry for entry in entries if entry.action == "block"):
        if set(profile.list_keys.get(entry.key, [""])) <= fields.keys():
            with suppress(BadInput):
                if key_of(profile, entry.key, fields) == entry.value:
                    yield entry
