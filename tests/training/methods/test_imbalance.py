import numpy as np
import pytest

from features.encoders import Feature
from training.methods import imbalance

FEATURES = [
    Feature("a", "value", ("a",)),
    Feature("b", "value", ("b",)),
    Feature("area", "value", ("area",)),
    Feature("area:frequency", "frequency", ("area",)),
]


def rebalance(method, matrix, y, weight=1, origins=None):
    matrix, y = np.float32(matrix), np.float32(y)
    weight = np.where(y == 1, 1, weight).astype(np.float32)
    return imbalance.rebalance(
        method, matrix, y, weight, FEATURES[: matrix.shape[1]], lambda *_: None, origins
    )


@pytest.fixture
def rows():
    """The 20 frauds of 200 lie on the line b = 2a, with b missing on five. The others lie far from them."""
    random, y = np.random.default_rng(0), np.arange(200) % 10 == 0
    a, area = random.random(200) + 3 * y, random.choice([100, 200, 300], 200)
    matrix = np.float32([a, 2 * a, area, area / 1000]).T
    matrix[:50, 1] = np.nan
    return matrix, y


def distinct(matrix):
    return {row.tobytes() for row in matrix}


@pytest.mark.parametrize(("weight", "expected"), [(1, 9), (3, 27)])
def test_a_fraud_weighs_as_much_as_its_share_of_the_others(rows, weight, expected):
    matrix, y, weights = rebalance("weights", *rows, weight)
    assert matrix.tobytes() == rows[0].tobytes()
    assert (set(weights[y == 1]), set(weights[y == 0])) == ({expected}, {weight})


@pytest.mark.parametrize(("method", "each"), [("oversample", 180), ("undersample", 20)])
def test_random_sampling_evens_the_classes_with_real_rows(rows, method, each):
    matrix, y, weights = rebalance(method, *rows)
    assert np.bincount(y.astype(int)).tolist() == [each, each]
    assert distinct(matrix[y == 1]) == distinct(rows[0][rows[1]])
    assert distinct(matrix[y == 0]) <= distinct(rows[0][~rows[1]])
    assert set(weights) == {1}


@pytest.mark.parametrize("method", ["smote", "smote-tomek"])
def test_new_frauds_lie_between_real_ones_and_keep_codes_and_gaps(rows, method):
    matrix, y, _ = rebalance(method, *rows)
    a, b, area, frequency = matrix[y == 1].T
    real = rows[0][rows[1], 0]
    assert len(np.unique(a)) == len(a) == 180
    assert distinct(matrix) >= distinct(rows[0])
    assert (a.min(), a.max()) == (real.min(), real.max())
    assert 0.1 < np.isnan(b).mean() < 0.4
    assert np.isclose(b, 2 * a).mean() > 0.4
    assert set(area) == {100, 200, 300}
    np.testing.assert_allclose(frequency, area / 1000)


def test_tomek_removes_the_legitimate_row_of_each_link():
    places, y = [1, 1.1, 5, 5.01, 9, 9.1, 20, 20.01], [0, 0, 0, 1, 1, 1, 1, 0]
    matrix, y, _ = rebalance("tomek", [[place, np.nan] for place in places], y)
    assert matrix[:, 0].tolist() == pytest.approx([1, 1.1, 5.01, 9, 9.1, 20])
    assert y.tolist() == [0, 0, 1, 1, 1, 1]
    assert np.isnan(matrix[:, 1]).all()


def test_smote_with_tomek_removes_both_rows_of_a_link():
    places, y = [1, 1.1, 1.2, 1.3, 5, 5.00001, 9, 9.1], [0, 0, 0, 0, 0, 1, 1, 1]
    matrix, y, _ = rebalance("smote-tomek", [[place] for place in places], y)
    assert y.tolist() == [0] * 4 + [1] * 4
    assert not np.isclose(matrix, 5, atol=1e-4).any()


def test_a_long_file_is_searched_in_stretches(rows, monkeypatch):
    monkeypatch.setattr(imbalance, "STRETCH", 12)
    matrix, y, _ = rebalance("smote-tomek", *rows)
    assert len(distinct(matrix[y == 1])) == 180


def test_copies_of_a_transaction_neither_hide_a_link_nor_outlive_it():
    origins = np.arange(6).repeat(3)
    places, y = np.array([1, 1.1, 5, 5.01, 9, 9.1]), np.array([0, 0, 0, 1, 1, 1])
    matrix, _, _ = rebalance("tomek", places[origins, None], y[origins], origins=origins)
    assert matrix[:, 0] == pytest.approx(np.repeat([1, 1.1, 5.01, 9, 9.1], 3))


def test_a_new_fraud_is_not_made_from_two_copies_of_one(rows):
    origins = np.arange(200).repeat(6)
    matrix, y, _ = rebalance("smote", rows[0][origins], rows[1][origins], origins=origins)
    assert np.isin(matrix[y == 1, 0], rows[0][:, 0]).sum() == pytest.approx(20 * 6, abs=5)
