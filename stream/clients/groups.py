"""Which consumer groups read each topic, and whether Kafka showed them all."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AclOperation, AdminClient  # type: ignore[attr-defined]

from stream.clients.kafka import TIMEOUT

_SETTLED = (ConsumerGroupState.STABLE, ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)
_GRANT = "Grant Describe on the cluster and on every group, and try again."


@dataclass
class Readers:
    groups: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By topic, the groups that have a member or a commit on it."""
    doubt: str | None = None
    """Why there may be more readers than these, and the cure."""

    def add(self, group: str, topics: Iterable[str]) -> None:
        for topic in topics:
            self.groups[topic].add(group)


def find_readers(admin: AdminClient, besides: str) -> Readers:
    """Every group but `besides`. Waits a while for those that are rebalancing."""
    readers = Readers()
    try:
        others = [group for group in _list_groups(admin, readers) if group != besides]
        # Members come first: one that leaves meanwhile has committed by the time that commits are read.
        _add_members(admin, others, readers)
        _add_commits(admin, others, readers)
        # Without this right Kafka leaves groups out of the list, and reports no error.
        cluster = admin.describe_cluster(include_authorized_operations=True, request_timeout=TIMEOUT).result()
        if AclOperation.DESCRIBE not in (cluster.authorized_operations or ()):
            readers.doubt = f"Kafka hides other groups from this user. {_GRANT}"
    except KafkaException as error:
        readers.doubt = f"Kafka did not show its groups: {error.args[0].str().rstrip('.')}. Try again."
    return readers


def _list_groups(admin: AdminClient, readers: Readers) -> list[str]:
    listing = admin.list_consumer_groups(request_timeout=TIMEOUT).result()
    if listing.errors:
        readers.doubt = f"A broker did not list its groups: {listing.errors[0].str().rstrip('.')}. Try again."
    return [group.group_id for group in listing.valid]


def _add_members(admin: AdminClient, groups: list[str], readers: Readers) -> None:
    """A reader that has only just joined has no commit yet. Its topics show once its group has settled."""
    deadline = time.monotonic() + TIMEOUT
    while groups:
        answers, groups = admin.describe_consumer_groups(groups, request_timeout=TIMEOUT), []
        for group, answer in answers.items():
            try:
                described = answer.result()
            except KafkaException as error:
                _note_failure(group, error.args[0], readers)
                continue
            for member in described.members:
                readers.add(group, (partition.topic for partition in member.assignment.topic_partitions))
            if described.state not in _SETTLED:
                groups.append(group)
        if groups:
            if time.monotonic() > deadline:
                readers.doubt = f"Group {groups[0]} is rebalancing, which hides its topics. Try again."
                return
            time.sleep(0.2)


def _add_commits(admin: AdminClient, groups: list[str], readers: Readers) -> None:
    answers: dict[str, Any] = {}
    for group in groups:  # The client takes one group a call.
        answers |= admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT
        )
    for group, answer in answers.items():
        try:
            readers.add(group, (commit.topic for commit in answer.result().topic_partitions))
        except KafkaException as error:
            _note_failure(group, error.args[0], readers)


def _note_failure(group: str, error: KafkaError, readers: Readers) -> None:
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        readers.doubt = f"Kafka does not show this user what group {group} reads. {_GRANT}"
    elif error.code() != KafkaError.GROUP_ID_NOT_FOUND:  # It was deleted after it was listed.
        readers.doubt = f"Kafka did not show what group {group} reads: {error.str().rstrip('.')}. Try again."
