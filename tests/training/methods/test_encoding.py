import numpy as np
import pytest

from features.catalog import Catalog
from features.keys import code_of
from features.observed import Values
from features.profile import Profile
from features.rows import Tokens
from training.methods.encoding import fit_encoders, past_only

PROFILE = Profile(
    id="id",
    time="t",
    amount="sum",
    label="bad",
    partition_key="card",
    client=("card",),
    categorical=("shop",),
    coded=("area",),
)
CATALOG = Catalog(PROFILE, PROFILE.schema(["shop", "area"]))
NAN = np.nan


def values_of(cells, name, vocabulary):
    codes = np.zeros((len(cells), len(CATALOG.categories)), np.int64)
    codes[:, CATALOG.categories[name]] = (
        list(map(code_of, np.array(cells, np.float32)))
        if name == "area"
        else [Tokens(vocabulary)[cell] for cell in cells]
    )
    return Values(np.zeros((len(cells), len(CATALOG.numbers)), np.float32), codes)


def encoded(method, seen, later, name="shop", y=None, weight=None):
    """Each feature's values for the `later` cells, once fitted on those `seen`."""
    vocabulary = {}
    codes = values_of(seen, name, vocabulary).codes
    y, weight = np.array(y or [0] * len(seen), np.float32), np.array(weight or [1] * len(seen), np.float32)
    fitted = fit_encoders(method, CATALOG, [name], codes, vocabulary, y, weight, lambda *_: None)
    matrix = CATALOG.encoder(fitted.features, fitted.tables).encode(values_of(later, name, {}))
    return {feature.name: column.tolist() for feature, column in zip(fitted.features, matrix.T, strict=True)}


def near(*values):
    return pytest.approx(list(values), nan_ok=True)


def test_labels_follow_the_order_of_the_text():
    seen = ["safari 9", "chrome 100", None, "chrome 63", "edge"]
    later = ["chrome 63", "chrome 100", "edge", "safari 9", "new", None]
    assert encoded("label", seen, later) == {"shop:label": near(0, 1, 2, 3, NAN, NAN)}


def test_labels_of_coded_columns_follow_the_numbers():
    assert encoded("label", [10, -1, 2, -7], [-7, -1, 2, 10], "area") == {"area:label": [0, 1, 2, 3]}


def test_frequencies_are_shares_of_the_weight():
    found = encoded("frequency", ["a", "a", "b", None], ["a", "b", "new", None], weight=[1, 1, 6, 2])
    assert found == {"shop:frequency": near(0.2, 0.6, 0, NAN)}


def test_one_hot_marks_each_category():
    assert encoded("one-hot", ["b", "a", "b"], ["a", "b", "new", None]) == {
        "shop:is:b": near(0, 1, 0, NAN),
        "shop:is:a": near(1, 0, 0, NAN),
    }


def test_one_hot_takes_only_the_commonest_of_many():
    seen = [number for number in range(1, 21) for _ in range(number)]
    assert list(encoded("one-hot", seen, [1], "area")) == [f"area:is:{n}" for n in range(20, 12, -1)]


@pytest.mark.parametrize(
    ("method", "cells", "names"),
    [
        ("paper", "ab", {"shop:is:a", "shop:is:b"}),
        ("paper", "abcdef", {"shop:label", "shop:frequency"}),
        ("auto", "ab", {"shop:label"}),
        ("auto", "abcdef", {"shop:label", "shop:frequency"}),
    ],
)
def test_cardinality_chooses_the_encoders(method, cells, names):
    assert set(encoded(method, list(cells), ["a"])) == names


def test_the_stored_target_table_is_a_smoothed_rate_over_the_overall_one():
    found = encoded("target", list("aabbb"), ["a", "b", "new"], y=[1, 0, 0, 0, NAN])
    assert found == {"shop:target": near((1 + 20 / 4) / 22 * 4, (20 / 4) / 22 * 4, 1)}


@pytest.mark.parametrize("delay", [0, 7])
def test_a_training_row_sees_only_labels_reported_before_it(delay):
    random, vocabulary = np.random.default_rng(0), {}
    cells = random.choice(["a", "b", "c", None], 200)
    time = np.sort(random.integers(0, 60, 200)).astype(np.float64)
    y, weight = random.choice(np.float32([0, 0, 1, NAN]), 200), random.choice(np.float32([1, 3]), 200)
    codes, rows = values_of(cells, "shop", vocabulary).codes, np.array([0, 5, 5, *range(20, 200, 3)])
    fitted = fit_encoders("target", CATALOG, ["shop"], codes, vocabulary, y, weight, lambda *_: None)
    matrix = np.zeros((len(rows), 1), np.float32)
    past_only(matrix, fitted.features, CATALOG, codes, y, weight, time, delay, rows)
    for row, found in zip(rows, matrix[:, 0], strict=True):
        heard = (time + delay <= time[row]) & (time < time[row]) & ~np.isnan(y)
        own, expected = heard & (cells == cells[row]), 1
        if y[heard].any():
            overall = np.average(y[heard], weights=weight[heard])
            expected = (weight[own] @ y[own] + 20 * overall) / (weight[own].sum() + 20) / overall
        assert found == pytest.approx(expected, rel=1e-5)
