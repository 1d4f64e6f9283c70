"""Promise: a row's features depend only on earlier events, and on labels reported by then."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from features.clock import DAY
from features.labels import LabelFeed
from tests.features.payments import features_of

payment = st.fixed_dictionaries(
    {
        "gap": st.sampled_from([0, 1, 3600, DAY, 3 * DAY, 31 * DAY]),
        "amount": st.sampled_from([0, -5, 10, 99.99, 1e6]),
        "card": st.sampled_from(["a", "b", None]),
        "zip": st.sampled_from([1, 2, None]),
        "device": st.sampled_from(["x", None]),
        "count": st.sampled_from([0, 3, None]),
        "fraud": st.sampled_from([0, 1]),
    }
)
payments = st.lists(payment, min_size=1, max_size=25)
delays = st.sampled_from([0, 1, DAY, 4 * DAY])


def timed(drawn):
    times = np.cumsum([fields["gap"] for fields in drawn]).tolist()
    return [fields | {"time": time} for fields, time in zip(drawn, times, strict=True)]


def table(features):
    return np.array(list(features.values())).T


@given(payments, payments, delays)
def test_later_rows_change_no_earlier_feature(past, future, delay):
    alone = table(features_of(timed(past), LabelFeed(delay)))
    followed = table(features_of(timed(past + future), LabelFeed(delay)))
    np.testing.assert_array_equal(followed[: len(past)], alone)
    assert not np.isinf(followed).any()


@given(payments, st.sets(st.integers(0, 25)), delays)
def test_batches_change_no_feature(drawn, cuts, delay):
    whole = table(features_of(timed(drawn), LabelFeed(delay)))
    np.testing.assert_array_equal(table(features_of(timed(drawn), LabelFeed(delay), cuts)), whole)
    np.testing.assert_array_equal(table(features_of(timed(drawn), LabelFeed(delay), range(25))), whole)


@given(payments, st.integers(0, 24), delays)
def test_flipping_every_label_not_yet_reported_changes_nothing(drawn, row, delay):
    rows, row = timed(drawn), row % len(drawn)
    now = rows[row]["time"]
    unreported = [fields["time"] + delay > now or fields["time"] == now for fields in rows]
    flipped = [
        fields | {"fraud": fields["fraud"] ^ flip} for fields, flip in zip(rows, unreported, strict=True)
    ]
    np.testing.assert_array_equal(
        table(features_of(flipped, LabelFeed(delay)))[: row + 1],
        table(features_of(rows, LabelFeed(delay)))[: row + 1],
    )
