"""Promise: what people decided survives any loss in Redis."""

import json
import shutil
import time

import pytest
from msgspec.structs import replace

from features.keys import key_of
from scoring.bundle import MODEL, load_bundle, seal
from stream.state.lists import Entry, Lists
from stream.state.models import Models
from tests.faults.traffic import Event


@pytest.fixture
def models(rig):
    """Two are promoted in turn, and a worker follows them."""
    bundle, models = load_bundle(rig.traffic.bundle), Models(rig.namespace)
    # Large enough to need several messages.
    padded = replace(bundle.manifest, metrics=bundle.manifest.metrics | {"padding": "x" * 1_200_000})
    for each in seal(padded, bundle.files[MODEL], bundle.tables, "3"), bundle:
        models.push(each)
        models.promote(each.manifest.id)
    rig.follow_promotions = True
    rig.add_worker()
    rig.settle()
    return models


def block(rig, card):
    value = key_of(load_bundle(rig.traffic.bundle).manifest.profile, "card1", {"card1": str(card)})
    entry = Entry(f"entry-{card}", "block", "card1", value, "a card", "Stolen", "Ana", time.time() + 3600)
    Lists(rig.namespace).put(entry)
    return entry


def decisions(rig, *cards):
    """The model that scores a new payment of each card, and whether a list decided it."""
    ids = [f"{card}-{time.time_ns()}" for card in cards]
    for id_, card in zip(ids, cards, strict=True):
        payment = {"TransactionID": id_, "TransactionDT": 86400, "TransactionAmt": 5, "card1": card}
        rig.send([Event("transactions", id_, str(card), json.dumps(payment).encode())])
    rig.settle()
    return [(rig.ledger.latest(id_)["model"], "listed" in rig.ledger.latest(id_)) for id_ in ids]


def test_a_rollback_and_list_changes_outlive_a_return_to_a_snapshot(rig, models):
    good, bad = models.promotions()
    mistake = block(rig, 1)
    rig.redis.save()
    models.rollback()
    Lists(rig.namespace).remove(mistake)
    block(rig, 2)
    worker = rig.workers[0]
    rig.wait(lambda: f"Serving model {good}" in worker.err.read_text(), "the rollback")
    rig.server.kill()
    shutil.rmtree(rig.server.folder / "appendonlydir", ignore_errors=True)
    rig.server.command += ["--appendonly", "no"]
    rig.server.start()
    assert decisions(rig, 1, 2) == [(good, False), (good, True)]
    assert worker.err.read_text().count(f"Serving model {bad}") == 1


def test_lists_promotions_and_their_bundles_outlive_an_emptied_redis(rig, models):
    earlier, promoted = models.promotions()
    block(rig, 2)
    rig.redis.flushall()
    assert decisions(rig, 1, 2) == [(promoted, False), (promoted, True)]

    rig.stop_workers()
    rig.redis.flushall()
    assert models.rollback() == (promoted, earlier)
    rig.redis.flushall()
    rig.add_worker()
    assert decisions(rig, 1, 2) == [(earlier, False), (earlier, True)]


def test_a_control_topic_that_was_deleted_is_filled_again_from_redis(rig, models):
    promotions, name = models.promotions(), rig.settings.topic("control")
    block(rig, 2)
    rig.stop_workers()
    rig.admin.delete_topics([name])[name].result()
    rig.wait(lambda: name not in rig.admin.list_topics(timeout=5).topics, "the topic to go")
    rig.add_worker()
    rig.settle()
    rig.redis.flushall()
    assert decisions(rig, 2) == [(promotions[-1], True)]
    assert models.promotions() == promotions
