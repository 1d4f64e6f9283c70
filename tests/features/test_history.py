import math

import numpy as np
import pytest

from features.clock import DAY, HOUR
from features.errors import BadInput
from features.keys import ABSENT, Keys, describe, key_of
from tests.features.payments import PROFILE, features_of, rows_of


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
    assert describe(PROFILE, "client", keys.fields(rows)[4]) == "card a, a missing zip and day-age 1"


def test_a_link_with_no_value_links_nobody():
    assert Keys(PROFILE).of(rows_of([{"time": 0}]))[0, list(PROFILE.keys).index("device")] == ABSENT
    with pytest.raises(BadInput, match="needs a value for device"):
        key_of(PROFILE, "device", {"device": " "})
