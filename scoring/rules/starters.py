"""The starter rules for a drafted profile, with limits from the file's own traffic. No label is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from features.labels import LabelFeed
from features.progress import Progress
from features.rows import Floats, Integers, Mask
from ingest.drafting.starters import Starter
from ingest.drafting.toml_text import quoted
from ingest.files.transactions import TransactionFile
from scoring.bundle import without_model
from scoring.rules.rule_set import Rule, RuleSet
from scoring.score_file import backtest
from scoring.scorer import Scorer

_LEAST_LIMIT = 2
_OF_KEYS = 0.99
"""An attack makes many payments on few keys, so the limit is one that this share of keys never pass."""
_OF_PAYMENTS = 0.9
"""There are too few hubs for that. Their limit is one that this share of payments do not pass."""
_MOST_STOPPED = 0.02
"""A rule that matches a greater share of the file starts in shadow."""

_HEAD = """\
# Starter rules, with limits from {count:,} payments. The first rule that matches decides.
# See what they would have done with `fraudline rules test`. `fraudline rules push` puts them in force.
"""
_TAIL = """
# Once there is a model, `fraudline train --decline-precision 0.9` gives the score for this one.
# [[rule]]
# name = "near certain"
# when = "score >= 0.95"
# action = "decline"
"""


@dataclass
class _Traffic:
    """What one starter reads, in pieces."""

    keys: list[Integers] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)
    provided: list[Mask] = field(default_factory=list)


def starter_rules(file: TransactionFile, starters: Sequence[Starter], progress: Progress) -> str:
    """A rules file, as commented TOML."""
    traffic = _read(file, starters, progress) if starters else []
    head = _HEAD.format(count=file.count)
    return head + "".join(map(_rule_text, starters, traffic, strict=False)) + _TAIL


def _read(file: TransactionFile, starters: Sequence[Starter], progress: Progress) -> list[_Traffic]:
    conditions = RuleSet(tuple(Rule(own.name, own.provided or "TRUE", own.action) for own in starters))
    scorer, traffic = Scorer(without_model(file.profile), conditions), [_Traffic() for _ in starters]
    for scored, _ in backtest(scorer, file, LabelFeed(None), progress):
        assert scored.decisions.matches
        evaluator = scorer.rulebook.evaluator(
            scorer.catalog, scored.observed, scored.values, scored.decisions.scores
        )
        for starter, own, provided in zip(starters, traffic, scored.decisions.matches.matched.T, strict=True):
            (part,) = file.profile.definitions.signals[starter.signal].by
            own.keys.append(evaluator.codes(part))
            own.values.append(scored.values.numbers[:, scorer.catalog.numbers[starter.signal]].copy())
            own.provided.append(provided)
    return traffic


def _rule_text(starter: Starter, traffic: _Traffic) -> str:
    keys, values = np.concatenate(traffic.keys), np.concatenate(traffic.values)
    if not (known := ~np.isnan(values)).any():
        return ""
    if starter.at_hub:
        usual, basis = np.quantile(values[known], _OF_PAYMENTS), f"{_OF_PAYMENTS:.0%} of payments stay within"
    else:
        distinct, places = np.unique(keys[known], return_inverse=True)
        np.maximum.at(peaks := np.zeros(len(distinct), np.float32), places, values[known])
        usual, basis = np.quantile(peaks, _OF_KEYS), f"{_OF_KEYS:.0%} of {starter.keys} never passed"
    limit = max(int(usual), _LEAST_LIMIT)
    share = ((values > limit) & np.concatenate(traffic.provided)).mean()
    when = " AND ".join(filter(None, [f"{starter.signal} > {limit}", starter.provided]))
    lines = [f"\n# {starter.why}", f"# {basis} this limit. It matches {share:.2%} of the file.", "[[rule]]"]
    lines += f"name = {quoted(starter.name)}", f"when = {quoted(when)}", f'action = "{starter.action}"'
    if starter.at_hub or share > _MOST_STOPPED:
        lines.append(
            "shadow = true  # It may stop many honest payments, so for now it only records its matches."
        )
    return "\n".join(lines) + "\n"
