"""Why a rule matched: the values that it read, as they are and in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from features.expressions.evaluator import Evaluator
from features.expressions.tree import Node
from features.observed import Observed, Values
from features.rows import Rows
from features.values import format_number
from scoring.outputs import Match, Reason
from scoring.scorer import Scored, Scorer

Value = float | str | None
MOST_MATCHES, MOST_VALUES, _LONGEST = 20, 12, 200
"""They keep an alert within a Kafka message, whatever the rules."""


def describe_matches(
    scorer: Scorer, scored: Scored, at: Sequence[int], fields: Sequence[Mapping[str, str]]
) -> list[tuple[list[Match], list[Reason]]]:
    """For each of these rows its matches, and as a reason the first that is no shadow, if any is."""
    matches = scored.decisions.matches
    if not (matches and (matched := matches.matched[at]).any()):
        return [([], []) for _ in at]
    reader, rules, described = RuleValues(scorer, scored, at), scorer.rule_set.rules, []
    for row, own in enumerate(matched):
        found = own.nonzero()[0].tolist()
        deciding = [rule for rule in found if not rules[rule].shadow][:1]
        shown = sorted({*deciding, *found[:MOST_MATCHES]})
        entries = [
            Match(rules[n].name, rules[n].action, rules[n].shadow, reader.values(n, row)) for n in shown
        ]
        reasons = [Reason.of_rule(rules[n].name, reader.text(n, row, fields[row])) for n in deciding]
        described.append((entries, reasons))
    return described


class RuleValues:
    """What the rules read of some rows of a batch. A row is given by its place among those."""

    def __init__(self, scorer: Scorer, scored: Scored, at: Sequence[int]) -> None:
        self._scorer, self._rulebook = scorer, scorer.rulebook
        self._rows: Rows = scored.observed.rows.take(at)
        values = Values(scored.values.numbers[at], scored.values.codes[at])
        observed, scores = Observed(self._rows, scored.observed.keys[at]), scored.decisions.scores[at]
        self._evaluator: Evaluator = scorer.rulebook.evaluator(scorer.catalog, observed, values, scores)
        self._read: dict[Node, list[Value]] = {}

    def values(self, rule: int, row: int) -> dict[str, Value]:
        return {
            self._name(leaf): self._value(leaf, row) for leaf in self._rulebook.leaves[rule][:MOST_VALUES]
        }

    def text(self, rule: int, row: int, fields: Mapping[str, str]) -> str:
        parts = []
        for leaf in self._rulebook.leaves[rule][:MOST_VALUES]:
            value, family = self._value(leaf, row), self._scorer.catalog.family_of.get(leaf.name)
            if family and leaf.op in ("source", "derived"):
                parts.append(family.describe(leaf.name, value, fields))
            else:
                shown = format_number(value) if isinstance(value, float) else value or "missing"
                parts.append(f"{self._name(leaf)} is {shown}")
        return "; ".join(dict.fromkeys(parts)) or "it matches every payment"

    def _name(self, leaf: Node) -> str:
        profile = self._scorer.profile
        if leaf.op == "column" and self._rulebook.column_of(leaf) not in profile.secret:
            return self._rulebook.column_of(leaf)
        return {"amount": profile.amount, "time": profile.time, "score": "score"}.get(leaf.op, leaf.name)

    def _value(self, leaf: Node, row: int) -> Value:
        if leaf not in self._read:
            self._read[leaf] = [self._written(leaf, value) for value in self._evaluator.values(leaf).tolist()]
        return self._read[leaf][row]

    def _written(self, leaf: Node, value: float) -> Value:
        if leaf.kind == "text":
            return self._rows.vocabulary[int(value)][:_LONGEST] if value else None
        if np.isnan(value):
            return None
        return self._scorer.profile.clock.describe(value) if leaf.kind == "time" else value
