"""The namespace's topics: creating them, and refusing settings under which they would lose something."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing

from confluent_kafka import OFFSET_END, KafkaError, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from features.clock import DAY, GRACE
from features.errors import BadInput
from features.profile import Profile
from stream.clients.kafka import TIMEOUT, offsets_at, reach, reader
from stream.errors import Unavailable
from stream.settings import INPUTS, TOPICS, Settings, Topic

_USUAL_HORIZON = 180.0 * DAY

CHECKED: tuple[Topic, ...] = ("transactions", "labels", "control")
"""The topics whose settings can make Kafka drop what is still needed."""

Configs = dict[Topic, dict[str, str]]


def ensure_topics(
    settings: Settings,
    profile: Profile | None = None,
    only: Iterable[Topic] = TOPICS,
    patience: float = TIMEOUT,
) -> dict[Topic, int]:
    """Creates the missing topics, with the broker's replication factor. Returns their partition counts."""
    client, cluster = reach(settings, patience)
    names = {topic: settings.topic(topic) for topic in only}
    missing = [topic for topic, name in names.items() if name not in cluster.topics]
    if not missing:
        return {topic: len(cluster.topics[name].partitions) for topic, name in names.items()}
    if settings.kafka_embedded:  # It makes a topic when it is asked about it.
        return {t: len(client.list_topics(n, timeout=TIMEOUT).topics[n].partitions) for t, n in names.items()}
    horizon, refusals = profile.horizon_seconds if profile else _USUAL_HORIZON, {}
    new = [_new_topic(settings, topic, horizon) for topic in missing]
    for name, made in client.create_topics(new, request_timeout=TIMEOUT).items():
        if (fault := made.exception()) and fault.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            refusals[name] = fault.args[0].str().rstrip(".")
    counts = {topic: _await_topic(client, topic, name, refusals.get(name)) for topic, name in names.items()}
    # If a leader is not ready for a producer's first batch and takes its second, the first can be lost.
    with closing(reader(settings)) as asking:
        offsets_at(asking, [(names[own], at) for own in missing for at in range(counts[own])], OFFSET_END)
    return counts


def _new_topic(settings: Settings, topic: Topic, horizon: float) -> NewTopic:
    config = {"cleanup.policy": "compact" if topic == "control" else "delete"}
    # A retrain, a challenger and a Redis that was lost all start from these, and `model compare` from scores.
    if topic in (*INPUTS, "scores"):
        config["retention.ms"] = str(int((horizon + GRACE) * 1000))
    # A dead letter is the original plus headers, so it can pass the limit that the original met.
    if topic == "dead-letters":
        config["max.message.bytes"] = str(4 << 20)
    return NewTopic(settings.topic(topic), 1 if topic == "control" else settings.partitions, config=config)


def _await_topic(client: AdminClient, topic: Topic, name: str, refusal: str | None) -> int:
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        # Asking by name would make a real broker create the topic with its own partition count.
        if (found := client.list_topics(timeout=TIMEOUT).topics.get(name)) and found.partitions:
            return len(found.partitions)
        if refusal:
            break
        time.sleep(0.05)
    cure = "Create it, with cleanup.policy=compact" if topic == "control" else "Create it"
    raise Unavailable(
        f"Topic {name} is missing, and Kafka would not create it: {refusal or 'timed out'}. {cure}."
    )


def topic_ids(client: AdminClient, settings: Settings, topics: Iterable[Topic]) -> dict[str, str]:
    """By name. Offsets alone cannot tell a topic from one that was deleted, made again and filled as far."""
    names = [settings.topic(topic) for topic in topics]
    if settings.kafka_embedded:
        return dict.fromkeys(names, "")
    described = client.describe_topics(TopicCollection(names), request_timeout=TIMEOUT)
    return {name: str(answer.result().topic_id) for name, answer in described.items()}


def read_configs(client: AdminClient, settings: Settings, topics: Iterable[Topic]) -> Configs:
    """The settings of these topics, leaving out those that this login may not see."""
    resources = {ConfigResource("topic", settings.topic(topic)): topic for topic in topics}
    if not resources or settings.kafka_embedded:
        return {topic: {} for topic in resources.values()}
    configs = {}
    for resource, answer in client.describe_configs(list(resources), request_timeout=TIMEOUT).items():
        if not (
            (fault := answer.exception()) and fault.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
        ):
            configs[resources[resource]] = {name: entry.value for name, entry in answer.result().items()}
    return configs


def check_configs(settings: Settings, configs: Configs) -> None:
    """Raises BadInput if Kafka would drop messages that are still needed."""
    for topic, config in configs.items():
        name, policy = settings.topic(topic), config.get("cleanup.policy", "")
        if topic in ("transactions", "labels") and "compact" in policy:
            raise BadInput(
                f"Topic {name} is compacted, so Kafka drops all but the latest message of each key, read or "
                "not. Set its cleanup.policy to delete."
            )
        if topic == "control" and retention(config) < float("inf"):
            raise BadInput(
                f"Topic {name} would forget lists, rules and promotions. Set its cleanup.policy to compact."
            )


def retention(config: Mapping[str, str]) -> float:
    """How many seconds a topic keeps a message."""
    milliseconds = int(config.get("retention.ms", -1))
    deleting = "delete" in config.get("cleanup.policy", "") and milliseconds >= 0
    return milliseconds / 1000 if deleting else float("inf")
