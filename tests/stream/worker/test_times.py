"""Promise: a time that cannot be right is refused, and a real pause is not."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from features.clock import DAY
from features.errors import BadInput
from features.profile import load_profile
from features.time_limits import time_limits
from stream.state.namespace import Namespace
from stream.tools.dead_letters import read_letters
from tests.stream.in_process import run, send
from tests.stream.running import await_ids, latest, published, start_workers
from tests.waiting import wait_for

YEAR = 365 * DAY
NOW, TRAINED = 57.0 * YEAR, (49.0 * YEAR, 49.5 * YEAR)
DATED = replace(load_profile(), time_format="epoch_ms")


@pytest.mark.parametrize(
    ("years", "wrong"),
    [
        pytest.param([50, 50.1, 50.9, 51.7], [], id="pauses of months"),
        pytest.param([50, 0.05, 0.05, 50], [1, 2], id="seconds for milliseconds"),
        pytest.param([50, 55, 55, 51, 50], [1, 2, 3], id="years ahead"),
        pytest.param([70, 50], [0], id="the very first is in the future"),
        pytest.param([50, 45, 50], [], id="old ones"),
        pytest.param([50, 57, 57.01, 50], [], id="live traffic after a replay of old files"),
        pytest.param([57, 57.6, 57.6, 57], [1, 2], id="months into the future"),
        pytest.param([40, 49.6, 50], [], id="a first message that is older than the training rows"),
    ],
)
def test_which_times_of_a_stream_are_outliers(years, wrong):
    times = np.array(years) * YEAR
    assert time_limits(DATED, TRAINED, NOW).outliers(times, np.full(len(times), NOW)) == wrong


def test_live_traffic_that_is_read_again_months_later_is_still_right():
    times = np.array([50, 56, 56.5]) * YEAR
    assert time_limits(DATED, TRAINED, NOW).outliers(times, np.array([56, 56, 56.5]) * YEAR) == []


def test_a_stream_may_move_as_far_as_the_wall_clock_did_and_a_time_range_decides_alone():
    limits, later = time_limits(DATED, TRAINED, NOW), (np.array([53.0 * YEAR]), np.array([NOW]))
    assert limits.after(50 * YEAR, idle=DAY).outliers(*later) == [0]
    assert limits.after(50 * YEAR, idle=3 * YEAR).outliers(*later) == []
    stated = time_limits(replace(DATED, time_range=(0, 4e12)), TRAINED, NOW).after(50 * YEAR, 0)
    assert (stated.outliers(*later), stated.earliest) == ([], -math.inf)


@pytest.mark.real_kafka
def test_times_years_ahead_are_dead_letters_and_a_long_pause_is_not(
    settings, namespace_env, spawn, made_up, bundle_path
):
    run(namespace_env, "backfill", made_up, "--bundle", bundle_path)
    days = [3000, 3001, 91, 121, 321]
    payments = [
        {"TransactionID": id_, "TransactionDT": day * DAY, "TransactionAmt": 5, "card1": 1}
        for id_, day in enumerate(days)
    ]
    send(settings, "transactions", payments, key="1")
    start_workers(spawn, settings, "--bundle", bundle_path)
    wait_for(
        lambda: Namespace(settings).records(["4"])[0] and len(list(read_letters(settings))) == 2,
        "the outputs",
    )
    await_ids(settings, "scores", {"2", "3", "4"})
    assert latest(published(settings, "scores")).keys() == {"2", "3", "4"}
    for letter in read_letters(settings):
        assert letter.cause == "bad-time" and "far from the stream's own time" in letter.reason


@pytest.mark.parametrize("command", ["score", "backfill", "replay"])
def test_a_file_in_seconds_is_refused_by_a_bundle_of_milliseconds(command, settings, namespace_env, tmp_path):
    def save(name, unit):
        rows = (
            f"{at},{(1_700_000_000 + 600 * at) * unit},{at % 50},{at % 7},{at % 50 > 45:d}"
            for at in range(600)
        )
        (tmp_path / name).write_text("\n".join(["id,at,sum,card,bad", *rows]))
        return tmp_path / name

    roles = 'id="id"\ntime="at"\ntime_format="epoch_ms"\namount="sum"\nlabel="bad"\n'
    (profile := tmp_path / "own.toml").write_text(roles + 'client=["card"]\npartition_key="card"')
    bundle = tmp_path / "bundle"
    run({}, "train", save("ms.csv", 1000), "--profile", profile, "--trees", 2, "--out", bundle)
    out = ["--out", tmp_path / "scores.csv"] if command == "score" else []
    with pytest.raises(BadInput, match=r"seconds\.csv has .* 1970-01-20 .* Check the unit"):
        run(namespace_env, command, save("seconds.csv", 1), "--bundle", bundle, *out)
