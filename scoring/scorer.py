"""A bundle and a rule set at work: observed transactions in, decisions out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from features.catalog import Catalog
from features.families.known_fraud import KnownFraud
from features.labels import USUAL_DELAY
from features.observed import Observed, Values
from features.rows import Doubles, Floats
from scoring.booster import xgboost
from scoring.bundle import MODEL, Bundle
from scoring.decision import Decisions, Matches, decide
from scoring.forest import Forest
from scoring.outputs import Listed
from scoring.rules.rule_set import NO_RULES, RuleSet
from scoring.rules.rulebook import Rulebook


@dataclass(frozen=True)
class Scored:
    observed: Observed
    values: Values
    matrix: Floats
    """Rows by the bundle's features."""
    decisions: Decisions


class Scorer:
    def __init__(self, bundle: Bundle, rule_set: RuleSet = NO_RULES, forest: Forest | None = None) -> None:
        """Raises BadInput if a rule does not fit the bundle's profile."""
        self.bundle, self.manifest, self.profile = bundle, bundle.manifest, bundle.manifest.profile
        self.rulebook = Rulebook(rule_set, self.profile, self.manifest.schema)
        self.rule_set, self.schema = self.rulebook.rule_set, self.rulebook.schema
        self.catalog = Catalog(self.profile, self.schema)
        self.encoder = self.catalog.encoder(self.manifest.features, bundle.tables)
        if forest is None and self.manifest.has_model:
            forest = Forest(xgboost.Booster({"nthread": 1}, model_file=bytearray(bundle.files[MODEL])))
        self.forest = forest
        used = {source for feature in self.manifest.features for source in feature.sources}
        self.kept = {family: family.kept(used, self.manifest.format) for family in self.catalog.stateful}
        """Those of each stateful family's numbers that go into the pages of recent inputs."""
        names = [f.name if f.kind == "projection" else f.sources[0] for f in self.manifest.features]
        self.reasons = [(name, names.index(name)) for name in dict.fromkeys(names)]
        """What an alert can give as a reason, each with its first feature."""
        self.reason_of = np.array([list(dict.fromkeys(names)).index(name) for name in names], np.int64)

    @property
    def label_delay(self) -> float | None:
        """After which a file's frauds count as known, unless the user says. With None, nothing reads them."""
        if self.manifest.label_delay is None and self.rulebook.reads(KnownFraud):
            return USUAL_DELAY
        return self.manifest.label_delay

    def with_rules(self, rule_set: RuleSet) -> Scorer:
        """This is quick, since the model is not loaded again."""
        return self if rule_set == self.rule_set else Scorer(self.bundle, rule_set, self.forest)

    def score(self, observed: Observed, lists: Mapping[int, Listed] | None = None) -> Scored:
        """`lists` holds the block and allow entries, by key."""
        # The look-up tables of format 1 know long codes only as 32-bit floats.
        values = self.catalog.read(_rounded(observed) if self.manifest.format == 1 else observed)
        matrix = self.encoder.encode(values)
        entries = self._entries(observed, lists) if lists else ()
        match = partial(self.rulebook.match, self.catalog, observed, values) if self.rule_set.rules else None
        return Scored(observed, values, matrix, self.decide(matrix, observed.rows.amount, entries, match))

    def decide(
        self,
        matrix: Floats,
        amount: Doubles,
        entries: Iterable[tuple[int, Listed]] = (),
        match_rules: Callable[[Doubles], Matches] | None = None,
    ) -> Decisions:
        margins = self.forest.margins(matrix) if self.forest else np.full(len(matrix), np.nan)
        probabilities = self.manifest.calibration.probability(margins)
        return decide(probabilities, amount, self.manifest.policy, entries, match_rules)

    def matched_rules(self, decisions: Decisions) -> dict[int, tuple[str, ...]]:
        """The names of the rules that matched, for each row that has any."""
        found: dict[int, tuple[str, ...]] = {}
        if decisions.matches:
            rules = self.rule_set.rules
            for place in np.flatnonzero(decisions.matches.matched).tolist():
                row, rule = divmod(place, len(rules))
                found[row] = (*found.get(row, ()), rules[rule].name)
        return found

    def _entries(self, observed: Observed, lists: Mapping[int, Listed]) -> list[tuple[int, Listed]]:
        keys = np.hstack([observed.keys, self.catalog.keys.of_lone_columns(observed.rows)])
        if observed.rows.long_codes:  # An entry from state format 2 names a long code as a 32-bit float does.
            keys = np.hstack([keys, self.catalog.keys.of(_rounded(observed).rows)])
        found = np.argwhere(np.isin(keys, list(lists))).tolist()
        return [(row, lists[keys.item(row, link)]) for row, link in found]


def _rounded(observed: Observed) -> Observed:
    return replace(observed, rows=replace(observed.rows, long_codes={}))
