"""Clears one namespace: its Redis keys, its topics and its group's offsets."""

import time
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from features.errors import Failure
from stream.clients import kafka
from stream.clients.groups import find_readers
from stream.settings import INPUTS, TOPICS, Settings
from stream.state.namespace import Namespace

# A broker answers so for a moment after it starts, or after it takes over a group.
_NO_COORDINATOR_YET = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)


@dataclass(frozen=True)
class Cleared:
    keys: int
    shared: dict[str, set[str]]
    """The input topics that were kept because other groups read them, with those groups."""
    doubtful: list[str]
    """The input topics that were kept because Kafka did not show who reads them."""
    doubt: str | None
    """What Kafka did not show, and how to make it."""


def own_topics(settings: Settings) -> list[str]:
    """A topic that was given another name may be shared, as with a challenger, and is never deleted."""
    return [name for topic in TOPICS if (name := settings.topic(topic)) == f"{settings.namespace}.{topic}"]


def reset(namespace: Namespace, assume_unshared: bool = False) -> Cleared:
    """Keeps each input topic that another group may read. Raises Failure while a worker runs.

    `assume_unshared` vouches for the groups that Kafka does not show, and for no others.
    """
    settings = namespace.settings
    if workers := namespace.workers():
        raise Failure(f"Stop the namespace's workers first: {', '.join(worker.name for worker in workers)}.")
    admin, cluster = kafka.reach(settings)
    existing = set(own_topics(settings)) & set(cluster.topics)
    inputs = existing & {settings.topic(topic) for topic in INPUTS}
    readers = find_readers(admin, besides=settings.group_id)
    shared = {topic: readers.groups[topic] for topic in sorted(inputs) if topic in readers.groups}
    doubtful = sorted(inputs - set(shared)) if readers.doubt and not assume_unshared else []
    existing -= {*shared, *doubtful}
    _delete_group(admin, settings.group_id)
    if existing:
        for deleted in admin.delete_topics(list(existing), request_timeout=kafka.TIMEOUT).values():
            deleted.result()
    # Brokers learn of a deletion a moment after it is confirmed.
    deadline = time.monotonic() + kafka.TIMEOUT
    while existing & set(admin.list_topics(timeout=kafka.TIMEOUT).topics) and time.monotonic() < deadline:
        time.sleep(0.05)
    return Cleared(namespace.clear(), shared, doubtful, readers.doubt)


def _delete_group(admin: AdminClient, group: str) -> None:
    deadline = time.monotonic() + kafka.TIMEOUT
    while True:
        try:
            admin.delete_consumer_groups([group], request_timeout=kafka.TIMEOUT)[group].result()
            return
        except KafkaException as error:
            code = error.args[0].code()
            if code == KafkaError.GROUP_ID_NOT_FOUND:
                return
            if code == KafkaError.NON_EMPTY_GROUP:
                raise Failure(f"Group {group} still has members. Stop them, and wait 10 s.") from None
            if code not in _NO_COORDINATOR_YET or time.monotonic() > deadline:
                raise
        time.sleep(0.1)
