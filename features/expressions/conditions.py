"""Many conditions on one batch, in one compiled pass.

The evaluator spends some microseconds on each operator, however few the rows, which a hundred rules would
feel. So AND, OR and NOT become jumps between tests of whether one operand lies in a set of ranges. The
evaluator works out each operand once, and any part of another form is an operand too.
"""

import math
from collections.abc import Sequence

import numpy as np

from features.compiled import compiled
from features.expressions.evaluator import Evaluator
from features.expressions.tree import Node
from features.rows import Doubles, Integers, Mask
from features.values import token_of

_HOLDS, _FAILS = -1, -2
_TEST = np.dtype([(name, "i8") for name in ("operand", "first", "end", "inside", "outside", "missing")])
"""Its ranges are `bounds[first:end]`. The last three give the next test, or else _HOLDS or _FAILS."""
_SPARE_BITS = 11
"""Without these, a text's token is exact as a 64-bit float."""


class Conditions:
    def __init__(self, conditions: Sequence[Node]) -> None:
        self._operands: dict[Node, int] = {}
        self._bound_list: list[float] = []
        self._test_list: list[tuple[int, ...]] = []
        self._starts = np.array([self._add(node, True, _HOLDS, _FAILS) for node in conditions], np.int64)
        self._tests, self._bounds = np.array(self._test_list, _TEST), np.array(self._bound_list, np.float64)

    def hold(self, evaluator: Evaluator, rows: int) -> Mask:
        """Rows by conditions. One that is missing does not hold."""
        operands = np.empty((len(self._operands), rows))
        for node, at in self._operands.items():
            values = evaluator.values(node)
            operands[at] = np.where(values, values >> _SPARE_BITS, np.nan) if node.kind == "text" else values
        return _run(self._tests, self._bounds, self._starts, operands)

    def _add(self, node: Node, wanted: bool, yes: int, no: int) -> int:
        """Returns the first of the tests that go on to `yes` if the node is `wanted`, and else to `no`."""
        if node.op == "not":
            return self._add(node.args[0], not wanted, yes, no)
        if node.op in ("and", "or"):
            needs_all = (node.op == "and") == wanted
            for part in reversed(node.args):
                first = self._add(part, wanted, yes, no)
                yes, no = (first, no) if needs_all else (yes, first)
            return first
        operand, bounds = _ranges(node)
        inside, outside = (yes, no) if wanted else (no, yes)
        missing = inside if node.op == "is null" else no
        place, first = self._operands.setdefault(operand, len(self._operands)), len(self._bound_list)
        self._bound_list += bounds
        self._test_list.append((place, first, len(self._bound_list), inside, outside, missing))
        return len(self._test_list) - 1


def _ranges(node: Node) -> tuple[Node, list[float]]:
    """An operand, and the rising values from which the node is true, then false, then true, and so on."""
    if node.op == "is null":
        return node.args[0], []
    written = node.args[1:]
    if written and all(arg.op == "literal" and arg.value is not None for arg in written):
        operand = node.args[0]
        values = [_as_operand(arg) for arg in written]
        low, past = values[0], math.nextafter(values[-1], math.inf)
        each = [bound for value in sorted(set(values)) for bound in (value, math.nextafter(value, math.inf))]
        forms = {"=": each, "in": each, "<>": [-math.inf, *each]}
        if written[0].kind != "text":
            forms |= {"<": [-math.inf, low], "<=": [-math.inf, past], ">": [past], ">=": [low]}
            forms |= {"between": [low, past] if low < past else []}
        if node.op in forms:
            return operand, forms[node.op]
    return node, [-math.inf, 0.0, math.nextafter(0.0, 1.0)]


def _as_operand(literal: Node) -> float:
    return float(token_of(literal.name) >> _SPARE_BITS if literal.kind == "text" else literal.value or 0)


@compiled
def _run(tests: np.ndarray, bounds: Doubles, starts: Integers, operands: Doubles) -> Mask:
    holds = np.empty((operands.shape[1], len(starts)), np.bool_)
    for condition, start in enumerate(starts):
        for row in range(len(holds)):
            at = start
            while at >= 0:
                test = tests[at]
                value, low, high = operands[test.operand, row], test.first, test.end
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if bounds[middle] <= value else (low, middle)
                at = (
                    test.missing
                    if np.isnan(value)
                    else test.inside
                    if (low - test.first) % 2
                    else test.outside
                )
            holds[row, condition] = at == _HOLDS
    return holds
