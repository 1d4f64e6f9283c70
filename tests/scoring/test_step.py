"""The pure step, with no server: what each event does to the records, the past and the outputs."""

import json
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from features.clock import DAY
from features.families.family import Past
from features.families.frauds import ConfirmedFrauds
from features.keys import key_of
from features.labels import Report
from features.time_limits import TimeLimits
from ingest.messages.decoder import Decoder
from scoring import recent
from scoring.outputs import Listed
from scoring.records import decode_record, encode_record
from scoring.scorer import Scorer
from scoring.step import MAX_REPORTS, Events, State, Step
from stream.messages import decode_alert
from tests.training import payments

PROFILE = replace(payments.PROFILE, links=(("device",),), identity=("device", "risk"), categorical=())
EARLIER, FRAUDS = "history:client:transactions", "known:client:frauds"


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    """Its model flags the transactions whose identity has a high risk."""
    random, rows = np.random.default_rng(0), 3000
    risk = random.random(rows)
    frame = pd.DataFrame({"id": range(rows), "time": np.arange(rows) * 600, "amount": 10, "risk": risk})
    frame = frame.assign(card=random.integers(500, size=rows), device=random.integers(500, size=rows))
    frame["fraud"] = ((risk > 0.8) & (random.random(rows) < 0.7)).astype(int)
    folder = tmp_path_factory.mktemp("step")
    return Scorer(payments.trained_on(frame, folder, PROFILE, trees=30, false_positive_rate=0.12).bundle)


class Stream:
    """Keeps between steps what Redis would, in its stored form."""

    def __init__(self, scorer):
        self.scorer, self.decoder = scorer, Decoder(PROFILE, scorer.schema)
        self.records, self.batches, self.lists, self.times = {}, {}, {}, TimeLimits()
        self.past = Past(ConfirmedFrauds(PROFILE))

    def step(self, transactions=(), identities=(), labels=()):
        paid = self.decoder.transactions([json.dumps(fields).encode() for fields in transactions]).rows
        joined = self.decoder.identities([json.dumps(fields).encode() for fields in identities]).rows
        return Step(self.scorer, Events(paid, joined, labels, np.zeros(len(paid)), np.zeros(len(joined))))

    def state(self, step, past):
        records = {id_: decode_record(self.records[id_]) for id_ in step.ids if id_ in self.records}
        return State(records, past, self.lists, self.recall, self.times)

    def apply(self, *transactions, settled=frozenset(), **others):
        step = self.step(transactions, **others)
        outcome = step.run(self.state(step, self.past), settled)
        self.records |= {id_: encode_record(record) for id_, record in outcome.changed.items()}
        self.batches |= {number: recent.pack(*served) for number, served in outcome.recent.items()}
        return outcome

    def recall(self, ids, records):
        places = [recent.locate(record.place) for record in records]
        if not all(batch in self.batches for batch, _ in places):
            return []
        pages = [recent.Page(self.batches[b][page], self.batches[b][recent.VOCABULARY]) for b, page in places]
        return [(self.scorer, recent.unpack(self.scorer, ids, records, pages))]

    def read(self, outcome, source):
        return outcome.scored.values.numbers[:, self.scorer.catalog.numbers[source]].tolist()


@pytest.fixture
def stream(scorer):
    return Stream(scorer)


def paid(id_, day=1.0, **fields):
    return {"id": id_, "time": day * DAY, "amount": 10, "card": "a"} | fields


def decided(outcome):
    return [(id_, record.flagged, record.revision) for id_, record in outcome.decided]


def rejected(outcome):
    return [(field, row, reject.cause) for field, row, reject in outcome.rejects]


def test_each_transaction_sees_the_earlier_ones_of_its_client(stream):
    assert stream.read(stream.apply(paid(1), paid(2, card="b"), paid(3, 2)), EARLIER) == [0, 0, 1]
    assert stream.read(stream.apply(paid(4, 3), paid(5, 1.5)), EARLIER) == [2, 1]


def test_a_repeat_gets_its_first_decision_and_is_counted_once(stream):
    first = stream.apply(paid(1, risk=0.9), paid(1, risk=0.1))
    again = stream.apply(paid(1, risk=0.1))
    assert decided(first) + decided(again) == [("1", True, 0)] * 3
    assert again.decided[0][1].alert == first.decided[0][1].alert
    assert (first.repeats, again.repeats, again.changed, again.scored) == (1, 1, {}, None)
    assert stream.read(stream.apply(paid(2, 2)), EARLIER) == [1]


@pytest.mark.parametrize("change", [{"amount": 11}, {"time": 5}, {"card": "b"}])
def test_an_id_that_stands_for_another_payment_is_refused(stream, change):
    stream.apply(paid(1))
    outcome = stream.apply(paid(2), paid(1) | change)
    assert rejected(outcome) == [("transactions", 1, "id-reused")] and list(outcome.changed) == ["2"]


def test_an_identity_counts_alike_inline_early_in_the_same_batch_or_late(scorer):
    identity = {"id": 1, "risk": 0.9, "device": "d"}
    inline, early, together, late = (Stream(scorer) for _ in range(4))
    assert decided(early.apply(identities=[identity])) == []
    late.apply(paid(1))
    outcomes = [
        inline.apply(paid(1) | identity),
        early.apply(paid(1)),
        together.apply(paid(1), identities=[identity]),
        late.apply(identities=[identity]),
    ]
    records = [outcome.decided[0][1] for outcome in outcomes]
    assert len({(record.score, record.links) for record in records}) == 1
    assert [(record.flagged, record.revision) for record in records] == [(True, 0)] * 3 + [(True, 1)]
    assert late.read(late.apply(paid(2, 2)), EARLIER) == [1]


def test_a_revision_that_clears_an_alert_is_an_alert_and_comes_again_on_a_repeat(stream):
    stream.apply(paid(1, risk=0.9))
    revised, again = (stream.apply(identities=[{"id": 1, "risk": 0.1}]) for _ in range(2))
    assert decided(revised) == decided(again) == [("1", False, 1)]
    assert (revised.revised, again.revised, again.changed) == (1, 0, {})
    alert = decode_alert(revised.decided[0][1].alert_message())
    assert (alert.flagged, alert.revision) == (False, 1)


def test_a_second_identity_and_one_past_the_window_are_refused(stream):
    stream.apply(paid(1), paid(2), identities=[{"id": 1, "risk": 0.1}])
    stream.batches.clear()
    outcome = stream.apply(identities=[{"id": 1, "risk": 0.2}, {"id": 2, "risk": 0.2}])
    assert rejected(outcome) == [("identities", 0, "id-reused"), ("identities", 1, "identity-too-late")]
    assert not outcome.changed


def test_a_label_that_waited_counts_from_its_own_time_within_one_batch(stream):
    assert stream.apply(labels=[("1", Report(True, 2.0 * DAY))]).frauds == []
    outcome = stream.apply(paid(1), paid(2, 1.5), paid(3, 2.5))
    assert np.array_equal(stream.read(outcome, FRAUDS), [np.nan, np.nan, 1], equal_nan=True)
    assert [fraud.id for fraud in outcome.frauds] == ["1"]


def test_a_label_that_was_applied_before_does_not_undo_a_later_one(stream):
    fraud, cleared = ("1", Report(True)), ("1", Report(False))
    stream.apply(paid(1), labels=[fraud, cleared])
    assert not stream.apply(labels=[fraud], settled=frozenset({0})).changed
    assert np.isnan(stream.read(stream.apply(paid(2, 2)), FRAUDS)).all()
    stream.apply(labels=[fraud])
    assert stream.read(stream.apply(paid(3, 3)), FRAUDS) == [1]


def test_labels_past_the_limit_are_refused(stream):
    outcome = stream.apply(labels=[("1", Report(True, float(at))) for at in range(MAX_REPORTS + 1)])
    assert rejected(outcome) == [("labels", MAX_REPORTS, "too-many-labels")]


def test_a_time_that_cannot_be_right_leaves_no_trace(stream):
    stream.times = TimeLimits(earliest=DAY, latest=10 * DAY)
    outcome = stream.apply(paid(1, 0.5), paid(2, 2), paid(3, 11), labels=[("4", Report(True, 11.0 * DAY))])
    assert [(field, row) for field, row, _ in outcome.rejects] == [
        ("labels", 0),
        ("transactions", 0),
        ("transactions", 2),
    ]
    assert list(outcome.changed) == ["2"] and stream.read(outcome, EARLIER) == [0]


def test_a_block_outranks_an_allow_which_outranks_the_score(stream):
    stream.lists = {
        key_of(PROFILE, "client", {"card": "a"}): Listed("trusted", "allow", "", ""),
        key_of(PROFILE, "device", {"device": "d"}): Listed("stolen", "block", "", ""),
    }
    outcome = stream.apply(paid(1, risk=0.9), paid(2, risk=0.1, device="d"), paid(3, risk=0.9, card="b"))
    assert [(record.flagged, record.listed and record.listed.entry) for _, record in outcome.decided] == [
        (False, "trusted"),
        (True, "stolen"),
        (True, None),
    ]


def test_a_step_can_run_again_on_fresher_state(stream):
    step = stream.step([paid(2, 2), paid(3, 3)], [{"id": 2, "risk": 0.9}])
    stale = step.run(stream.state(step, Past(ConfirmedFrauds(PROFILE), deepcopy(stream.past.states))))
    stream.apply(paid(1), paid(3, 3))
    fresh = step.run(stream.state(step, stream.past))
    assert (stream.read(stale, EARLIER), stream.read(fresh, EARLIER), fresh.repeats) == ([0, 1], [1], 1)
    assert decided(fresh)[0] == ("2", True, 0)
