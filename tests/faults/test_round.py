"""Promise: whatever fails, nothing is lost and nothing is counted twice.

The tests share two workers and run in order, each on the next stretch of traffic.
FRAUDLINE_TEST_FAULTS=long runs the long round, and FRAUDLINE_TEST_SEED another order and other moments.
"""

import json
import os
import random
from collections import Counter

import pytest

from ingest.messages.decoder import Decoder
from scoring.bundle import load_bundle
from scoring.scorer import Scorer
from scoring.step import Events, Step
from stream.state.store import Store
from tests.faults.faults import ORDER_KEPT, ORDER_LOST
from tests.faults.rig import Rig
from tests.faults.traffic import DAY, LAST_DAY, SHARED, Traffic, write_files

LONG = os.environ.get("FRAUDLINE_TEST_FAULTS") == "long"
SEED = int(os.environ.get("FRAUDLINE_TEST_SEED", 0))
PLAN = ORDER_KEPT * (6 if LONG else 1)
random.Random(SEED).shuffle(PLAN)


@pytest.fixture(scope="module")
def running(broker, traffic, tmp_path_factory):
    if LONG:
        traffic = Traffic.of(write_files(600_000, tmp_path_factory.mktemp("long")), traffic.bundle)
    with Rig(broker, traffic, tmp_path_factory.mktemp("round"), SEED) as rig:
        rig.shared, rig.scorer = Counter(), Scorer(load_bundle(traffic.bundle))
        rig.add_worker()
        rig.add_worker("--batch-size", 300)
        rig.settle()
        yield rig


@pytest.fixture
def rig(running, request):
    failed = request.session.testsfailed
    yield running
    if request.session.testsfailed > failed:
        print(running.logs())


def assert_signals_counted_once(rig):
    """Scores, and does not store, one more payment on each hot key."""
    scorer = rig.scorer
    store, decoder = Store(rig.namespace, scorer.profile), Decoder(scorer.profile, scorer.schema)
    for (signal, value), count in rig.shared.items():
        probe = {"TransactionID": "probe", "TransactionDT": (LAST_DAY + 1) * DAY, "TransactionAmt": 1}
        rows = decoder.transactions([json.dumps(probe | {SHARED[signal]: value}).encode()]).rows
        step = Step(scorer, Events(rows, decoder.identities([]).rows, []))
        numbers = step.run(store.read(step).state).scored.values.numbers
        assert value is None or numbers[0, scorer.catalog.numbers[signal]] == count + 1, (signal, value)


def strike(rig, fault):
    """Returns the stretch's ids and histories, once the workers have recovered."""
    stretch = rig.next_stretch(rig.traffic.days / (len(PLAN) + len(ORDER_LOST)))
    histories = rig.ledger.note(stretch.rows)
    fault(rig, stretch.mixed(rig.rng))
    rig.settle()
    rig.shared.update(("of_product", row["ProductCD"]) for row in stretch.rows)
    rig.shared.update(("on_device_type", json.loads(own.value)["DeviceType"]) for own in stretch.identities)
    assert_signals_counted_once(rig)
    return [event.id for event in stretch.transactions], histories


@pytest.mark.parametrize("fault", PLAN)
def test_scores_equal_the_backtest(rig, fault):
    ids, histories = strike(rig, fault)
    rig.ledger.assert_none_missing()
    rig.ledger.assert_equals_backtest(ids)
    rig.ledger.assert_counted_once(histories)


def test_no_fault_changed_what_came_before_it(rig):
    ledger = rig.ledger
    ledger.assert_equals_backtest(ledger.sent)
    ledger.assert_counted_once()
    revised = sum(max(revisions) > 0 for revisions in ledger.outputs["scores"].values())
    print(
        f"\n{len(PLAN)} faults, {len(ledger.sent):,} transactions, {len(ledger.counts):,} histories, "
        f"{len(ledger.flagged):,} flagged, {revised:,} revised, {ledger.repeats:,} repeated outputs."
    )
    assert revised and ledger.repeats
    assert not LONG or (len(PLAN) >= 50 and len(ledger.sent) >= 500_000)


def test_a_dead_workers_partitions_move_within_15_seconds(rig):
    print(f"\nPartitions moved in {min(rig.takeovers):.1f} to {max(rig.takeovers):.1f} s.")
    assert max(rig.takeovers) < 15


@pytest.mark.parametrize("fault", ORDER_LOST)
def test_none_is_missing_and_counts_are_exact(rig, fault):
    strike(rig, fault)
    rig.ledger.assert_none_missing()
    rig.ledger.assert_counted_once()
