"""The one predictor: a compiled walk of an XGBoost model's trees, several times as fast as XGBoost's own."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled
from features.errors import BadInput
from features.rows import Doubles, Floats
from scoring.booster import xgboost

_ABREAST = 128
"""Pairs of a row and a tree that go down together, so that the processor overlaps their memory reads."""

# A value goes right if it is at least the threshold. A row is laid out twice, with missing values as NaN,
# which never is, and then as +inf, which always is, even where the threshold is infinite. `column` picks the
# copy that sends them the node's default way. The right child follows the left. A leaf is its own left child.
_NODE = np.dtype([("threshold", "f4"), ("column", "u4"), ("left", "u4"), ("value", "f4")], align=True)
_TREE = np.dtype([("root", "u4"), ("depth", "u4")], align=True)


class Forest:
    def __init__(self, booster: xgboost.Booster) -> None:
        """Raises BadInput unless the walk gives what XGBoost gives."""
        # XGBoost writes an infinite threshold as -Infinity, which stricter JSON parsers refuse.
        learner = json.loads(booster.save_raw("json"))["learner"]
        if learner["gradient_booster"]["name"] != "gbtree":
            raise BadInput("Only XGBoost's gbtree booster can be served.")
        self.width = booster.num_features()
        trees = [self._nodes(tree) for tree in learner["gradient_booster"]["model"]["trees"]]
        self._trees = np.zeros(len(trees), _TREE)
        self._trees["root"] = np.cumsum([0, *(len(nodes) for nodes, _ in trees)])[:-1]
        self._trees["depth"] = [depth for _, depth in trees]
        for (nodes, _), root in zip(trees, self._trees["root"], strict=True):
            nodes["left"] += root
        self._all = np.concatenate([np.zeros(0, _NODE), *(nodes for nodes, _ in trees)], dtype=_NODE)
        probes = self._probes()
        self._base = 0.0
        offsets = booster.inplace_predict(probes, predict_type="margin") - self.margins(probes)
        self._base = _base_margin(learner)
        if not np.allclose(offsets, self._base, atol=1e-3, rtol=0):
            raise BadInput(
                "This XGBoost model cannot be served: it must be a binary:logistic model of plain trees."
            )

    def _nodes(self, tree: dict[str, Any]) -> tuple[NDArray[Any], int]:
        nodes = np.zeros(len(tree["left_children"]), _NODE)
        column = np.array(tree["split_indices"]) + self.width * (np.array(tree["default_left"]) == 0)
        children = np.array([tree["left_children"], tree["right_children"]])
        split = np.array(tree["split_conditions"], np.float32)
        cover = np.array(tree["sum_hessian"], np.float64)
        return nodes, _lay_out(children, column, split, cover, nodes)

    def _probes(self) -> Floats:
        """Rows that sit on the model's own thresholds, with some values missing."""
        random = np.random.default_rng(0)
        probes = np.full((128, self.width), np.nan, np.float32)
        splits = self._all[~np.isnan(self._all["threshold"])]
        if len(splits):
            picked = random.choice(splits, (len(probes), 2 * self.width))
            probes[np.arange(len(probes))[:, None], picked["column"] % self.width] = picked["threshold"]
        return probes

    def margins(self, matrix: Floats) -> Doubles:
        """Log-odds. Each row's trees are summed in one order, so a row scores the same in any batch."""
        return _walk(np.ascontiguousarray(matrix), self._all, self._trees) + self._base

    def contributions(self, matrix: Floats) -> Doubles:
        """Rows by features: what the splits on each feature added along the row's paths (Saabas's method)."""
        return _attribute(np.ascontiguousarray(matrix), self._all, self._trees)


def _base_margin(learner: dict[str, Any]) -> float:
    share = float(learner["learner_model_param"]["base_score"].strip("[]"))
    return float(np.log(share / (1 - share)))


@compiled
def _lay_out(children: Any, column: Any, split: Floats, cover: Doubles, nodes: Any) -> int:
    """Numbers one tree breadth first, gives each split the mean of its leaves, and returns the depth."""
    source, depth = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    used = 1
    for at in range(len(nodes)):
        old, node = source[at], nodes[at]
        if at >= used or children[0, old] < 0:  # Pruning leaves nodes that nothing points to.
            node.threshold, node.left, node.value = np.nan, at, split[old]
            continue
        node.threshold, node.column, node.left = split[old], column[old], used
        source[used], source[used + 1] = children[0, old], children[1, old]
        depth[used] = depth[used + 1] = depth[at] + 1
        used += 2
    for at in range(used - 1, -1, -1):
        left = nodes[at].left
        if left != at:
            share = cover[source[left]] / max(cover[source[left]] + cover[source[left + 1]], 1e-12)
            nodes[at].value = share * nodes[left].value + (1 - share) * nodes[left + 1].value
    return int(depth.max())


@compiled
def _spread(row: Floats, out: Floats) -> None:
    for at in range(len(row)):
        out[at] = row[at]
        out[len(row) + at] = np.inf if np.isnan(row[at]) else row[at]


@compiled
def _walk(matrix: Floats, nodes: Any, trees: Any) -> Doubles:
    margins = np.zeros(len(matrix))
    block = np.empty((min(_ABREAST, len(matrix)), 2 * matrix.shape[1]), np.float32)
    places = np.empty(_ABREAST, np.uint32)
    for first in range(0, len(matrix), _ABREAST):
        count = min(_ABREAST, len(matrix) - first)
        sums, together = margins[first : first + count], _ABREAST // count
        place = places[: together * count].reshape(together, count)
        for row in range(count):
            _spread(matrix[first + row], block[row])
        for start in range(0, len(trees), together):
            group, depth = trees[start : start + together], 0
            for tree in range(len(group)):
                place[tree], depth = group[tree].root, max(depth, group[tree].depth)
            for _ in range(depth):
                for tree in range(len(group)):
                    for row in range(count):
                        node = nodes[place[tree, row]]
                        place[tree, row] = node.left + np.uint32(block[row, node.column] >= node.threshold)
            for tree in range(len(group)):
                for row in range(count):
                    sums[row] += nodes[place[tree, row]].value
    return margins


@compiled
def _attribute(matrix: Floats, nodes: Any, trees: Any) -> Doubles:
    width = matrix.shape[1]
    gains = np.zeros((len(matrix), 2 * width))
    values = np.empty(2 * width, np.float32)
    place = np.empty(len(trees), np.uint32)
    deepest = 0
    for tree in trees:
        deepest = max(deepest, tree.depth)
    for row in range(len(matrix)):
        _spread(matrix[row], values)
        for at in range(len(trees)):
            place[at] = trees[at].root
        for _ in range(deepest):
            for at in range(len(trees)):
                node = nodes[place[at]]
                place[at] = node.left + np.uint32(values[node.column] >= node.threshold)
                gains[row, node.column] += nodes[place[at]].value - node.value
    return gains[:, :width] + gains[:, width:]
