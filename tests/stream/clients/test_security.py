"""SASL, TLS and passwords on real servers, with exactly the rights that docs/operations.md lists."""

import re
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from features.errors import BadInput
from stream.clients import kafka
from stream.clients.groups import find_readers
from stream.clients.redis import connect, log_in
from stream.clients.topics import ensure_topics
from stream.embedded.process import free_ports
from stream.embedded.servers import RedisServer
from stream.errors import Unavailable
from stream.settings import INPUTS, TOPICS, Settings
from stream.tools.dead_letters import read_letters
from tests.servers import apache_kafka
from tests.servers.certificates import make_certificate
from tests.stream.running import latest, published, start_workers
from tests.waiting import wait_for

PASSWORD = "hunter2/#@=ok"
MANUAL = (Path(__file__).parents[3] / "docs/operations.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def broker(certificate, tmp_path_factory):
    if not apache_kafka.can_run():
        pytest.skip("A broker of its own needs Java 17 or later with Maven.")
    folder = tmp_path_factory.mktemp("secure-kafka")
    (folder / "both.pem").write_text("".join(path.read_text() for path in certificate))
    login = "org.apache.kafka.common.security"
    properties = {
        "listeners": "SASL_SSL://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{login}.plain.PlainLoginModule required username="admin" password="admin" user_admin="admin";'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{login}.scram.ScramLoginModule required;",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate[0],
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
        # One broker cannot meet this, which shows whose replication factor a new topic takes.
        "default.replication.factor": 2,
    }
    scram = ["--add-scram", f'SCRAM-SHA-512=[name=fraudline,password="{PASSWORD}"]']
    with apache_kafka.KafkaServer(folder, properties, scram, brief=True) as server:
        yield server


@pytest.fixture(scope="module")
def redis_url(certificate, tmp_path_factory):
    (port,) = free_ports(1)
    tls = f"--port 0 --tls-port {port} --tls-auth-clients no --requirepass root".split()
    tls += ["--tls-cert-file", str(certificate[0]), "--tls-key-file", str(certificate[1])]
    with RedisServer(tmp_path_factory.mktemp("secure-redis"), tls, port):
        place = f"127.0.0.1:{port}/1?ssl_ca_certs={certificate[0]}"
        grant = re.search("^ACL SETUSER .*", MANUAL, re.M)[0].replace("PASSWORD", PASSWORD)
        connect(f"rediss://:root@{place}").execute_command(*grant.split())
        yield f"rediss://fraudline:{quote(PASSWORD, safe='')}@{place}"


@pytest.fixture
def log_on(broker, certificate, redis_url, tmp_path_factory):
    """Settings from the manual's properties file, with some of its lines changed."""

    def log_on(**changes):
        lines = re.search(r"```properties\n(.*?)```", MANUAL, re.S)[1]
        changes = {"ssl_ca_location": certificate[0], "sasl_password": PASSWORD} | changes
        file = tmp_path_factory.mktemp("login") / "kafka.properties"
        file.write_text(lines + "".join(f"{name.replace('_', '.')}={v}\n" for name, v in changes.items()))
        return Settings(kafka=broker.address, kafka_config=file, redis=redis_url, partitions=2)

    return log_on


@pytest.fixture
def settings(log_on):
    return log_on()


@pytest.fixture
def as_admin(log_on):
    return log_on(sasl_mechanism="PLAIN", sasl_username="admin", sasl_password="admin")


@pytest.fixture
def admin(as_admin):
    return kafka.reach(as_admin)[0]


@pytest.fixture
def grant(admin):
    """Gives the user fraudline a right until the test ends."""
    rights = AclBindingFilter(
        ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY
    )

    def grant(kind, name, operation, pattern="PREFIXED"):
        rule = "User:fraudline", "*", AclOperation[operation], AclPermissionType.ALLOW
        acl = AclBinding(ResourceType[kind], name, ResourcePatternType[pattern], *rule)
        admin.create_acls([acl])[acl].result()
        wait_for(lambda: acl in admin.describe_acls(rights).result(), "the broker to learn of the right")

    yield grant
    admin.delete_acls([rights])[rights].result()
    wait_for(lambda: not admin.describe_acls(rights).result(), "the broker to forget the rights")


def test_everything_works_over_sasl_and_tls_with_the_listed_rights(
    settings, admin, grant, spawn, cli, made_up, bundle_path, tmp_path
):
    def refusal():
        with pytest.raises(Unavailable, match=r"fraud\.transactions is missing") as raised:
            ensure_topics(settings)
        return str(raised.value)

    grant("TOPIC", "fraud.", "READ"), grant("TOPIC", "fraud.", "WRITE"), grant("GROUP", "fraud", "READ")
    assert "Authorization failed" in refusal()
    grant("TOPIC", "fraud.", "CREATE")
    wait_for(lambda: "replication factor of 2" in refusal(), "the broker's factor to be the obstacle")
    for made in admin.create_topics([NewTopic(settings.topic(topic), 2, 1) for topic in TOPICS]).values():
        made.result()

    cli("backfill", made_up, "--bundle", bundle_path, "--until", "80")
    (worker,) = start_workers(spawn, settings, "--bundle", bundle_path, env={"FRAUDLINE_LATE_COUNT": 0})
    cli("replay", made_up, "--from", "81")
    wait_for(lambda: len(latest(published(settings, "scores"))) > 500, "the scores")
    assert list(read_letters(settings)) == []
    client = connect(settings.redis)
    wait_for(lambda: not client.exists("fraud:recent"), "the late window to close")
    doctor = cli("doctor")
    worker.terminate()
    assert worker.wait(60) == 0
    assert "hunter2" not in worker.err.read_text() + doctor.stdout + doctor.stderr
    assert '"level": "error"' not in worker.err.read_text()

    assert "authorization failed" in cli("reset", "--yes", check=False).stderr.lower()
    assert client.exists("fraud:state")
    grant("TOPIC", "fraud.", "DELETE"), grant("GROUP", "fraud", "DELETE")
    cli("reset", "--yes")
    assert client.dbsize() == 0
    assert connect(re.sub("//.*@", "//:root@", settings.redis)).acl_log() == []


def test_reset_keeps_the_input_topics_while_kafka_hides_who_reads_them(
    settings, as_admin, admin, grant, command
):
    inputs = {f"fraud.{topic}" for topic in INPUTS}

    def existing():
        return {name for name in admin.list_topics(timeout=30).topics if name.startswith("fraud.")}

    def reset(*flags):
        """What it said, and the topics that it left, of a namespace that had all of them."""
        every = {settings.topic(topic) for topic in TOPICS}
        for made in admin.create_topics([NewTopic(name, 2, 1) for name in every - existing()]).values():
            made.result()
        wait_for(lambda: existing() == every, "the topics")
        return command("reset", "--yes", *flags), existing()

    for operation in "READ", "DELETE":
        grant("TOPIC", "fraud.", operation), grant("GROUP", "fraud", operation)
    assert reset("--assume-unshared")[1] == set()
    assert reset()[1] == inputs

    with closing(kafka.consumer(as_admin, **{"group.id": "challenger"})) as other:
        other.commit(offsets=[TopicPartition("fraud.labels", 0, 0)], asynchronous=False)
    said, left = reset()
    assert left == inputs
    assert "Describe on the cluster" in said and "--assume-unshared" in said

    grant("BROKER", "kafka-cluster", "DESCRIBE", "LITERAL")
    said, left = reset()
    assert left == inputs
    assert "group challenger" in said

    grant("GROUP", "*", "DESCRIBE", "LITERAL")
    for flags in (), ("--assume-unshared",):
        said, left = reset(*flags)
        assert left == {"fraud.labels"}
        assert "challenger" in said and "--assume-unshared" not in said


def test_a_group_that_is_rebalancing_may_be_reading_anything(as_admin, admin, monkeypatch):
    """On this broker, as such a group would make every other test's `reset` keep its topics."""
    monkeypatch.setattr("stream.clients.groups.TIMEOUT", 3.0)
    admin.create_topics([NewTopic("orders", 2, 1)])["orders"].result()
    first, second = (kafka.consumer(as_admin, **{"group.id": "joining"}) for _ in range(2))
    with closing(second), closing(first):
        first.subscribe(["orders"], on_revoke=lambda *_: None)
        wait_for(lambda: first.poll(0.05) or first.assignment(), "the first member to join")
        # The rebalance lasts until the first member polls again.
        second.subscribe(["orders"])
        wait_for(lambda: "joining is rebalancing" in (find_readers(admin, "fraud").doubt or ""), "the doubt")


@pytest.mark.parametrize("service", ["Kafka", "Redis"])
def test_a_wrong_password_stops_a_starting_worker_with_one_message(service, log_on, settings, cli):
    wrong = {
        "Kafka": {"FRAUDLINE_KAFKA_CONFIG": log_on(sasl_password="hunter3").kafka_config},
        "Redis": {"FRAUDLINE_REDIS": settings.redis.replace("hunter2", "hunter3")},
    }
    done = cli("serve", env=wrong[service], check=False, timeout=120)
    assert done.returncode == 2
    assert re.fullmatch(f"Error: {service} .*refused the login.* Check .*", done.stderr.splitlines()[-1])
    assert done.stderr.count("refused the login") == 1
    assert "hunter" not in done.stderr and "Traceback" not in done.stderr


def test_a_certificate_that_is_not_trusted_is_refused(log_on, redis_url, tmp_path):
    other, _ = make_certificate(tmp_path)
    with pytest.raises(BadInput, match=r"certificate of Kafka .* ssl\.ca\.location"):
        kafka.reach(log_on(ssl_ca_location=other))
    with pytest.raises(BadInput, match=r"certificate of Redis .*ssl_ca_certs"):
        log_in(connect(redis_url.partition("?")[0]))


@pytest.mark.parametrize(
    "address",
    [
        "redis://user:12/hunter2@127.0.0.1:1",
        "redis://:hunter2#@127.0.0.1:1",
        "redis://:[hunter2]@127.0.0.1:port",
        ":hunter2@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:1?hunter2=1",
        "redis+sentinel://:hunter2@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:1?protocol=3",
    ],
)
def test_a_mistyped_redis_address_is_refused_without_being_quoted(address):
    with pytest.raises(BadInput, match="FRAUDLINE_REDIS") as raised:
        connect(address)
    assert "hunter2" not in str(raised.value)


def test_a_properties_file_is_read_as_a_hosted_kafka_hands_it_out(tmp_path):
    file = tmp_path / "client.properties"
    file.write_bytes(b"\xef\xbb\xbf# Ours\r\nbootstrap.servers = 127.0.0.1:1\r\n\r\nsasl.password: a#b=\r\n")
    found = kafka.properties(Settings(kafka_config=file))
    assert (found["bootstrap.servers"], found["sasl.password"]) == ("127.0.0.1:1", "a#b=")
    given = Settings(kafka_config=file, kafka="127.0.0.1:2")
    assert kafka.properties(given)["bootstrap.servers"] == "127.0.0.1:2"
    file.write_text("sasl.password hunter2=\n")
    with pytest.raises(BadInput, match=r"line 1: expected name=value\.$"):
        kafka.admin(given)
