"""The faults. Each sends a stretch's events, strikes in the middle of them, and mends what it broke."""

import shutil
import signal
import time
from dataclasses import replace

from stream.clients import kafka
from tests.faults.rig import PATIENCE
from tests.faults.traffic import Event


def _begin(rig, events):
    """Sends up to a random moment, and returns the rest."""
    cut = int(len(events) * rig.rng.uniform(0.1, 0.6))
    rig.send(events[:cut])
    time.sleep(rig.rng.uniform(0, 0.02))
    return events[cut:]


def _await_takeover(rig, members, struck):
    rig.wait(lambda: (now := rig.members()) and not members <= now, "the partitions to move")
    rig.takeovers.append(time.monotonic() - struck)


def kill(rig, events):
    members, rest = rig.members(), _begin(rig, events)
    rig.take_worker().end()
    struck = time.monotonic()
    rig.send(rest)
    rig.add_worker()
    _await_takeover(rig, members, struck)


def kill_between_write_and_delivery(rig, events):
    rest = _begin(rig, events)
    rig.limit_messages("scores", 1)
    rig.send(rest)
    victim = rig.await_outage("Message size too large")
    rig.workers.remove(victim)
    victim.end()
    written = rig.namespace.checkpoint().count("scored")
    rig.ledger.read()
    assert written > len(rig.ledger.outputs["scores"])
    rig.limit_messages("scores", 1 << 20)
    rig.add_worker()


def sigterm(rig, events):
    rest = _begin(rig, events)
    (worker := rig.take_worker()).terminate()
    rig.add_worker()
    rig.send(rest)
    assert worker.wait(PATIENCE) == 0


def join_and_leave(rig, events):
    """Events trickle in for as long as the third worker takes to join, so it finds batches under way."""
    half = len(events) // 2
    early, rest = events[:half], events[half:]
    rig.add_worker("--batch-size", 50)

    def joined():
        rig.send(early[: half // 100])
        del early[: half // 100]
        return len(rig.members()) == len(rig.workers)

    rig.wait(joined, "the new worker to join")
    rest = _begin(rig, early + rest)
    (worker := rig.take_worker()).send_signal(signal.SIGINT)
    rig.send(rest)
    assert worker.wait(PATIENCE) == 0


def freeze(rig, events):
    """Redis holds its answers until the worker is frozen, so that it mostly wakes with a stale read."""
    members, rest = rig.members(), _begin(rig, events)
    rig.redis.client_pause(2000)
    rest = _begin(rig, rest)
    (worker := rig.rng.choice(rig.workers)).send_signal(signal.SIGSTOP)
    struck = time.monotonic()
    rest = _begin(rig, rest)
    _await_takeover(rig, members, struck)
    rest = _begin(rig, rest)
    worker.send_signal(signal.SIGCONT)
    rig.send(rest)


def broker_restart(rig, events):
    rest = _begin(rig, events)
    rig.rng.choice([rig.broker.stop, rig.broker.kill])()
    rig.send(rest)
    rig.await_outage("Kafka failed")
    rig.broker.start()


def rejected_send(rig, events):
    rest = _begin(rig, events)
    rig.limit_messages("alerts", 1)
    rig.send(rest)
    rig.await_outage("Message size too large")
    rig.limit_messages("alerts", 1 << 20)


def redis_restart(rig, events):
    rest = _begin(rig, events)
    rig.server.kill()
    rig.send(rest)
    rig.await_outage("Redis failed")
    rig.server.start()


def redis_full(rig, events):
    rest = _begin(rig, events)
    rig.redis.config_set("maxmemory", rig.redis.info("memory")["used_memory"] // 4)
    rig.send(rest)
    rig.await_outage("maxmemory")
    rig.redis.config_set("maxmemory", 0)


def retrying_producer(rig, events):
    """A, B, A: the repeat may fall in the same batch as the first, or in a later one."""
    again = [(at + rig.rng.choice([1.5, 500]), e) for at, e in enumerate(events) if rig.rng.random() < 0.2]
    rig.send(event for _, event in sorted([*enumerate(events), *again], key=lambda placed: placed[0]))


def transactional_producer(rig, events):
    """Aborted payments must leave no trace, and the partitions end in markers and not in messages."""
    producer = kafka.producer(rig.settings, **{"transactional.id": rig.settings.namespace})
    producer.init_transactions(PATIENCE)
    ghost = b'{"TransactionID": 1, "TransactionDT": 86400, "TransactionAmt": 5, "card1": 1}'
    size = len(events) // 4 + 1
    for at in range(0, len(events), size):
        producer.begin_transaction()
        rig.send(events[at : at + size], producer)
        producer.commit_transaction(PATIENCE)
        producer.begin_transaction()
        rig.send([Event("transactions", "1", "1", ghost), *events[at + size :][::10]], producer)
        producer.flush(PATIENCE)
        producer.abort_transaction(PATIENCE)
    # Markers are written after a commit returns, and the next session can begin only when they are.
    producer = kafka.producer(rig.settings, **{"transactional.id": rig.settings.namespace})
    producer.init_transactions(PATIENCE)


def identity_racing_its_transaction(rig, events):
    """Each pair goes out together, under keys that lead to different workers about half of the time."""
    identities = {event.id: event for event in events if event.topic == "identities"}
    for event in events:
        if event.topic == "transactions" and event.id in identities:
            rig.send([event, identities[event.id]])
        elif event.topic != "identities":
            rig.sender.producer.produce(rig.settings.topic(event.topic), event.value, event.key)


def redis_rewound(rig, events):
    rest = _begin(rig, events)
    rig.redis.save()
    saved = rig.namespace.checkpoint().count("scored")
    cut = len(rest) // 2
    rig.send(rest[:cut])
    rig.settle()
    assert rig.namespace.checkpoint().count("scored") > saved
    rest = _begin(rig, rest[cut:])
    rig.server.kill()
    shutil.rmtree(rig.server.folder / "appendonlydir", ignore_errors=True)
    rig.server.command += ["--appendonly", "no"]  # Redis now starts from the snapshot.
    rig.server.start()
    rig.send(rest)


def redis_emptied(rig, events):
    """No connection breaks, so only the state itself can tell the workers."""
    rest = _begin(rig, events)
    rig.redis.flushall(asynchronous=True)
    rig.send(rest)


def keyless_producer(rig, events):
    rig.send(replace(event, key=None) for event in events)


ORDER_KEPT = [
    kill,
    kill_between_write_and_delivery,
    sigterm,
    join_and_leave,
    freeze,
    broker_restart,
    rejected_send,
    redis_restart,
    redis_full,
    retrying_producer,
    transactional_producer,
    identity_racing_its_transaction,
]
ORDER_LOST = [redis_rewound, redis_emptied, keyless_producer]
