import math
from functools import reduce

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.clock import DAY
from features.families.frauds import MOST, ConfirmedFraud, ConfirmedFrauds, client_link, pack_links
from features.families.known_fraud import FEED, SILENCE, KnownFraud
from features.labels import CHARGEBACK, VERDICT, Interval, LabelFeed, Report, add_report, intervals
from features.profile import Profile
from tests.features.payments import features_of


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        pytest.param([Report(True, 5), Report(True, 5), Report(True, 7)], [(5, math.inf)], id="twice"),
        pytest.param([Report(True, 5), Report(False, 8)], [(5, 8)], id="withdrawn"),
        pytest.param([Report(False, 8), Report(True, 5)], [(5, 8)], id="arrival does not matter"),
        pytest.param(
            [Report(True, 5, CHARGEBACK), Report(False, 8, VERDICT)], [(5, math.inf)], id="outranked"
        ),
        pytest.param(
            [Report(True, 5, CHARGEBACK), Report(False, None, VERDICT)], [(5, math.inf)], id="untimed too"
        ),
        pytest.param([Report(True, 5, CHARGEBACK), Report(False)], [], id="an unnamed source withdraws"),
        pytest.param([Report(True, None, VERDICT), Report(False, 8, CHARGEBACK)], [(1, 8)], id="overruled"),
        pytest.param([Report(True), Report(False), Report(True)], [(1, math.inf)], id="the latest wins"),
    ],
)
def test_when_a_transaction_counts_as_fraud(reports, expected):
    found = intervals(reduce(add_report, reports, []), time=1)
    assert [(interval.start, interval.end) for interval in found] == expected


def test_a_fraud_counts_from_its_report_across_cards_and_a_silent_feed_is_unknown():
    days = [0, 6, 7, 8, 31]
    payments = [{"time": day * DAY, "card": f"c{day}", "device": "x", "fraud": int(day == 0)} for day in days]
    found = features_of(payments, LabelFeed(7 * DAY))
    np.testing.assert_array_equal(found["known:device:frauds"], [np.nan, np.nan, 1, 1, np.nan])
    np.testing.assert_array_equal(found["known:card:frauds"], [np.nan, np.nan, 0, 0, np.nan])
    assert found["known:device:since_latest"][3] == 8 * DAY


@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.integers(0, 1), st.integers(1, 9), st.integers(1, 20)),
        min_size=1,
        max_size=120,
    )
)
def test_counts_agree_with_a_plain_search(drawn):
    drawn = sorted(drawn)
    reports = {
        str(at): [Report(True, (day + delay) * DAY), Report(False, (day + delay + length) * DAY)]
        for at, (day, _, delay, length) in enumerate(drawn)
    }
    found = features_of(
        [{"time": day * DAY, "zip": zip_} for day, zip_, _, _ in drawn], LabelFeed(None, reports)
    )
    expected = [
        sum(
            other == zip_ and day + delay <= now < day + delay + length for day, other, delay, length in drawn
        )
        for now, zip_, _, _ in drawn
    ]
    assert np.nan_to_num(found["known:zip:frauds"]).tolist() == np.minimum(expected, MOST).tolist()


def test_a_client_is_the_same_whether_or_not_a_late_identity_has_added_a_link():
    ends_in_zero = 0x00FF_FFFF_FFFF
    alone, linked = pack_links(np.array([[ends_in_zero, 0], [ends_in_zero, 7]]))
    other, *_ = pack_links(np.array([[ends_in_zero - 2, 0]]))
    assert client_link(alone) == client_link(linked) != client_link(other)


def test_a_dated_withdrawal_overrules_a_files_report_with_no_time():
    feed = LabelFeed(7 * DAY, {"1": [Report(True), Report(False, 2 * DAY)], "2": [Report(True)]})
    withdrawn, standing = feed.of(["1", "2"], np.zeros(2), np.full(2, np.nan)).values()
    assert intervals(withdrawn, 0) == []
    assert [interval.start for interval in intervals(standing, 0)] == [7 * DAY]


CARDS = Profile(id="id", time="time", amount="amount", label="fraud", client=("card",), partition_key="card")
(CARD,) = pack_links(np.array([[7]]))


def of_the_card(known, days, sent=None):
    time = np.array(days, np.float64) * DAY
    found, _ = known.read(["new"] * len(time), time, np.ones(len(time)), np.full((len(time), 1), 7), sent)
    return dict(zip(KnownFraud(known.profile, known.profile.schema()).numbers, found.T, strict=True))


def fraud_on(day, reported):
    return ConfirmedFraud(str(day), day * DAY, 1, CARD, [Interval(reported * DAY, math.inf, True)])


def test_slow_reports_of_old_frauds_do_not_hide_the_newest():
    known = ConfirmedFrauds(CARDS, [fraud_on(60, 67), *(fraud_on(day, 68) for day in range(MOST + 8))])
    found = of_the_card(known, [69])
    assert found[FEED] == found["known:client:since_latest"] == 9 * DAY


def test_an_interval_holds_only_for_rows_sent_within_it():
    twice = [Interval(0, math.inf, False, 10, 20), Interval(0, math.inf, False, 30)]
    known = ConfirmedFrauds(CARDS, [ConfirmedFraud("a", 0, 1, CARD, twice)])
    found = of_the_card(known, [1] * 4, np.array([9.0, 10, 20, 30]))
    np.testing.assert_array_equal(found["known:client:frauds"], [np.nan, 1, np.nan, 1])
    assert of_the_card(known, [1])["known:client:frauds"] == 1


def test_a_fraud_stored_by_the_first_release_still_counts():
    stored = msgspec.msgpack.encode([["a", 0.0, 1.0, CARD, [[5.0, math.inf, True]]]])
    known = ConfirmedFrauds(CARDS, msgspec.msgpack.decode(stored, type=list[ConfirmedFraud]))
    assert of_the_card(known, [1], np.ones(1))["known:client:frauds"] == 1


@pytest.mark.parametrize("batch", [1, 37, 700])
def test_a_hot_key_agrees_with_a_plain_search_in_any_order_and_through_replacements(batch):
    random, known, standing = np.random.default_rng(batch), ConfirmedFrauds(CARDS), {}

    def drawn():
        time, delay, length, sent, wait = random.integers(1, [300, 40, 30, 100, 30]).tolist()
        ends, waits, is_replaced, is_gone = random.random(4) < 0.4
        start = (time + delay) * DAY
        end, until = start + length * DAY if ends else math.inf, sent + wait if is_replaced else math.inf
        interval = Interval(start, end, True, sent if waits else 0, until)
        return ConfirmedFraud(str(random.integers(1500)), time * DAY, 1, CARD, [] if is_gone else [interval])

    for _ in range(2800 // batch):
        frauds = [drawn() for _ in range(batch)]
        known.add(frauds)
        standing |= {fraud.id: fraud for fraud in frauds}
        days, sent = random.integers(0, 520, min(batch, 50)), random.integers(0, 130, min(batch, 50)) * 1.0
        found = of_the_card(known, days, sent)
        for row, now in enumerate((days * DAY).tolist()):
            ages = sorted(
                now - fraud.time
                for fraud in standing.values()
                for s in fraud.intervals
                if s.start <= now < s.end and s.sent_from <= sent[row] < s.sent_until
                if now - fraud.time <= CARDS.horizon_seconds
            )[:MOST]
            names = [FEED, *(f"known:client:{name}" for name in ("frauds", "since_latest", "since_earliest"))]
            expected = [ages[0], len(ages), ages[0], ages[-1]] if ages else np.nan
            np.testing.assert_array_equal([found[name][row] for name in names], np.float32(expected))


LINKED = msgspec.structs.replace(CARDS, links=(("shop",), ("device",), ("address",)))


NAMES = KnownFraud(LINKED, LINKED.schema()).numbers


def linked_fraud(id_, day, amount, keys):
    (links,) = pack_links(np.array([keys]))
    return ConfirmedFraud(id_, day * DAY, amount, links, [Interval(day * DAY + 1, math.inf, True)])


def days_on_day_100(frauds, keys):
    known = ConfirmedFrauds(LINKED, frauds)
    (found,), _ = known.read(["new"], np.array([100.0 * DAY]), np.array([50.0]), np.array([keys]))
    return dict(zip(KnownFraud(known.profile, known.profile.schema()).numbers, found / DAY, strict=True))


def test_ages_are_those_of_the_newest_fraud_of_each_kind():
    made = [(98, 10, 1), (95, 10, 1), (88, 52, 1), (60, 50, 15)]
    frauds = [linked_fraud(str(day), day, amount, [3, 13, device, 0]) for day, amount, device in made]
    found = days_on_day_100(frauds, [11, 13, 15, 0])
    ages = {"latest": 2, "2_frauds": 5, "4_frauds": 40, "like_amount": 12, "run_began": 12}
    assert {name: found[f"known:shop:since_{name}"] for name in ages} == ages
    assert (found["known:keys:since_2_shared"], found[SILENCE]) == (40, 2)
    assert found["known:shop:shared_keys"] * DAY == pytest.approx(2)
    assert np.isnan([found["known:shop:since_16_frauds"], found["known:keys:since_3_shared"]]).all()

    defrauded = days_on_day_100(frauds, [3, 13, 15, 0])
    assert defrauded["known:shop:since_run_began"] == 2 and np.isnan(defrauded[SILENCE])


@pytest.mark.parametrize("seed", range(3))
def test_no_further_fraud_makes_a_defrauded_clients_ages_greater_even_on_full_keys(seed):
    random, own = np.random.default_rng(seed), np.array([11, 13, 15, 17])
    names = [name for name in NAMES if ":since_" in name and "earliest" not in name and name != FEED]
    frauds, before = [], dict.fromkeys(names, np.nan)
    for at in range(8 * MOST):
        # The first frauds are the most alike, and the later ones push them out of sight.
        keys = own if at == 0 else np.where(random.random(4) < 0.9, own, 0)
        keys = keys if at < 3 else np.where(np.arange(4) == random.integers(4), own, 0)
        frauds.append(linked_fraud(str(at), random.uniform(at / 4, at / 4 + 30), 50 + 9 * at, keys))
        after = days_on_day_100(frauds, own)
        assert [name for name in names if not (np.isnan(before[name]) or after[name] <= before[name])] == []
        assert not any(after[name] < before.get(name, 0) for name in NAMES if name.endswith("shared_keys"))
        before = after
