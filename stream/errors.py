"""The errors after which to try again. A worker does, and any other command stops with a message.

The errors after which to stop are `Failure` and `BadInput`, in `features.errors`.
"""

from confluent_kafka import KafkaException
from redis import RedisError

from stream.clients.redis import describe_failure


class Unavailable(Exception):
    """Kafka, a topic or the state cannot be had for now. Wait, and try again."""


class RegistryUnavailable(Unavailable):
    """Schema Registry does not give a schema, and does not say that it has none."""


class StateLost(Exception):
    """Redis has lost writes that this process made or relied on. Find the offsets anew, and go on at once."""


OUTAGES = (RedisError, KafkaException, Unavailable)
"""Waiting may cure these."""


def describe_outage(error: Exception) -> tuple[str, str]:
    """The service at fault, and what happened."""
    if isinstance(error, RedisError):
        return "redis", describe_failure(error)
    if isinstance(error, KafkaException):
        return "kafka", f"Kafka failed: {error.args[0].str()}"
    return "registry" if isinstance(error, RegistryUnavailable) else "kafka", str(error)
