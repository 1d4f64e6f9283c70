"""Each topic's messages as rows of its table."""

from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from features.profile import Profile
from ingest.archive.layout import (
    DECISION,
    EVENT,
    KEY,
    LABELLED,
    REPLAYED,
    events_of,
    identities_table,
    keys_of,
    labels_table,
    transactions_table,
)
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from ingest.messages.tabulating import Tabulator
from ingest.messages.unwrapping import Registry
from scoring.outputs import Alert, Score
from stream.clients.kafka import headers_of
from stream.messages import decode_alert, decode_score, read_replay_header
from stream.settings import Topic


class MessageTables:
    def __init__(self, profile: Profile, also: Collection[str], registry: Registry | None) -> None:
        self._profile, self._decoder = profile, Decoder(profile, profile.identity_schema, registry)
        self.transactions, self.identities = (
            Tabulator(profile, has_payment, also, registry) for has_payment in (True, False)
        )

    def id_in(self, message: bytes | None) -> str | None:
        with suppress(Rejected):
            return self._decoder.id_in(message)
        return None

    def of(self, topic: Topic, messages: list[Message]) -> tuple[pa.Table, list[Message]]:
        """The rows, and the message behind each. One that cannot be read gives none."""
        profile = self._profile
        if topic in ("transactions", "identities"):
            tabulator = self.transactions if topic == "transactions" else self.identities
            decoded = tabulator.decode(list(map(Message.value, messages)))
            kept = [messages[at] for at in decoded.kept]
            if topic == "identities":
                return identities_table(profile, decoded.rows), kept
            return _with_replay_marks(transactions_table(profile, decoded.rows), kept), kept
        if topic == "labels":
            labels, kept = _each(self._decoder.label, messages)
            places = np.array([(own.timestamp()[1], own.partition(), own.offset()) for own in kept], np.int64)
            return labels_table(profile, labels, events_of(*places.reshape(-1, 3).T)), kept
        if topic == "alerts":
            alerts, kept = _each(decode_alert, messages)
            bodies = pa.array(list(map(Message.value, kept)), pa.binary()).cast(pa.string())
            return self._outputs(alerts, {"alert": bodies}), kept
        scores, kept = _each(decode_score, messages)
        columns = pa.array(list(map(_decision, scores)), pa.struct(DECISION)).flatten()
        return self._outputs(scores, dict(zip(DECISION, columns, strict=True))), kept

    def _outputs(self, outputs: list[Score] | list[Alert], columns: dict[str, pa.Array]) -> pa.Table:
        ids, revisions = (
            [str(own.id) for own in outputs],
            np.array([own.revision for own in outputs], np.int64),
        )
        first = {self._profile.id: pa.array(ids, pa.string()), "revision": revisions}
        return pa.table(first | columns | {KEY: (keys := keys_of(ids)), EVENT: events_of(keys, revisions)})


def _with_replay_marks(table: pa.Table, messages: list[Message]) -> pa.Table:
    if not any(map(Message.headers, messages)):
        return table
    places, labelled = zip(*(read_replay_header(headers_of(own)) for own in messages), strict=True)
    table = table.append_column(REPLAYED, pa.array(places, pa.int64()))
    return table.append_column(LABELLED, pa.array(labelled, pa.bool_()))


def _decision(score: Score) -> tuple[object, ...]:
    """In the order of DECISION. A score of the first release has no action, and declined nothing."""
    action, entry = (
        score.action or ("review" if score.flagged else "approve"),
        score.listed and score.listed.entry,
    )
    return score.score, score.flagged, action, score.model, score.rule_set or None, score.rules or (), entry


def _each[Read](read: Callable[[bytes], Read], messages: list[Message]) -> tuple[list[Read], list[Message]]:
    found, kept = [], []
    for message in messages:
        try:
            found.append(read(message.value() or b""))
        except Rejected, msgspec.DecodeError, UnicodeError, RecursionError:
            continue
        kept.append(message)
    return found, kept
