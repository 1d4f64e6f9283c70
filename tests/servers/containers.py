"""Apache Kafka and Redis in Docker, through testcontainers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import docker
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from stream.embedded.process import LOOPBACK, free_ports

KAFKA_IMAGE = "apache/kafka:4.4.0"
REDIS_IMAGE = "redis:7.4"


def can_run() -> bool:
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except docker.errors.DockerException, OSError:
        return False


@contextmanager
def containers() -> Iterator[tuple[str, str]]:
    """Yields Kafka's address and Redis's URL."""
    # Kafka tells clients where to find it, so its port is chosen before it starts.
    kafka_port, redis_port = free_ports(2)
    kafka = DockerContainer(KAFKA_IMAGE).with_envs(
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_NODE_ID="1",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@localhost:9093",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_LISTENERS="HOST://:9092,CONTROLLER://:9093,INSIDE://:9094",
        KAFKA_ADVERTISED_LISTENERS=f"HOST://{LOOPBACK}:{kafka_port},INSIDE://localhost:9094",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
        KAFKA_INTER_BROKER_LISTENER_NAME="INSIDE",
        KAFKA_NUM_PARTITIONS="4",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
    )
    kafka.waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    redis = DockerContainer(REDIS_IMAGE)
    redis.waiting_for(LogMessageWaitStrategy("Ready to accept connections"))
    # `with_bind_ports` takes no address, and would open the servers to the network.
    kafka.ports["9092"], redis.ports["6379"] = (LOOPBACK, kafka_port), (LOOPBACK, redis_port)
    with kafka, redis:
        yield f"{LOOPBACK}:{kafka_port}", f"redis://{LOOPBACK}:{redis_port}"
