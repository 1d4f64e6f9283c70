"""Promise: whatever fails, nothing is lost and nothing is counted twice.

The tests share two workers and run in order, each on the next stretch of traffic.
FRAUDLINE_TEST_FAULTS=long runs the long round, and FRAUDLINE_TEST_SEED another order and other moments.
"""

import os
import random

import pytest

from tests.faults.faults import ORDER_KEPT, ORDER_LOST
from tests.faults.rig import Rig
from tests.faults.traffic import Traffic, write_files

LONG = os.environ.get("FRAUDLINE_TEST_FAULTS") == "long"
SEED = int(os.environ.get("FRAUDLINE_TEST_SEED", 0))
PLAN = ORDER_KEPT * (6 if LONG else 1)
random.Random(SEED).shuffle(PLAN)


@pytest.fixture(scope="module")
def running(broker, traffic, tmp_path_factory):
    if LONG:
        traffic = Traffic.of(write_files(600_000, tmp_path_factory.mktemp("long")), traffic.bundle)
    with Rig(broker, traffic, tmp_path_factory.mktemp("round"), SEED) as rig:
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


def strike(rig, fault):
    """Returns the stretch's ids and histories, once the workers have recovered."""
    stretch = rig.next_stretch(rig.traffic.days / (len(PLAN) + len(ORDER_LOST)))
    histories = rig.ledger.note(stretch.rows)
    fault(rig, stretch.mixed(rig.rng))
    rig.settle()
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
