"""Loads the compiled loops before a worker joins its group, so that its first batch is as quick as the
rest."""

import numpy as np

from features.known_fraud import KnownFrauds
from features.labels import Report
from features.profile import Schema
from features.rows import Rows
from scoring.decisions import Listed
from scoring.scorer import Scorer
from scoring.step import Events, State, Step


def blank_rows(schema: Schema, ids: list[str]) -> Rows:
    """Rows at time 0, with every column missing."""
    zeros, numbers = np.zeros(len(ids)), np.full((len(ids), len(schema.numbers)), np.nan, np.float32)
    return Rows(schema, ids, zeros, zeros, numbers, np.zeros((len(ids), len(schema.texts)), np.int64), {})


def rehearse(scorer: Scorer) -> None:
    """Scores, labels and explains made-up transactions, in memory."""
    rows, identities = blank_rows(scorer.schema, ["0", "1"]), blank_rows(scorer.profile.identity_schema, [])
    step = Step(scorer, Events(rows, identities, [("0", Report(fraud=True))]))
    histories = scorer.sources.history.unpack([b""] * len(step.history_keys))
    blocked = {int(step.keys[0, 0]): Listed("", "block", "", "")}
    step.run(State({}, histories, KnownFrauds(scorer.profile), blocked, lambda *_: []))
