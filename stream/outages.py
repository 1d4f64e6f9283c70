"""The errors that waiting may cure. A worker retries them, and any other command stops."""

from confluent_kafka import KafkaException
from redis import RedisError

from features.errors import Failure


class Unreachable(Failure):
    """Kafka could not be reached, or lacks a topic."""


OUTAGES = (RedisError, KafkaException, Unreachable)


def outage_words(error: Exception) -> tuple[str, str]:
    """The service at fault, and what happened."""
    if isinstance(error, RedisError):
        # A pipeline's error quotes the command, with transaction ids in it.
        return "redis", f"Redis failed: {str(error).rpartition('caused error: ')[2]}"
    return "kafka", f"Kafka failed: {error.args[0].str()}" if isinstance(error, KafkaException) else str(
        error
    )
