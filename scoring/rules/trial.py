"""What a rule set would have done on a file, beside the set in force and the model alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from features.clock import DAY, HOUR
from features.labels import LabelFeed
from features.rows import Doubles, Floats, Mask
from scoring.decision import DECLINE, REVIEW, Decisions, Matches, decide
from scoring.rules.rule_set import Rule, RuleSet
from scoring.rules.rulebook import action_codes
from scoring.rules.wording import RuleValues, Value
from scoring.scorer import Scored, Scorer

OUTCOMES = ("fraud", "honest", "unlabelled")
_EXAMPLES = 2
"""For each rule and outcome."""


@dataclass
class Counts:
    """Payments and their money, by how they turned out. One that is too young for a label is unlabelled."""

    payments: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    money: dict[str, float] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0.0))

    @property
    def total(self) -> int:
        return sum(self.payments.values())


@dataclass(frozen=True)
class Example:
    id: str
    time: str
    amount: float
    outcome: str
    values: dict[str, Value]


@dataclass
class RuleTrial:
    rule: Rule
    matched: Counts = field(default_factory=Counts)
    beyond_model: Counts = field(default_factory=Counts)
    """Its matches among `Trial.compared` on which the model alone would take the other side."""
    examples: list[Example] = field(default_factory=list)


@dataclass
class SetTrial:
    """Shadow rules take no part."""

    reviewed: Counts = field(default_factory=Counts)
    declined: Counts = field(default_factory=Counts)


@dataclass
class Trial:
    rules: list[RuleTrial]
    sets: dict[str, SetTrial]
    """For "model alone", "in force" and "tested", among the payments of `compared`."""
    days: float
    compared_days: float
    compared_from: float
    """The second from which the model has not learnt from the rows, as it would flatter itself on those."""
    everything: Counts = field(default_factory=Counts)
    compared: Counts = field(default_factory=Counts)


def both_in_shadow(tested: RuleSet, in_force: RuleSet) -> RuleSet:
    """For the scorer of a trial. So one pass gives the matches of both, and the model's own decisions."""
    return RuleSet(
        tuple(msgspec.structs.replace(rule, shadow=True) for rule in tested.rules + in_force.rules)
    )


class Trying:
    """Counts the batches of a scorer that has `both_in_shadow`, from second `first` to second `last`."""

    def __init__(
        self, scorer: Scorer, tested: RuleSet, in_force: RuleSet, feed: LabelFeed, first: float, last: float
    ) -> None:
        self._scorer, self._feed, self._first = scorer, feed, first
        self._ripe = last - (feed.delay or 0)
        count = len(tested.rules)
        self._sets = {"in force": (in_force, slice(count, None)), "tested": (tested, slice(count))}
        trained_until = span[1] if (span := scorer.manifest.training_span) else -math.inf
        since = trained_until if first < trained_until <= self._ripe else first
        # The scorer's rules hold hashes for the values of secrets.
        shown = zip(tested.rules, scorer.rule_set.rules, strict=False)
        self.trial = Trial(
            [RuleTrial(msgspec.structs.replace(rule, when=safe.when)) for rule, safe in shown],
            {name: SetTrial() for name in ("model alone", *self._sets)},
            max(last - first, HOUR) / DAY,
            max(last - since, HOUR) / DAY,
            since,
        )

    def run(self, batches: Iterable[tuple[Scored, Floats]]) -> Trial:
        for scored, labels in batches:
            self._add(scored, labels)
        return self.trial

    def _add(self, scored: Scored, labels: Floats) -> None:
        rows, alone, trial = scored.observed.rows, scored.decisions, self.trial
        is_fraud = np.where(rows.time <= self._ripe, self._feed.outcomes(rows.ids, rows.time, labels), np.nan)
        outcomes = np.array([is_fraud == 1, is_fraud == 0, np.isnan(is_fraud)]) & (rows.time >= self._first)
        compared = rows.time >= trial.compared_from

        def count(counts: Counts, which: Mask) -> None:
            for name, own in zip(OUTCOMES, outcomes & which, strict=True):
                counts.payments[name] += int(own.sum())
                counts.money[name] += float(rows.amount[own].sum())

        count(trial.everything, np.ones(len(rows), np.bool_))
        count(trial.compared, compared)
        matched = alone.matches.matched if alone.matches else np.zeros((len(rows), 0), np.bool_)
        for number, own in enumerate(trial.rules):
            count(own.matched, matched[:, number])
            differs = alone.flagged == (own.rule.action == "approve")
            count(own.beyond_model, matched[:, number] & compared & differs)
            self._add_examples(scored, number, outcomes & matched[:, number])
        for name, own_set in trial.sets.items():
            actions = self._decide(name, alone, rows.amount, matched).actions
            count(own_set.reviewed, compared & (actions == REVIEW))
            count(own_set.declined, compared & (actions == DECLINE))

    def _decide(self, name: str, alone: Decisions, amount: Doubles, matched: Mask) -> Decisions:
        if name not in self._sets or not self._sets[name][0].rules:
            return alone
        rule_set, columns = self._sets[name]
        matches = Matches(matched[:, columns], action_codes(rule_set.rules))
        return decide(alone.scores, amount, self._scorer.manifest.policy, (), lambda _: matches)

    def _add_examples(self, scored: Scored, rule: int, matched: Mask) -> None:
        """At most one of each outcome from a batch, so that they are not all of one attack."""
        examples, rows = self.trial.rules[rule].examples, scored.observed.rows
        for outcome, own in zip(OUTCOMES, matched, strict=True):
            if own.any() and sum(example.outcome == outcome for example in examples) < _EXAMPLES:
                row = int(np.flatnonzero(own)[own.sum() // 2])
                values = RuleValues(self._scorer, scored, [row]).values(rule, 0)
                time = self._scorer.profile.clock.describe(rows.time.item(row))
                examples.append(Example(rows.ids[row], time, rows.amount.item(row), outcome, values))
