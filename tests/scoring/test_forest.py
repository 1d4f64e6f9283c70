"""The compiled walk gives what XGBoost gives."""

import json

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from features.errors import BadInput
from scoring.forest import Forest


def fitted(seed, **params):
    chance = np.random.default_rng(seed)
    matrix = chance.integers(-3, 4, (300, 5)).astype(np.float32) * chance.choice([0.1, 1, 1e9], 5).astype(
        np.float32
    )
    labels = (matrix[:, 0] > 0) ^ (matrix[:, 1] < 0) ^ (chance.random(300) < 0.2)
    matrix[chance.random(matrix.shape) < 0.25] = np.nan
    params = {"objective": "binary:logistic", "nthread": 1, "seed": seed} | params
    return matrix, xgboost.train(params, xgboost.DMatrix(matrix, labels), 8)


@given(
    st.integers(0, 1000),
    st.integers(1, 12),
    st.sampled_from([{}, {"gamma": 3, "tree_method": "exact"}, {"grow_policy": "lossguide"}, {"gamma": 1e9}]),
)
def test_margins_and_contributions_are_xgboosts_and_a_row_scores_the_same_alone(seed, depth, params):
    matrix, booster = fitted(seed, max_depth=depth, **params)
    forest = Forest(booster)
    margins = forest.margins(matrix)
    np.testing.assert_allclose(margins, booster.inplace_predict(matrix, predict_type="margin"), atol=1e-5)
    theirs = booster.predict(xgboost.DMatrix(matrix), pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(forest.contributions(matrix), theirs[:, :-1], atol=1e-5)
    assert [forest.margins(matrix[[row]])[0] for row in range(40)] == margins[:40].tolist()


@pytest.mark.parametrize("threshold", [-np.inf, np.inf])
@pytest.mark.parametrize("default_left", [0, 1])
def test_an_infinite_threshold_parts_missing_values_from_the_rest_as_in_xgboost(threshold, default_left):
    """XGBoost makes such splits from 3.3 on, and every version loads them."""
    matrix, booster = fitted(0, max_depth=3)
    model = json.loads(booster.save_raw("json"))
    for tree in model["learner"]["gradient_booster"]["model"]["trees"][::2]:
        tree["split_conditions"][0], tree["default_left"][0] = threshold, default_left
    booster = xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))
    matrix[0], matrix[1] = np.finfo(np.float32).min, np.finfo(np.float32).max
    forest = Forest(booster)
    margins = booster.inplace_predict(matrix, predict_type="margin")
    np.testing.assert_allclose(forest.margins(matrix), margins, atol=1e-5)
    theirs = booster.predict(xgboost.DMatrix(matrix), pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(forest.contributions(matrix), theirs[:, :-1], atol=1e-5)


@pytest.mark.parametrize("params", [{"booster": "gblinear"}, {"objective": "reg:squarederror"}])
def test_a_model_that_the_walk_would_get_wrong_is_refused(params):
    with pytest.raises(BadInput, match="served"):
        Forest(fitted(0, **params)[1])
