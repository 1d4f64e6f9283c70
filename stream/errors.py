"""The errors that waiting may cure. A worker retries them, and any other command stops."""

from confluent_kafka import KafkaException
from redis import RedisError

from features.errors import Failure
from stream.clients.redis import failure_words


class Unreachable(Failure):
    """Kafka could not be reached, or lacks a topic."""


OUTAGES = (RedisError, KafkaException, Unreachable)


def outage_words(error: Exception) -> tuple[str, str]:
    """The service at fault, and what happened."""
    if isinstance(error, RedisError):
        return "redis", failure_words(error)
    return "kafka", f"Kafka failed: {error.args[0].str()}" if isinstance(error, KafkaException) else str(
        error
    )
