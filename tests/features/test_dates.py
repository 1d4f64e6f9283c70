from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.clock import Clock
from features.dates import Dates, order_among, short_dates

MOMENT = datetime(2024, 3, 15, 14, 5, tzinfo=UTC).timestamp()
WRITTEN = [
    *("2024-03-15 14:05", "2024/3/15 14:05:00", "15/03/2024 14:05", "3/15/24 2:05 PM", "15.03.24 14:05"),
    *("15-Mar-24 14:05", "Fri, 15 Mar 2024 14:05:00 GMT", "March 15, 2024, 2:05\u202fpm", "2024 3 15 14 5"),
    *(
        "2024-03-15 15:05:00 CET",
        "2024-03-15 07:05 PDT",
        "2024-03-15 19:35:00 +05:30",
        "2024-03-15 10:35 -0330",
    ),
    *("2024-03-15T15:05+01:00[Europe/Paris]", "2024-03-15 23:05 Asia/Tokyo", "2024-03-15 14:05:00+00"),
    *("20240315140500", "20240315T140500Z", "20240315 14:05", [2024, 3, 15, 14, 5], 45366.586805555555),
    *(1710511500, "1710511500000", 1710511500000000, 1710511500000000000, "1.7105115E+15"),
]


@pytest.mark.parametrize("written", WRITTEN, ids=str)
def test_one_moment_in_many_forms(written):
    assert Dates().read(written) == MOMENT


@pytest.mark.parametrize(
    ("dates", "written"),
    [
        (Dates(zone="America/New_York"), "2024-03-15 10:05"),
        (Dates(zone="America/New_York"), "2024-03-15T14:05Z"),
        (Dates(zone="Asia/Shanghai"), "2024-03-15 22:05 CST"),
        (Dates(pattern="%d%m%Y-%H.%M", zone="Europe/Berlin"), "15032024-15.05"),
        (Dates(pattern="%d%m%Y-%H.%M"), "2024-03-15T14:05:00Z"),
        (Dates("ymd"), "24/03/15 14:05"),
        (Dates("mdy"), "03.15.2024 14:05"),
        (Dates(), "2024-03-15 10:05:00 America/New_York"),
    ],
)
def test_what_the_profile_states(dates, written):
    assert dates.read(written) == MOMENT


def test_the_hour_that_comes_twice_is_told_by_its_zone():
    first, second = map(Dates(zone="Europe/Berlin").read, ("2024-10-27 02:50 CEST", "2024-10-27 02:10 CET"))
    assert second - first == 20 * 60


@pytest.mark.parametrize(
    ("dates", "written", "words"),
    [
        (Dates(), "01/02/2024", "date_order"),
        (Dates("mdy"), "31/01/2024", 'no date in the order "mdy"'),
        (Dates(), "2024-03-15 14:05 IST", "time_zone"),
        (Dates(), "2024-03-15 14:05 Mars/Base", "time_zone"),
        *(
            (Dates(), wrong, "time_pattern")
            for wrong in ("31.02.2024", "14:05", 7, True, [1, 2], {}, "1e999")
        ),
    ],
)
def test_a_doubt_names_the_setting_that_settles_it(dates, written, words):
    with pytest.raises(ValueError, match=words):
        dates.read(written)


@pytest.mark.parametrize(
    ("written", "order"),
    [
        (["1/2/24", "2/24/24"], "mdy"),
        (["01/02/2024", "31/01/2024"], "dmy"),
        (["10/03/2024", "11/03/2024"], None),
    ],
)
def test_a_columns_dates_show_their_order(written, order):
    assert order_among(short_dates(written)) == order


@given(st.sampled_from(["hours", "days", "epoch_ms", "spreadsheet", "datetime"]), st.integers(0, 4 * 10**9))
def test_a_clock_reads_what_it_writes(form, seconds):
    assert Clock(form).read(Clock(form).write(seconds)) == seconds
