"""A bundle at work: observed transactions in, scores out."""

from dataclasses import dataclass

import numpy as np

from features.encoders import Encoder
from features.observed import Observed, Sources, Values
from features.rows import Doubles, Floats, Mask
from scoring.booster import xgboost
from scoring.bundle import MODEL, Bundle
from scoring.forest import Forest


@dataclass(frozen=True)
class Scored:
    observed: Observed
    values: Values
    matrix: Floats
    """Rows by the bundle's features."""
    scores: Doubles
    flagged: Mask


class Scorer:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.manifest = bundle, bundle.manifest
        self.profile, self.schema = self.manifest.profile, self.manifest.schema
        # The look-up tables of format 1 know long codes only as 32-bit floats.
        self.sources = Sources(self.profile, self.schema, rounded=self.manifest.format == 1)
        self.encoder = Encoder(self.sources, self.manifest.features, bundle.tables)
        self.forest = Forest(xgboost.Booster({"nthread": 1}, model_file=bytearray(bundle.files[MODEL])))
        names = [f.name if f.kind == "projection" else f.sources[0] for f in self.manifest.features]
        self.reasons = [(name, names.index(name)) for name in dict.fromkeys(names)]
        """What an alert can give as a reason, each with its first feature."""
        self.reason_of = np.array([list(dict.fromkeys(names)).index(name) for name in names], np.int64)

    def score(self, observed: Observed) -> Scored:
        values = self.sources.read(observed)
        matrix = self.encoder.encode(values)
        scores = self.manifest.calibration.probability(self.forest.margins(matrix))
        # Nine decimals keep messages short, and hide the last bit by which vector and scalar exp may differ.
        scores = scores.round(9)
        return Scored(
            observed, values, matrix, scores, self.manifest.policy.flags(scores, observed.rows.amount)
        )
