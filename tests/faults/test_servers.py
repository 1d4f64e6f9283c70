"""Promise: a server that misbehaves makes a worker recover or stop, and never go on quietly wrong."""

import os

import pytest
from confluent_kafka import KafkaException

from features.clock import DAY
from stream.clients import kafka
from stream.clients.redis import connect
from stream.clients.sender import Sender
from stream.clients.topics import read_configs, retention
from stream.embedded.servers import RedisServer
from stream.settings import INPUTS
from tests.faults.rig import PATIENCE
from tests.faults.test_losses import last_words
from tests.faults.traffic import Event
from tests.servers.address import Address


def assert_all_counted_once(rig):
    rig.ledger.assert_none_missing()
    rig.ledger.assert_counted_once()


@pytest.mark.parametrize("running", [True, False])
def test_messages_written_over_a_truncated_log_are_scored(rig, running):
    rig.add_worker()
    rig.deliver(rig.next_stretch(1))
    logs = (rig.broker.folder / "data").glob(f"{rig.settings.topic('transactions')}-*/*.log")
    sizes = {path: path.stat().st_size for path in logs}
    rig.deliver(rig.next_stretch(1))
    if not running:
        rig.stop_workers()
    rig.broker.kill()
    for path, size in sizes.items():
        os.truncate(path, size)
    rig.broker.start()
    rig.sender.reset()
    rig.ledger.note((longer := rig.next_stretch()).rows)
    rig.send(longer.mixed(rig.rng))
    rig.ends()
    worker = rig.workers[0] if running else rig.add_worker()
    rig.wait(lambda: rig.namespace.checkpoint().count("scored") == len(rig.ledger.sent), "every score")
    rig.settle()
    assert_all_counted_once(rig)
    assert "Kafka has lost messages" in worker.err.read_text()


def test_a_compacted_transactions_topic_is_refused_also_under_a_running_worker(rig):
    worker = rig.add_worker()
    rig.settle()
    rig.configure("transactions", "cleanup.policy", "compact")
    for refused in worker, rig.spawn():
        assert refused.wait(PATIENCE) == 2
        assert "transactions is compacted" in refused.err.read_text().splitlines()[-1]


def test_new_input_topics_keep_the_horizon(rig):
    assert min(map(retention, read_configs(rig.admin, rig.settings, INPUTS).values())) >= 180 * DAY


def test_outputs_in_doubt_are_sent_again_however_many_aborted_offsets_follow_them(rig):
    """The group's offsets are gone, so Redis alone must say what had been delivered."""
    rig.limit_messages("scores", 1)
    rig.ledger.note((stretch := rig.next_stretch(1)).rows)
    rig.send(stretch.transactions)
    rig.ends()
    aborting = kafka.producer(rig.settings, **{"transactional.id": rig.settings.namespace})
    aborting.init_transactions(PATIENCE)
    aborting.begin_transaction()
    for _ in range(21_000):
        aborting.produce(rig.settings.topic("transactions"), b"{}", partition=0)
    aborting.flush(PATIENCE)
    aborting.abort_transaction(PATIENCE)
    rig.wait(lambda: rig.ends()[rig.settings.topic("transactions"), 0] > 21_000, "the abort's marker")
    worker, ends = rig.add_worker(), rig.ends()
    rig.wait(lambda: rig.namespace.checkpoint().reached(ends), "everything to be applied")
    rig.stop_workers()
    assert "Message size too large" in worker.err.read_text()
    rig.admin.delete_consumer_groups([rig.settings.group_id])[rig.settings.group_id].result()
    rig.limit_messages("scores", 1 << 20)
    rig.add_worker()
    rig.settle()
    assert_all_counted_once(rig)


def test_eviction_under_a_running_worker_stops_it_until_the_loss_is_accepted(rig):
    worker = rig.add_worker()
    rig.deliver(rig.next_stretch())
    limit = rig.redis.info("memory")["used_memory"] - 300_000
    with rig.redis.pipeline(transaction=False) as pipe:  # Too briefly for a look at the policy to see it.
        pipe.config_set("maxmemory-policy", "volatile-lru", "maxmemory", limit).ping()
        pipe.config_set("maxmemory-policy", "noeviction", "maxmemory", 0).execute()
    assert rig.redis.info("stats")["evicted_keys"]
    scored = rig.namespace.checkpoint().count("scored")
    rig.send(rig.next_stretch(1).transactions)
    assert "Redis has evicted" in last_words(rig, worker)
    assert "Redis has evicted" in last_words(rig, rig.spawn())
    assert rig.namespace.checkpoint().count("scored") == scored

    worker = rig.add_worker("--accept-loss")
    rig.settle()
    rig.redis.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
    assert worker.wait(PATIENCE) == 2
    assert "Set it to noeviction" in worker.err.read_text().splitlines()[-1]


def test_a_failover_behind_one_address_is_followed(rig, tmp_path):
    address = Address(rig.server)
    rig.env["FRAUDLINE_REDIS"] = address.url
    rig.redis.config_set("repl-diskless-sync-delay", 0)
    follow = ["--replicaof", "127.0.0.1", str(rig.server.port), "--repl-diskless-sync-delay", "0"]
    with address.listener, RedisServer(tmp_path / "replica", follow) as replica:
        rig.add_worker()
        rig.deliver(rig.next_stretch(1))
        rig.wait(lambda: rig.redis.set("synced", 1) and rig.redis.wait(1, 100), "the replica")
        (promoted := connect(replica.url)).replicaof("NO", "ONE")
        address.target = replica
        rig.redis.replicaof("127.0.0.1", replica.port)
        rig.ledger.note((stretch := rig.next_stretch(1)).rows)
        rig.send(stretch.mixed(rig.rng))
        scored = str(len(rig.ledger.sent)).encode()
        rig.wait(lambda: promoted.hget(rig.namespace.keys.checkpoint, "scored") == scored, "every score", 60)


def test_a_fatal_error_of_the_producer_is_an_outage_like_any_other(rig, tmp_path):
    """With these properties, one refused send is fatal to a producer."""
    (properties := tmp_path / "kafka.properties").write_text(
        "enable.idempotence=true\nenable.gapless.guarantee=true"
    )
    rig.limit_messages("scores", 1)
    sender = Sender(rig.settings.model_copy(update={"kafka_config": properties}), PATIENCE)
    for _ in range(10):
        sender.producer.produce(rig.settings.topic("scores"), b"refused")
    with pytest.raises(KafkaException):
        sender.confirm()

    rig.env["FRAUDLINE_KAFKA_CONFIG"] = properties
    rig.add_worker()
    rig.ledger.note((stretch := rig.next_stretch(1)).rows)
    rig.send(stretch.mixed(rig.rng))
    rig.await_outage("Kafka failed")
    rig.limit_messages("scores", 1 << 20)
    rig.settle()
    assert_all_counted_once(rig)


def test_a_crash_ends_the_worker_with_its_own_cause(rig):
    worker, (event, *_) = rig.add_worker(), rig.next_stretch(1).transactions
    rig.redis.set(rig.namespace.keys.named(f"t:{event.id}"), b"not a record")
    rig.send([event])
    assert worker.wait(PATIENCE) == 1
    assert "The worker crashed" in worker.err.read_text().splitlines()[-1]
    assert "AttributeError" not in worker.err.read_text()


def test_identities_and_labels_whose_transaction_never_comes_are_bounded(rig):
    """Those whose transaction is waiting in Kafka are kept, though they are more than the limit."""
    rig.env["FRAUDLINE_EARLY_COUNT"] = 10
    stretch = rig.next_stretch()
    rig.ledger.note(stretch.rows)
    identity = b'{"TransactionID": "lost-%d", "DeviceInfo": "Windows"}'
    strays = [Event("identities", "", None, identity % number) for number in range(100)]
    strays += [Event("labels", "", None, b'{"TransactionID": "lost-label", "isFraud": 1}')]
    rig.send(stretch.identities + stretch.labels + strays + stretch.transactions)
    rig.ends()
    worker = rig.add_worker("--batch-size", 10)
    rig.wait(
        lambda: len(rig.redis.keys(rig.namespace.keys.named("t:lost-*"))) == 10, "the strays to be dropped"
    )
    rig.settle()
    assert len(stretch.identities) > 10
    rig.ledger.assert_equals_backtest(event.id for event in stretch.transactions)
    assert "that never came" in worker.err.read_text()
