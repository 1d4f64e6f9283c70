"""Starts the best servers that this machine can run, or those that FRAUDLINE_SERVERS names."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from features.errors import BadInput, Failure
from stream.embedded.process import unwinding_on_signals
from stream.embedded.servers import RedisServer, embedded_servers
from tests.servers import apache_kafka, containers

REAL_KINDS = {
    "docker": (containers.can_run, "a running Docker engine"),
    "maven": (apache_kafka.can_run, "Java 17 or later with Maven"),
}
NO_REAL_KAFKA = f"Apache Kafka needs {', or '.join(need for _, need in REAL_KINDS.values())}"


@dataclass(frozen=True)
class Servers:
    kafka: str
    redis: str
    real: bool
    """False on the embedded broker, which drops old messages and cannot create or delete a topic."""
    env: dict[str, str]


def choose() -> str:
    """One of given, docker, maven and embedded. Raises Failure if the forced kind cannot run."""
    if os.environ.get("FRAUDLINE_TEST_KAFKA") or os.environ.get("FRAUDLINE_TEST_REDIS"):
        if not (os.environ.get("FRAUDLINE_TEST_KAFKA") and os.environ.get("FRAUDLINE_TEST_REDIS")):
            raise BadInput("Set both FRAUDLINE_TEST_KAFKA and FRAUDLINE_TEST_REDIS, or neither.")
        return "given"
    forced = os.environ.get("FRAUDLINE_SERVERS")
    if not forced:
        return next((kind for kind, (can_run, _) in REAL_KINDS.items() if can_run()), "embedded")
    if forced in REAL_KINDS:
        can_run, need = REAL_KINDS[forced]
        if not can_run():
            raise Failure(f"FRAUDLINE_SERVERS={forced} needs {need}.")
    elif forced != "embedded":
        raise BadInput(f'FRAUDLINE_SERVERS is "{forced}", expected docker, maven or embedded.')
    return forced


@contextmanager
def running_servers(kind: str | None = None, brief: bool = False) -> Iterator[Servers]:
    """`brief` is for `KafkaServer`."""
    kind = kind or choose()
    with unwinding_on_signals(), ExitStack() as stack:
        if kind == "embedded":
            embedded = stack.enter_context(embedded_servers())
            yield Servers(embedded.kafka, embedded.redis, False, embedded.env)
            return
        if kind == "given":
            kafka, redis = os.environ["FRAUDLINE_TEST_KAFKA"], os.environ["FRAUDLINE_TEST_REDIS"]
        elif kind == "docker":
            kafka, redis = stack.enter_context(containers.containers())
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fraudline-")))
            kafka = stack.enter_context(apache_kafka.KafkaServer(folder / "kafka", brief=brief)).address
            redis = stack.enter_context(RedisServer(folder / "redis")).url
        yield Servers(kafka, redis, True, {"FRAUDLINE_KAFKA": kafka, "FRAUDLINE_REDIS": redis})
