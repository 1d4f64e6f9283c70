"""Reads the alerts topic as a consumer should: a repeat of an id and revision is dropped."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

import msgspec

from scoring.outputs import Alert
from stream.clients.kafka import read_topic
from stream.clients.topics import ensure_topics
from stream.messages import decode_alert
from stream.settings import Settings

_REMEMBERED = 200_000


def read_alerts(
    settings: Settings, from_beginning: bool, follow: bool, say: Callable[[str], None]
) -> Iterator[list[tuple[Alert, bytes]]]:
    """Batches of alerts, each with its message."""
    ensure_topics(settings, only=["alerts"])
    seen: OrderedDict[tuple[int | str, int], None] = OrderedDict()
    for messages in read_topic(settings, "alerts", from_beginning, follow):
        batch = []
        for message in messages:
            try:
                alert = decode_alert(value := message.value() or b"")
            except (msgspec.DecodeError, UnicodeError) as error:
                say(f"Partition {message.partition()} offset {message.offset()} is not an alert: {error}.")
                continue
            if (alert.id, alert.revision) not in seen:
                seen[alert.id, alert.revision] = None
                batch.append((alert, value))
        while len(seen) > _REMEMBERED:
            seen.popitem(last=False)
        yield batch
