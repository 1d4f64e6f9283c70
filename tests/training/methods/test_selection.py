import numpy as np
import pytest

from training.methods.selection import sample, select

ROWS = 6000
METHODS = ["gain", "entropy", "forward", "recursive"]
NAMES = [f"f{at}" for at in range(30)]
PLANTED = {"f3", "f11", "f20"}


def selected(method, matrix, y, **options):
    weight = np.ones(len(y), np.float32)
    return select(method, matrix, NAMES, y.astype(np.float32), weight, lambda *_: None, **options)


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(ROWS, len(NAMES))).astype(np.float32)


@pytest.fixture
def planted(noise):
    """Fraud follows a slope in f3, both tails of f11, and the absence of f20. The rest is noise."""
    odds = -4 + 1.5 * noise[:, 3] + 2.5 * (np.abs(noise[:, 11]) > 1.15) + 2.5 * (noise[:, 20] > 0.7)
    noise[:, 20] = np.where(noise[:, 20] > 0.7, np.nan, 1)
    return noise, np.random.default_rng(1).logistic(size=ROWS) < odds


@pytest.mark.parametrize("method", METHODS)
def test_the_planted_features_are_recovered_and_the_rest_get_reasons(planted, method):
    found = selected(method, *planted, limit=3)
    assert set(found.kept) == PLANTED
    assert set(found.dropped) == set(NAMES) - PLANTED
    assert all(found.dropped.values())


def test_entropy_stops_at_the_planted_set_and_takes_no_copy(planted):
    matrix, y = planted
    matrix[:, 4] = matrix[:, 3] * 2
    assert set(selected("entropy", matrix, y).kept) == PLANTED


def test_entropy_is_not_fooled_by_empty_cells(noise):
    """Ten of these columns give each row a cell of its own, and a counted entropy of 0."""
    y = np.random.default_rng(1).random(ROWS) < 0.2
    assert len(np.unique(noise[:, :10].round(1), axis=0)) == ROWS
    assert len(selected("entropy", noise, y).kept) == 1


def test_forward_selection_stops_when_the_loss_does(planted):
    kept = selected("forward", *planted).kept
    assert set(kept[:3]) == PLANTED
    assert len(kept) < 15


def test_none_drops_only_what_never_varies(planted):
    matrix, y = planted
    matrix[:, 0], matrix[:, 1] = 7, np.nan
    assert selected("none", matrix, y, limit=3).kept == NAMES[2:]


def test_a_signal_that_turns_round_is_dropped_and_lasting_ones_stay(planted):
    matrix, y = planted
    matrix[:, 7] += np.where(np.arange(ROWS) < ROWS / 2, 2, -2) * y
    found = selected("none", matrix, y, lasting=True)
    assert "does not last" in found.dropped["f7"]
    assert set(found.kept) >= PLANTED
    assert "f7" in selected("gain", matrix, y, limit=4).kept


@pytest.mark.parametrize("method", [*METHODS, "none"])
def test_a_tiny_file_still_gives_a_feature(noise, method):
    found = selected(method, noise[:10], np.arange(10) % 2 == 0, lasting=True)
    assert found.kept
    assert sorted([*found.kept, *found.dropped]) == sorted(NAMES)


def test_a_sample_keeps_the_frauds_and_weighs_as_the_whole():
    y = np.float32(np.arange(10_000) % 50 == 0)
    rows, weight = sample(y, np.ones(10_000, np.float32), 1000)
    assert (len(rows), y[rows].sum()) == (1000, 200)
    assert (np.diff(rows) > 0).all()
    assert np.bincount(y[rows].astype(int), weight) == pytest.approx([9800, 200])
