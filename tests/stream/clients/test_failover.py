"""Redis past one machine: Sentinel is followed, and Cluster is refused."""

import signal
from contextlib import ExitStack

import pytest
from redis import RedisError

from features.errors import BadInput
from features.profile import load_profile
from stream.clients.redis import NO_CLUSTER, connect, describe_failure, log_in
from stream.embedded.process import free_ports
from stream.embedded.servers import RedisServer
from stream.state.namespace import Namespace
from tests.stream.running import assert_stream_equals, backtest, history_counts, published, start_workers
from tests.waiting import wait_for


@pytest.fixture
def watched(tmp_path):
    """A primary, its replica and their Sentinel, each with a password."""
    shared = ["--requirepass", "data", "--masterauth", "data", "--repl-diskless-sync-delay", "0"]
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(tmp_path / "primary", shared))
        follow = ["--replicaof", "127.0.0.1", str(primary.port)]
        replica = stack.enter_context(RedisServer(tmp_path / "replica", shared + follow))
        wait_for(lambda: client_of(replica).info()["master_link_status"] == "up", "the replica")
        sentinel = RedisServer(tmp_path / "sentinel", ["--sentinel"])
        with sentinel.config.open("a") as config:
            config.write(
                f"requirepass watch\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
                "sentinel auth-pass main data\nsentinel down-after-milliseconds main 2000\n"
                "sentinel failover-timeout main 3000\n"
            )
        stack.enter_context(sentinel)
        wait_for(lambda: client_of(sentinel, "watch").sentinel_slaves("main"), "Sentinel to find the replica")
        yield primary, replica, sentinel


def client_of(server, password="data"):
    return connect(f"redis://:{password}@127.0.0.1:{server.port}")


@pytest.fixture
def sentinels(watched, dead_address):
    """Their address. The first is down."""
    hosts = f"{dead_address()},127.0.0.1:{watched[-1].port}"
    return f"redis+sentinel://:data@{hosts}/main/2?sentinel_password=watch"


@pytest.mark.real_kafka
def test_a_failover_that_loses_writes_loses_no_event_and_counts_none_twice(
    watched, sentinels, settings, spawn, command, made_up, bundle_path, tmp_path
):
    primary, replica, _ = watched
    settings = settings.model_copy(update={"redis": sentinels})
    env, namespace, unlabelled = (
        {"FRAUDLINE_REDIS": settings.redis},
        Namespace(settings),
        ("--label-delay", "none"),
    )
    expected = backtest(command, tmp_path / "scores.csv", made_up, "--bundle", bundle_path, *unlabelled)
    workers = start_workers(spawn, settings, "--bundle", bundle_path, count=2, env=env)
    replay = spawn("replay", made_up, "--rate", "1000", *unlabelled, env=env)

    def scored():
        return namespace.checkpoint().count("scored")

    wait_for(lambda: scored() > 500, "the load to begin")
    replica.process.send_signal(signal.SIGSTOP)
    client_of(primary).execute_command("CLIENT", "KILL", "TYPE", "replica")
    replicated = scored()
    wait_for(lambda: scored() > replicated + 500, "writes that the replica lacks")
    primary.kill()
    replica.process.send_signal(signal.SIGCONT)

    assert replay.wait(120) == 0
    assert_stream_equals(settings, expected)
    assert client_of(replica).info()["role"] == "master"
    assert all(worker.poll() is None for worker in workers)
    logs = "".join(worker.err.read_text() for worker in workers)
    assert "Redis has lost writes" in logs and "watch" not in logs
    assert all(
        abs(out["score"] - expected[str(out["id"])][0]) < 1e-6 for out in published(settings, "scores")
    )
    assert scored() == len(expected)
    profile = load_profile()
    assert sum(history_counts(namespace)) == len(expected) * len(profile.history_keys)


def test_a_wrong_sentinel_address_names_its_fault(watched, sentinels):
    *_, sentinel = watched
    for address, words in {
        sentinels.replace("=watch", "=guess"): "Check sentinel_password",
        sentinels.replace(":data", ":guess"): "Check the user and password",
        f"redis://:watch@127.0.0.1:{sentinel.port}": "it is a Sentinel's",
    }.items():
        with pytest.raises(BadInput, match=words):
            log_in(connect(address))
    with pytest.raises(RedisError) as raised:
        log_in(connect(sentinels.replace("/main", "/other")))
    assert "no Sentinel answers with a working primary" in describe_failure(raised.value)


def test_a_cluster_is_refused_with_the_reason(settings, cli, tmp_path):
    # The cluster bus would otherwise take a port 10,000 higher, which may not exist.
    port, bus = free_ports(2)
    with RedisServer(tmp_path, ["--cluster-enabled", "yes", "--cluster-port", str(bus)], port) as node:
        done = cli("serve", "--redis", node.url, check=False, timeout=120)
        assert (done.returncode, done.stderr.splitlines()[-1]) == (2, f"Error: {NO_CLUSTER}")
        with pytest.raises(RedisError) as raised:
            connect(node.url).get("key")
        assert describe_failure(raised.value) == NO_CLUSTER
    with pytest.raises(BadInput, match="Cluster is not supported"):
        connect(f"redis://127.0.0.1:{port},127.0.0.1:{bus}")
