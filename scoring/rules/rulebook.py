"""A rule set at work under one profile: what its conditions read, and which rows they match."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from features.catalog import Catalog
from features.errors import BadInput
from features.expressions.checker import Checker, Reading, nearest
from features.expressions.conditions import Conditions
from features.expressions.evaluator import Array, Evaluator
from features.expressions.tree import CONDITIONS, Node, Wrong
from features.families.client import ClientKey
from features.families.columns import Columns
from features.families.derived import Derived
from features.families.family import Family
from features.observed import Observed, Values
from features.profile import Profile, Schema
from features.rows import Doubles, Integers
from features.values import conceal, text_of
from scoring.decision import SHADOW, Matches
from scoring.outputs import ACTIONS
from scoring.rules.rule_set import Rule, RuleSet

SCORE = "score"


@dataclass
class _RuleChecker(Checker):
    """How a rule reads a column must not change how the model or another rule reads it."""

    numbers: Collection[str] = ()
    """The columns that are known to hold numbers."""

    def check(self, node: Node) -> Node:
        checked = super().check(node)
        # Here nothing tells a column's kind, and as text it can hold anything.
        if checked.op in ("is null", "=", "<>") and all(map(self._is_untold, checked.args)):
            return replace(checked, args=tuple(self.as_kind(arg, "text") for arg in checked.args))
        return checked

    def _is_untold(self, node: Node) -> bool:
        return self.is_undeclared(node) and node.name not in self.numbers

    def _declare(self, column: Node, meaning: Node) -> Node:
        return self._read(Reading("text", column.name), "text") if meaning.kind == "text" else meaning


class Rulebook:
    def __init__(self, rule_set: RuleSet, profile: Profile, schema: Schema) -> None:
        """`schema` is the model's. Raises BadInput that names the rule at fault."""
        self._profile, self._base = profile, Catalog(profile, schema)
        self._names, self._readings = self._known_names(), dict(schema.readings)
        checked = list(map(self._check, rule_set.rules))
        self.rule_set = RuleSet(tuple(rule for rule, _ in checked))
        """As it may be stored and shown, with hashes for the values of secrets."""
        self.rules, self._nodes = self.rule_set.rules, [node for _, node in checked]
        self.leaves = [_leaves(node) for node in self._nodes]
        """For each rule, the columns, derived values and sources that it names."""
        self.schema = self._widened(schema)
        """The model's, and after that what only the rules read."""
        self._conditions = Conditions(self._nodes)
        self._actions = action_codes(self.rules)

    def _known_names(self) -> dict[str, Node]:
        names = dict(self._profile.definitions.names)
        for family in self._base.families:
            if not isinstance(family, Columns | Derived | ClientKey):
                names |= {name: Node("source", value=name) for name in family.numbers}
                names |= {name: Node("source", value=name, kind="text") for name in family.categories}
        for name, split in self._profile.splits.items():
            names[name] = Node("source", value=name, kind="number" if split.numeric else "text")
        return names | {SCORE: Node("score")}

    def _check(self, rule: Rule) -> tuple[Rule, Node]:
        from features.expressions.parser import (  # It is slow to import.
            parse,
            replace_values,
            without_comments,
        )

        profile, numbers = self._profile, self._base.schema.numbers
        checker = _RuleChecker(self._names, profile.barred, profile.secret, self._readings, numbers=numbers)
        try:
            node = checker.check(parse(rule.when))
            if node.op not in (*CONDITIONS, "case", "coalesce") and not _is_flag(node, profile):
                raise Wrong("it is a value, and not a condition. Compare it with something")
            node = checker.as_kind(node, "number")
            self._check_identity(node)
            _check_scores(node)
            if profile.secret:  # A secret that is commented out must not be stored either.
                rule = msgspec.structs.replace(rule, when=without_comments(rule.when))
            if secrets := checker.concealed:
                when = replace_values(
                    rule.when, lambda own: conceal(text) if (text := text_of(own)) in secrets else None
                )
                if checker.check(parse(when)) != node:
                    raise Wrong("a secret's value stands in it a second time, where it cannot be hashed")
                rule = msgspec.structs.replace(rule, when=when)
        except ValueError as error:
            raise BadInput(f'Rule "{rule.name}": {str(error).rstrip(".")}.') from None
        return rule, node

    def _check_identity(self, node: Node) -> None:
        """An identity is stored as the profile reads it, and may come apart from its transaction."""
        kept = self._profile.identity_schema.position
        for leaf in (leaf for leaf in node.walk() if leaf.op == "column" and leaf.name not in kept):
            if (column := self.column_of(leaf)) in self._profile.identity:
                how = "in another form" if column in kept else "not at all, since it is ignored"
                raise Wrong(f"`{column}` is an identity column, which the profile reads {how}")

    def _widened(self, schema: Schema) -> Schema:
        read = {leaf.name: leaf.kind for own in self.leaves for leaf in own if leaf.op == "column"}
        splits = (self._profile.splits.get(leaf.name) for own in self.leaves for leaf in own)
        read |= {split.column: "text" for split in splits if split}
        new = {name: kind for name, kind in read.items() if name not in schema.position}
        return Schema(
            (*schema.numbers, *(name for name, kind in new.items() if kind == "number")),
            (*schema.texts, *(name for name, kind in new.items() if kind != "number")),
            self._readings,
            schema.exact | {name for name, kind in read.items() if kind == "number"},
            frozenset(new),
        )

    def column_of(self, leaf: Node) -> str:
        """The column of a file or a message behind one that a rule reads."""
        return self._readings[leaf.name].column if leaf.name in self._readings else leaf.name

    @property
    def columns(self) -> dict[str, str]:
        """Those of a file or a message that the rules name, each with the first rule that does."""
        found: dict[str, str] = {}
        for rule, leaves in zip(self.rules, self.leaves, strict=True):
            for leaf in leaves:
                if leaf.op == "column":
                    found.setdefault(self.column_of(leaf), rule.name)
        return found

    @property
    def columns_behind(self) -> list[str]:
        """Those from which the derived values and signals that the rules name are made."""
        definitions = self._profile.definitions
        names = {leaf.name for own in self.leaves for leaf in own} & definitions.leaves.keys()
        return sorted({column for name in names for column in definitions.columns(name)})

    def check_columns(self, has: Callable[[str], bool], known: Collection[str], where: str) -> None:
        """Raises BadInput for a name that is no column. `where` is such as "of sales.csv"."""
        for column, rule in self.columns.items():
            if not has(column):
                hint = nearest(
                    column, {*known, *(name for name in self._names if ":" not in name)} - {column}
                )
                what = f"no signal, derived value or column {where}"
                raise BadInput(f'Rule "{rule}" reads `{column}`, which is {what}{hint}.')

    def families_read(self, rule: int) -> set[type[Family]]:
        names = (leaf.name for leaf in self.leaves[rule] if leaf.op in ("source", "derived"))
        known = filter(self._base.family_of.__contains__, names)
        return {type(family) for name in known for family in self._base.families_behind(name)}

    def reads(self, family: type[Family]) -> bool:
        return any(family in self.families_read(rule) for rule in range(len(self.rules)))

    def evaluator(self, catalog: Catalog, observed: Observed, values: Values, scores: Doubles) -> Evaluator:
        def source(name: str) -> Array:
            if name in catalog.numbers:
                return values.numbers[:, catalog.numbers[name]]
            return values.codes[:, catalog.categories[name]]

        return Evaluator(observed.rows, self._profile.definitions.derived, source, scores)

    def match(self, catalog: Catalog, observed: Observed, values: Values, scores: Doubles) -> Matches:
        """`catalog` is that of this rulebook's schema."""
        evaluator = self.evaluator(catalog, observed, values, scores)
        return Matches(self._conditions.hold(evaluator, len(scores)), self._actions)


def action_codes(rules: Sequence[Rule]) -> Integers:
    return np.array([SHADOW if rule.shadow else ACTIONS.index(rule.action) for rule in rules], np.int64)


def _leaves(node: Node) -> list[Node]:
    named = ("column", "derived", "source", "score", "amount", "time")
    return list(dict.fromkeys(leaf for leaf in node.walk() if leaf.op in named))


def _check_scores(condition: Node) -> None:
    for node in (node for node in condition.walk() if node.op in CONDITIONS and node.args[0].op == "score"):
        if any(isinstance(arg.value, float) and not 0 <= arg.value <= 1 for arg in node.args):
            raise Wrong("the score is a probability, from 0 to 1")


def _is_flag(node: Node, profile: Profile) -> bool:
    """Whether it may well hold true and false. `amount` or a signal alone would match nearly everything."""
    if node.op == "derived":
        return profile.definitions.derived[node.name].op in (*CONDITIONS, "case", "coalesce")
    return node.op == "column" or (node.op == "literal" and isinstance(node.value, bool))
