"""Evaluates checked expressions on a batch, with NumPy.

Numbers, times and conditions are 64-bit floats, with NaN where missing. Texts are tokens, with 0.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from fnmatch import translate
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.compiled import compiled
from features.expressions.functions import FUNCTIONS
from features.expressions.tree import Kind, Node
from features.keys import Codes
from features.rows import Doubles, Floats, Integers, Rows
from features.values import LONGEST, token_of

Array = NDArray[Any]

_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "negative": np.negative,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WILDCARDS = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


class Evaluator:
    """For one batch. It works out each derived value once."""

    def __init__(
        self,
        rows: Rows,
        derived: Mapping[str, Node],
        source: Callable[[str], Array],
        scores: Doubles | None = None,
    ) -> None:
        self._rows, self._derived, self._source, self._scores = rows, derived, source, scores
        self._known: dict[tuple[str, str], Array] = {}

    def values(self, node: Node) -> Array:
        with np.errstate(all="ignore"):
            return self._evaluate(node)

    def holds(self, node: Node) -> NDArray[np.bool_]:
        """A missing condition does not."""
        return _is_true(self.values(node))

    def codes(self, node: Node) -> Integers:
        """Equal exactly where the values are, and 0 where they are missing."""
        if node.op == "column":
            return Codes(self._rows.schema, [node.name]).of(self._rows)[:, 0]
        values = self.values(node)
        return (
            values
            if node.kind == "text"
            else np.where(np.isnan(values), 0, (values + 0.0).view(np.int64) + 1)
        )

    def _evaluate(self, node: Node, kind: Kind = "number") -> Array:
        """`kind` is that of a NULL."""
        rows = self._rows
        match node.op:
            case "literal" if "text" in (node.kind, kind):
                return np.full(len(rows), self._token(None if node.value is None else node.name))
            case "literal":
                return np.full(len(rows), math.nan if node.value is None else float(node.value))
            case "time":
                return rows.time
            case "amount":
                return rows.amount
            case "score" if self._scores is not None:
                return self._scores
            case "column" | "derived" | "source":
                if (node.op, node.name) not in self._known:
                    self._known[node.op, node.name] = self._named(node)
                return self._known[node.op, node.name]
            case "call" if FUNCTIONS[node.name].takes[0] == "text":
                function, numbers = FUNCTIONS[node.name].call, [arg.value for arg in node.args[1:]]
                return self._each(
                    lambda text: function(text, *numbers), node.kind, self._evaluate(node.args[0], "text")
                )
            case "call":
                return _finite(FUNCTIONS[node.name].call(*map(self._evaluate, node.args)))
            case "case" | "coalesce" | "nullif":
                return self._choose(node)
            case "||":
                return self._each(operator.add, "text", *(self._evaluate(arg, "text") for arg in node.args))
            case op if op in _ARITHMETIC:
                return _finite(_ARITHMETIC[op](*map(self._evaluate, node.args)))
        return self._condition(node)

    def _named(self, node: Node) -> Array:
        rows = self._rows
        if node.op == "derived":
            return self._evaluate(self._derived[node.name])
        if node.op == "source":
            values = self._source(node.name)
            return values if node.kind == "text" else _as_written(values)
        if node.kind == "text":
            return rows.token(node.name)
        if node.kind == "time":
            return self._each(float, "number", rows.token(node.name))
        numbers = _as_written(rows.number(node.name))
        if node.name not in rows.long_codes:
            return numbers
        return np.where(
            rows.long_codes[node.name], self._each(float, "number", rows.long_codes[node.name]), numbers
        )

    def _choose(self, node: Node) -> Array:
        tests = len(node.args) // 2 if node.op == "case" else 0
        *values, last = (self._evaluate(arg, node.kind) for arg in node.args[tests:])
        if node.op == "nullif":
            return np.where(
                values[0] == last, self._evaluate(Node("literal", kind="null"), node.kind), values[0]
            )
        if node.op == "coalesce":
            chosen = [~_is_missing(value) for value in values]
        else:
            chosen = [_is_true(self._evaluate(test)) for test in node.args[:tests]]
        return np.select(chosen, values, last) if values else last

    def _condition(self, node: Node) -> Doubles:
        kind: Kind = "text" if node.op == "like" or any(arg.kind == "text" for arg in node.args) else "number"
        first = self._evaluate(node.args[0], kind)
        match node.op:
            case "is null":
                return _is_missing(first).astype(np.float64)
            case "not":
                return _unless_missing(first == 0, first)
            case "like":
                matches = _like(node.args[1].name)
                return self._each(lambda text: matches(text) is not None, "number", first)
            case "in":
                listed = [arg.value for arg in node.args[1:] if arg.value is not None]
                found = np.isin(first, [token_of(str(v)) if kind == "text" else float(v) for v in listed])
                has_null = len(listed) < len(node.args) - 1
                return np.where(found, 1.0, np.nan if has_null else _unless_missing(found, first))
        others = [self._evaluate(arg, kind) for arg in node.args[1:]]
        if node.op in ("and", "or"):
            return _connect([first, *others], decisive=node.op == "or")
        if node.op == "between":
            return _connect(
                [self._compare(">=", first, others[0]), self._compare("<=", first, others[1])], False
            )
        if {arg.op for arg in node.args} == {"amount", "column"}:
            return self._compare(node.op, _as_a_column(first), _as_a_column(others[0]))
        return self._compare(node.op, first, others[0])

    def _compare(self, op: str, left: Array, right: Array) -> Doubles:
        if left.dtype == np.int64 and op not in ("=", "<>"):
            return self._each(_COMPARISONS[op], "number", left, right)
        return _unless_missing(_COMPARISONS[op](left, right), left, right)

    def _each(self, function: Callable[..., Any], gives: Kind, *texts: Integers) -> Array:
        """Calls a function of texts once for each distinct one, or pair."""
        text_of = self._rows.vocabulary.__getitem__
        rows = list(zip(*(own.tolist() for own in texts), strict=True))
        results = {tokens: function(*map(text_of, tokens)) if all(tokens) else None for tokens in set(rows)}
        if gives == "text":
            results = {tokens: self._token(text) for tokens, text in results.items()}
        return np.array([results[tokens] for tokens in rows], np.int64 if gives == "text" else np.float64)

    def _token(self, text: str | None) -> int:
        if not text:
            return 0
        token = token_of(text := text[:LONGEST])
        self._rows.vocabulary[token] = text
        return token


def _is_missing(values: Array) -> NDArray[np.bool_]:
    return np.equal(values, 0) if values.dtype == np.int64 else np.isnan(values)


def _is_true(values: Doubles) -> NDArray[np.bool_]:
    return np.abs(values) > 0


def _unless_missing(truth: Array, *operands: Array) -> Doubles:
    return np.where(reduce(np.logical_or, map(_is_missing, operands)), np.nan, truth)


def _connect(conditions: list[Doubles], decisive: bool) -> Doubles:
    """AND is decided by one false, and OR by one true. Else a missing condition leaves it missing."""
    decided = reduce(np.logical_or, (_is_true(own) if decisive else own == 0 for own in conditions))
    return np.where(decided, decisive, _unless_missing(np.array(not decisive), *conditions))


def _as_a_column(numbers: Doubles) -> Doubles:
    """The amount has more decimals than a column keeps, yet must equal a column that repeats it."""
    return np.where(numbers % 1 == 0, numbers, _as_written(numbers.astype(np.float32)))


def _finite(numbers: Doubles) -> Doubles:
    """A division by zero, and the like, is missing."""
    return np.where(np.isinf(numbers), np.nan, numbers)


@lru_cache(maxsize=1024)
def _like(pattern: str) -> Callable[[str], object]:
    # fnmatch's translation does not backtrack, however many wildcards there are.
    return re.compile(translate(pattern.translate(_WILDCARDS))).match


@compiled
def _as_written(numbers: Floats) -> Doubles:
    """A 32-bit 0.1 is a little more than 0.1. Rounded to its 7 digits, it compares as it was written."""
    written = numbers.astype(np.float64)
    for at, number in enumerate(written):
        if abs(number) > 1e-15 and number != math.floor(number):
            scale = 10.0 ** max(6 - math.floor(math.log10(abs(number))), 1)
            written[at] = round(number * scale) / scale
    return written
