import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.clock import DAY, HOUR
from features.errors import BadInput
from features.families.history_state import LATEST
from features.keys import ABSENT, Keys, describe_key, key_of
from tests.features.payments import CATALOG, PROFILE, features_of, rows_of

STATISTICS = [
    n.rpartition(":")[2] for n in CATALOG.numbers if n.startswith("history:card:") and "_of_" not in n
]


def test_history_holds_the_earlier_rows_and_not_this_one():
    found = features_of(
        [
            {"time": 0, "amount": 10, "count": 1},
            {"time": HOUR, "amount": 30},
            {"time": HOUR, "amount": 500, "card": "b"},
            {"time": 2 * HOUR, "amount": 50, "count": 4},
        ]
    )
    last = {name.removeprefix("history:card:"): column[-1] for name, column in found.items()}
    expected = {
        "transactions": 2,
        "since_first": 2 * HOUR,
        "since_latest": HOUR,
        "mean_amount": 20,
        "amount_spread": 10,
        "amount_to_mean": 2.5,
        "amount_deviations": 3,
        "amount_to_latest": 50 / 30,
        "hour_count": math.exp(-2) + math.exp(-1),
        "mean_of_count": 1,
        "change_of_count": 3,
    }
    assert {name: last[name] for name in expected} == pytest.approx(expected)
    assert found["history:card:transactions"][0] == 0
    assert np.isnan(found["history:card:mean_amount"][0])


@pytest.mark.parametrize(
    ("days", "earlier"),
    [
        pytest.param([0, 30, 60], [0, 1, 2], id="a gap of the horizon itself goes on"),
        pytest.param([0, 1, 32, 33, 34], [0, 1, 0, 1, 2], id="a longer gap restarts"),
        pytest.param([0, 1, 9000, 2, 3], [0, 1, 0, 2, 3], id="one absurd time ahead spoils nothing"),
        pytest.param([900, 901, 0, 902], [0, 1, 0, 2], id="nor does one behind"),
    ],
)
def test_the_horizon(days, earlier):
    assert features_of([{"time": day * DAY} for day in days])["history:card:transactions"].tolist() == earlier


def test_the_client_stays_one_while_its_day_count_grows_and_however_it_is_spelled():
    rows = rows_of(
        [
            {"time": DAY, "zip": 315, "age": 0},
            {"time": 5 * DAY + 1, "zip": 315.0, "age": "4"},
            {"time": 6 * DAY, "zip": "315", "age": 5.0},
            {"time": 6 * DAY, "zip": "315", "age": 0},
            {"time": 6 * DAY, "age": 5},
        ]
    )
    keys = Keys(PROFILE)
    clients = keys.of(rows)[:, 0].tolist()
    assert clients[0] == clients[1] == clients[2]
    assert len(set(clients)) == 3
    assert keys.partial(rows).tolist() == [False] * 4 + [True]
    assert [key_of(PROFILE, "client", fields) for fields in keys.fields(rows)] == clients
    assert describe_key(PROFILE, "client", keys.fields(rows)[4]) == "card a, a missing zip and day-age 1"


def test_a_link_with_no_value_links_nobody():
    assert Keys(PROFILE).of(rows_of([{"time": 0}]))[0, list(PROFILE.keys).index("device")] == ABSENT
    with pytest.raises(BadInput, match="needs a value for device"):
        key_of(PROFILE, "device", {"device": " "})


def last_of(payments):
    found = features_of(payments)
    return {n.removeprefix("history:card:"): found[n][-1] for n in found if n.startswith("history:card:")}


def test_a_late_event_takes_nothing_from_the_recent_counts():
    start = 10 * DAY
    last = last_of([{"time": time} for time in (start, start + 60, start + 120, 7 * DAY, start + 180)])
    assert (last["transactions"], last["since_latest"], last["since_first"]) == (4, 60, 3 * DAY + 180)
    assert last["hour_count"] == pytest.approx(sum(math.exp(-gap / HOUR) for gap in (60, 120, 180)))


def test_events_with_a_wrong_time_erase_nothing():
    days = [*range(100, 120), 9000, 9001, 0, 1, 120]
    last = last_of([{"time": day * DAY} for day in days])
    assert (last["transactions"], last["since_latest"], last["since_first"]) == (20, DAY, 20 * DAY)


@given(st.lists(st.tuples(st.integers(0, 20 * DAY), st.integers(1, 99)), min_size=1, max_size=40))
def test_in_any_order_an_event_reads_just_the_earlier_ones_that_have_come(drawn):
    drawn = [*drawn, (20 * DAY, 5)]
    found = features_of([{"time": time, "amount": amount} for time, amount in drawn])
    for row, (now, _) in enumerate(drawn):
        earlier = [(time, amount) for time, amount in drawn[:row] if time <= now]
        read = {name: found[f"history:card:{name}"][row] for name in STATISTICS}
        if earlier and row - len(earlier) > LATEST:
            assert [name for name, value in read.items() if value == value] == ["since_first"]
            continue
        assert read["transactions"] == len(earlier)
        assert read["day_count"] == pytest.approx(sum(math.exp((t - now) / DAY) for t, _ in earlier), 1e-4)
        if earlier:
            times, amounts = np.array(earlier).T
            assert (read["since_first"], read["since_latest"]) == (now - times.min(), now - times.max())
            assert read["mean_amount"] == pytest.approx(amounts.mean(), 1e-4)
        if len(earlier) > 1:
            assert read["amount_spread"] == pytest.approx(amounts.std(), 1e-3, 1e-3)


@pytest.mark.parametrize("amount", [59.95, 1_234_567.89, 0, -19.99])
def test_a_constant_amount_has_no_spread(amount):
    last = last_of([{"time": hour * HOUR, "amount": amount} for hour in range(30)])
    assert (last["amount_spread"], last["amount_deviations"]) == (0, 0)


@pytest.mark.parametrize("odd", [1e12, 99_999.99, -1500, -1e12])
@pytest.mark.parametrize("place", [0, 1, 5, 20])
def test_one_absurd_amount_or_a_refund_leaves_the_mean_alone(odd, place):
    amounts = [10, 30] * 10
    amounts.insert(place, odd)
    last = last_of([{"time": at, "amount": amount} for at, amount in enumerate([*amounts, 20])])
    assert (last["transactions"], last["mean_amount"], last["amount_spread"]) == pytest.approx((21, 20, 10))


def test_two_absurd_amounts_do_little_harm_and_a_lasting_change_is_learnt():
    def mean(amounts):
        return last_of([{"time": at, "amount": amount} for at, amount in enumerate(amounts)])["mean_amount"]

    assert 20 < mean([20] * 10 + [1e9] * 2 + [20] * 10) < 30
    assert mean([1] * 5 + [500] * 100) == pytest.approx(500, 0.1)
