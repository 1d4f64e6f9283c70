"""A bundle at work: observed transactions in, decisions out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from features.catalog import Catalog
from features.observed import Observed, Values
from features.rows import Doubles, Floats
from scoring.booster import xgboost
from scoring.bundle import MODEL, Bundle
from scoring.decision import Decisions, decide
from scoring.forest import Forest
from scoring.outputs import Listed


@dataclass(frozen=True)
class Scored:
    observed: Observed
    values: Values
    matrix: Floats
    """Rows by the bundle's features."""
    decisions: Decisions


class Scorer:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.manifest = bundle, bundle.manifest
        self.profile, self.schema = self.manifest.profile, self.manifest.schema
        self.catalog = Catalog(self.profile, self.schema)
        self.encoder = self.catalog.encoder(self.manifest.features, bundle.tables)
        self.forest = Forest(xgboost.Booster({"nthread": 1}, model_file=bytearray(bundle.files[MODEL])))
        used = {source for feature in self.manifest.features for source in feature.sources}
        self.kept = {family: family.kept(used, self.manifest.format) for family in self.catalog.stateful}
        """Those of each stateful family's numbers that go into the pages of recent inputs."""
        names = [f.name if f.kind == "projection" else f.sources[0] for f in self.manifest.features]
        self.reasons = [(name, names.index(name)) for name in dict.fromkeys(names)]
        """What an alert can give as a reason, each with its first feature."""
        self.reason_of = np.array([list(dict.fromkeys(names)).index(name) for name in names], np.int64)

    def score(self, observed: Observed, lists: Mapping[int, Listed] | None = None) -> Scored:
        """`lists` holds the block and allow entries, by key."""
        # The look-up tables of format 1 know long codes only as 32-bit floats.
        values = self.catalog.read(_rounded(observed) if self.manifest.format == 1 else observed)
        matrix = self.encoder.encode(values)
        matches = self._matches(observed, lists) if lists else ()
        return Scored(observed, values, matrix, self.decide(matrix, observed.rows.amount, matches))

    def decide(
        self, matrix: Floats, amount: Doubles, matches: Iterable[tuple[int, Listed]] = ()
    ) -> Decisions:
        probabilities = self.manifest.calibration.probability(self.forest.margins(matrix))
        return decide(probabilities, amount, self.manifest.policy, matches)

    def _matches(self, observed: Observed, lists: Mapping[int, Listed]) -> list[tuple[int, Listed]]:
        keys = observed.keys
        if observed.rows.long_codes:  # An entry from state format 2 names a long code as a 32-bit float does.
            keys = np.hstack([keys, self.catalog.keys.of(_rounded(observed).rows)])
        found = np.argwhere(np.isin(keys, list(lists))).tolist()
        return [(row, lists[keys.item(row, link)]) for row, link in found]


def _rounded(observed: Observed) -> Observed:
    return replace(observed, rows=replace(observed.rows, long_codes={}))
