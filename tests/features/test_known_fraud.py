import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.clock import DAY
from features.known_fraud import MOST, client_link, pack_links
from features.labels import CHARGEBACK, VERDICT, LabelFeed, Report, add_report, spells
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
    found = spells(reduce(add_report, reports, []), time=1)
    assert [(spell.start, spell.end) for spell in found] == expected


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
    assert spells(withdrawn, 0) == []
    assert [spell.start for spell in spells(standing, 0)] == [7 * DAY]
