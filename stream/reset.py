"""Clears one namespace: its Redis keys, its topics and its group's offsets."""

import time

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from features.errors import Failure
from stream.clients import kafka
from stream.clients.namespace import Namespace
from stream.positions import WITNESS
from stream.settings import TOPICS, Settings


def own_topics(settings: Settings) -> list[str]:
    """A topic that was given another name may be shared, as with a challenger, and is never deleted."""
    return [name for topic in TOPICS if (name := settings.topic(topic)) == f"{settings.namespace}.{topic}"]


def reset(namespace: Namespace) -> tuple[int, list[str]]:
    """Returns how many keys it deleted, and the topics that it kept because other namespaces read them.

    Raises Failure while a worker runs.
    """
    settings = namespace.settings
    if workers := namespace.workers():
        raise Failure(f"Stop the namespace's workers first: {', '.join(worker.name for worker in workers)}.")
    admin, cluster = kafka.reach(settings)
    existing = set(own_topics(settings)) & set(cluster.topics)
    kept = existing & _read_by_others(admin, settings)
    existing -= kept
    group = settings.group_id
    try:
        admin.delete_consumer_groups([group], request_timeout=kafka.TIMEOUT)[group].result()
    except KafkaException as error:
        if error.args[0].code() == KafkaError.NON_EMPTY_GROUP:
            raise Failure(f"Group {group} still has members. Stop them, and wait 10 s.") from None
        if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
    if existing:
        for deleted in admin.delete_topics(list(existing), request_timeout=kafka.TIMEOUT).values():
            deleted.result()
    # Brokers learn of a deletion a moment after it is confirmed.
    deadline = time.monotonic() + kafka.TIMEOUT
    while existing & set(admin.list_topics(timeout=kafka.TIMEOUT).topics) and time.monotonic() < deadline:
        time.sleep(0.05)
    count, cursor = 0, None
    while cursor != 0:
        cursor, keys = namespace.redis.scan(cursor or 0, match=namespace.key("*"), count=10_000)
        count += namespace.redis.unlink(*keys) if keys else 0
    return count, sorted(kept)


def _read_by_others(admin: AdminClient, settings: Settings) -> set[str]:
    """The topics on which the workers of another namespace have committed."""
    groups = admin.list_consumer_groups(request_timeout=kafka.TIMEOUT).result().valid
    asked = [
        admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group.group_id)])[group.group_id]
        for group in groups
        if group.group_id != settings.group_id
    ]
    commits = (commit for answer in asked for commit in answer.result().topic_partitions)
    return {commit.topic for commit in commits if WITNESS.fullmatch(commit.metadata or "")}
