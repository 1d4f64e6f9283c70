"""Readies a process for batches, so that its first is as quick as the rest."""

import gc

from features.families.family import Past
from features.families.frauds import ConfirmedFrauds
from features.labels import Report
from features.rows import blank_rows
from scoring.outputs import Listed
from scoring.rules.rule_set import Rule, RuleSet
from scoring.scorer import Scorer
from scoring.step import Events, State, Step

_ANY_RULES = RuleSet((Rule("any", '"history:client:transactions" > 0', "review"),))


def warm_up(scorer: Scorer) -> None:
    """Loads the compiled loops, by scoring, labelling and explaining made-up transactions in memory."""
    rows, identities = blank_rows(scorer.schema, ["0", "1"]), blank_rows(scorer.profile.identity_schema, [])
    step = Step(scorer, Events(rows, identities, [("0", Report(fraud=True))]))
    blocked = {step.keys.item(0, 0): Listed("", "block", "", "")}
    step.run(State({}, Past(ConfirmedFrauds(scorer.profile)), blocked, recall=lambda *_: []))
    if not scorer.rule_set.rules:  # Some may be pushed at any time.
        warm_up(scorer.with_rules(_ANY_RULES))


def collect_garbage_less() -> None:
    """Call once all is loaded. A batch makes thousands of objects and no cycles, so few looks will do."""
    gc.freeze()
    gc.set_threshold(50_000)
