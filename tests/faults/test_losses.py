"""Promise: a worker rebuilds what it can from Kafka, and otherwise stops with a cure that works."""

import signal

from stream.clients.topics import ensure_topics
from tests.faults.rig import PATIENCE


def last_words(rig, worker):
    """Those of a worker that must stop by itself."""
    rig.workers = [other for other in rig.workers if other is not worker]
    assert worker.wait(PATIENCE) == 1
    said = worker.err.read_text()
    assert "Traceback" not in said
    return said.splitlines()[-1]


def assert_whole_again(rig):
    """The next transactions are scored as if nothing had happened."""
    rig.deliver(stretch := rig.next_stretch())
    rig.ledger.assert_none_missing()
    rig.ledger.assert_counted_once()
    rig.ledger.differing.clear()  # A rebuild may publish an id again with another score.
    rig.ledger.assert_equals_backtest(event.id for event in stretch.transactions)


def test_an_emptied_redis_stops_the_worker_until_its_backfill_is_run_again(rig):
    rig.backfill(last_day=9)
    rig.ledger.note(past := rig.next_stretch(9).rows, published=False)
    worker = rig.add_worker()
    rig.deliver(rig.next_stretch())
    rig.redis.flushall()
    words = last_words(rig, worker)
    assert f"lost {len(past):,} backfilled transactions" in words
    assert "Run the same `fraudline backfill` again, then `fraudline serve`" in words
    assert last_words(rig, rig.spawn()) == words
    assert rig.namespace.checkpoint().count("scored") == 0

    rig.backfill(last_day=9)
    worker = rig.add_worker()
    rig.settle()
    assert "Redis has lost writes" in worker.err.read_text()
    assert_whole_again(rig)


def test_retention_and_a_forgotten_group_lose_nothing(rig):
    """Topics that no longer begin at offset 0 are the usual case, and so is a group that has expired."""
    rig.add_worker()
    rig.deliver(rig.next_stretch())
    rig.expire_inputs()
    rig.deliver(rig.next_stretch())
    rig.stop_workers()
    rig.admin.delete_consumer_groups([rig.settings.group_id])[rig.settings.group_id].result()
    worker = rig.add_worker()
    rig.deliver(rig.next_stretch())
    rig.ledger.assert_none_missing()
    rig.ledger.assert_equals_backtest(rig.ledger.sent)
    rig.ledger.assert_counted_once()
    assert "Kafka failed" not in worker.err.read_text()


def test_expired_events_stop_the_worker_until_the_loss_is_accepted_and_so_does_the_next_loss(rig):
    worker = rig.add_worker()
    rig.deliver(rig.next_stretch())
    rig.server.kill()
    rig.await_outage("Redis failed")
    missed = rig.next_stretch()
    rig.send(missed.mixed(rig.rng))
    rig.expire_inputs()
    rig.server.start()
    words = last_words(rig, worker)
    assert "Kafka no longer has offset" in words
    assert "`fraudline backfill`" in words and "`fraudline serve --accept-loss`" in words

    rig.backfill(last_day=10)
    rig.ledger.note(missed.rows, published=False)
    worker = rig.add_worker("--accept-loss")
    assert_whole_again(rig)

    rig.redis.flushall()
    assert "Redis has lost" in last_words(rig, worker)


def test_an_emptied_redis_that_kafka_cannot_rebuild_stops_the_worker_until_it_is_backfilled(rig):
    worker = rig.add_worker()
    rig.deliver(rig.next_stretch())
    rig.expire_inputs()
    rig.deliver(rig.next_stretch())
    rig.redis.flushall()
    assert "Kafka no longer has offset 0" in last_words(rig, worker)
    assert rig.namespace.checkpoint().count("scored") == 0

    rig.backfill(last_day=10)
    rig.add_worker("--accept-loss")
    rig.settle()
    assert_whole_again(rig)


def test_a_topic_that_was_made_anew_is_not_read_from_its_old_offsets(rig):
    worker, name = rig.add_worker(), rig.settings.topic("transactions")
    rig.deliver(rig.next_stretch(1))
    worker.send_signal(signal.SIGSTOP)
    rig.admin.delete_topics([name])[name].result()
    rig.wait(lambda: name not in rig.admin.list_topics(timeout=5).topics, "the topic to go")
    ensure_topics(rig.settings)
    rig.sender.reset()
    longer = rig.next_stretch()
    rig.ledger.note(longer.rows)
    rig.send(longer.mixed(rig.rng))
    rig.ends()
    space = rig.namespace
    rig.wait(lambda: all(space.now() - info.seen > 3 for info in space.workers()), "missed heartbeats")
    worker.send_signal(signal.SIGCONT)
    assert f"Topic {name} was made anew" in last_words(rig, worker)

    rig.add_worker("--accept-loss")
    rig.settle()
    rig.ledger.assert_none_missing()
    rig.ledger.assert_equals_backtest(rig.ledger.sent)
    rig.ledger.assert_counted_once()
