"""A command that is told to end cleans up first."""

import os
import signal

import pytest

from tests.stream.running import start_workers
from tests.waiting import wait_for


@pytest.mark.parametrize(
    "signals",
    [[signal.SIGTERM], [signal.SIGHUP], [signal.SIGHUP, signal.SIGTERM]],
    ids=["term", "hup", "both"],
)
def test_score_leaves_no_temporary_folder(signals, spawn, made_up, bundle_path, tmp_path):
    # Nothing reads this pipe, so the command cannot finish before the signal comes.
    os.mkfifo(pipe := tmp_path / "pipe")
    outputs = "--out", tmp_path / "scores.csv", "--features-out", pipe
    score = spawn("score", made_up, "--bundle", bundle_path, *outputs, env={"TMPDIR": tmp_path})
    wait_for(lambda: len(list(tmp_path.glob(".fraudline-*/new/*"))) == 2, "both outputs to be begun", 120)
    for number in signals:
        score.send_signal(number)
    assert score.wait(60) == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == [pipe]
    assert "Traceback" not in score.err.read_text()


def test_a_worker_whose_terminal_closes_stops_in_order_and_leaves_no_temporary_folder(
    spawn, settings, bundle_path, tmp_path
):
    (worker,) = start_workers(spawn, settings, "--bundle", bundle_path, env={"TMPDIR": tmp_path})
    worker.send_signal(signal.SIGHUP)
    assert worker.wait(60) == 0
    assert list(tmp_path.iterdir()) == []
    assert "Traceback" not in worker.err.read_text()
