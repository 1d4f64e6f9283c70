"""Promise: late is not lost."""

import signal
from dataclasses import replace


def causes(rig):
    return [dict(letter.headers())["cause"].decode() for letter in rig.ledger.dead_letters]


def window_is_empty(rig):
    return not list(rig.redis.scan_iter(rig.namespace.keys.named("r:*")))


def send(rig, events):
    rig.send(events)
    rig.settle()


def test_a_late_identity_revises_the_score_until_the_window_closes_by_count(rig):
    rig.env["FRAUDLINE_LATE_COUNT"] = 1500
    rig.add_worker()
    first = rig.next_stretch()
    assert len(first.transactions) < 1500
    send(rig, first.transactions + first.labels)
    before = {event.id: rig.ledger.latest(event.id) for event in first.identities}
    *in_time, too_late = first.identities
    send(rig, in_time)
    after = {event.id: rig.ledger.latest(event.id) for event in in_time}
    assert {output["revision"] for output in after.values()} == {1}
    assert any(output["score"] != before[id_]["score"] for id_, output in after.items())
    alerted = {id_ for id_ in after if 1 in rig.ledger.outputs["alerts"].get(id_, ())}
    assert alerted == {id_ for id_ in after if before[id_]["flagged"] or after[id_]["flagged"]} != set()
    rig.ledger.assert_equals_backtest(after)

    oldest = [entry.split()[0] for entry in rig.redis.lrange(rig.namespace.keys.recent, 0, -1)]
    later = rig.next_stretch(9)
    assert len(later.transactions) > 1500
    send(rig, later.transactions)
    rig.wait(lambda: not rig.redis.exists(*oldest), "the oldest transactions to leave the window")
    newest = max(later.identities, key=lambda event: int(event.id))
    send(rig, [too_late, newest])
    assert causes(rig) == ["identity-too-late"]
    assert rig.ledger.dead_letters[0].value() == too_late.value
    assert [rig.ledger.latest(event.id)["revision"] for event in (too_late, newest)] == [0, 1]


def test_the_window_closes_by_time_but_not_while_a_worker_is_behind(rig):
    """One worker is frozen for longer than the window, while the other goes on closing it."""
    rig.env["FRAUDLINE_LATE_WINDOW"] = "4s"
    frozen, _ = rig.add_worker(), rig.add_worker()
    rig.settle()
    stretch = rig.next_stretch(2)
    *in_time, too_late = stretch.identities
    rig.send(stretch.transactions)
    ends = rig.ends()
    rig.wait(lambda: rig.namespace.checkpoint().reached(ends), "the transactions to be scored")
    frozen.send_signal(signal.SIGSTOP)
    rig.workers.remove(frozen)
    send(rig, in_time)
    assert causes(rig) == []
    assert {rig.ledger.latest(event.id)["revision"] for event in in_time} == {1}

    rig.wait(lambda: window_is_empty(rig), "the window to close")
    send(rig, [too_late])
    assert causes(rig) == ["identity-too-late"]


def test_waiting_identities_and_labels_go_first_after_an_outage(rig):
    """They are sent last, and one worker is slow, so the other must wait for it."""
    rig.add_worker("--batch-size", 10)
    rig.add_worker()
    earlier = [rig.next_stretch(9) for _ in range(2)]
    labels = [label for stretch in earlier for label in stretch.labels]
    for stretch in earlier:
        rig.deliver(replace(stretch, labels=[]))
    rig.server.kill()
    rig.await_outage("Redis failed")
    stretch = rig.next_stretch()
    rig.ledger.note(stretch.rows)
    rig.send(stretch.transactions + stretch.identities + labels)
    rig.ends()
    rig.server.start()
    rig.settle()
    ids = [event.id for event in stretch.transactions]
    assert {rig.ledger.latest(id_)["revision"] for id_ in ids} == {0}
    rig.ledger.assert_none_missing()
    rig.ledger.assert_equals_backtest(ids)
