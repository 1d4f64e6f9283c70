"""Apache Kafka with no Docker: its own jars, fetched by Maven, as one KRaft node."""

import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

from features.errors import Failure
from ingest.writing.staging import staged
from stream.embedded.process import LOOPBACK, ServerProcess, free_ports

POM = Path(__file__).with_name("pom.xml")
JARS = Path(__file__).parents[2] / ".cache" / f"kafka-{zlib.crc32(POM.read_bytes()):08x}"

_BRIEF = ("-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")
"""For a JVM that ends before its optimising compiler would have paid for itself."""


def can_run() -> bool:
    """Whether Java 17 or later is here, with the jars or Maven to fetch them."""
    if not shutil.which("java") or not (JARS.exists() or shutil.which("mvn")):
        return False
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return bool(version) and int(version[1]) >= 17


def java(*arguments: str) -> list[str]:
    """The command that runs one of Kafka's classes."""
    if not JARS.exists():
        print("Fetching Apache Kafka with Maven…", file=sys.stderr)
        with staged(JARS) as new:
            _run(
                [
                    "mvn",
                    "-B",
                    "-q",
                    "-f",
                    str(POM),
                    "dependency:copy-dependencies",
                    f"-DoutputDirectory={new}",
                ]
            )
    return ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{JARS}/*", *arguments]


class KafkaServer(ServerProcess):
    """`properties` go over the defaults, and may hold {port} and {controller_port}.

    `format_arguments` go to Kafka's storage tool, as --add-scram does. A `brief` broker starts sooner
    and never reaches its full speed, so it suits tests and not benchmarks.
    """

    def __init__(self, folder: Path, properties=None, format_arguments=(), brief=False):
        port, controller_port = free_ports(2)
        self.address = f"{LOOPBACK}:{port}"
        config = folder.absolute() / "server.properties"
        command = java(*(_BRIEF if brief else ()), "kafka.Kafka", str(config))
        super().__init__("Apache Kafka", command, folder, port)
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{LOOPBACK}:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": folder.absolute() / "data",
            "num.partitions": 4,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 2,
            "group.initial.rebalance.delay.ms": 0,
            # A killed broker cannot register again until its old session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            **(properties or {}),
        }
        text = "".join(f"{name}={value}\n" for name, value in properties.items())
        config.write_text(
            text.replace("{port}", str(port)).replace("{controller_port}", str(controller_port))
        )
        cluster = "ZnJhdWRsaW5lLXRlc3RlZA"  # Any 16 bytes in base64.
        arguments = "format", "-t", cluster, "-c", str(config), *format_arguments
        _run(java(*_BRIEF, "kafka.tools.StorageTool", *arguments))

    def stop(self) -> None:
        """A clean shutdown."""
        try:
            self.process.terminate()
            self.process.wait(30)
        finally:
            self.kill()

    def ready(self) -> bool:
        # The log tells this whatever the listener's security, which a client would have to match.
        return b"Kafka Server started" in self.log.read_bytes()


def _run(command: list[str]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout[-3000:]}")
