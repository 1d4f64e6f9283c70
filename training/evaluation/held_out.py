"""How a sealed bundle does on the test rows: under its own label feed, under others, and under none."""

from dataclasses import replace

import msgspec
import numpy as np

from features.clock import DAY
from features.encoders import Encoder
from features.families import frauds as known_fraud
from features.labels import LabelFeed
from features.rows import Floats, Integers, Mask
from scoring.bundle import Bundle
from scoring.scorer import Scorer
from training.dataset import Dataset
from training.evaluation.metrics import Figures, Tested, measure
from training.methods.names import Report
from training.recipe import Recipe
from training.splits import Split

ALL, NO_FEED, NEW, UNLISTED, BLOCKLIST = "all", "no_feed", "new_clients", "no_known_fraud", "blocklist"
SWEEP = (1, 3, 7, 14, 30, 60)
"""Label delays, in days."""


class Period(msgspec.Struct, frozen=True):
    first: str
    last: str
    rows: int
    frauds: int


class Delayed(msgspec.Struct, frozen=True):
    days: int
    auc: float
    average_precision: float
    false_positive_rate: float


class Evaluation(msgspec.Struct, frozen=True):
    train: Period
    test: Period | None
    gap: float
    """Seconds between the two."""
    figures: dict[str, Figures] = {}
    """By the names above. A group of rows that lacks a class is left out."""
    delays: list[Delayed] = []


def evaluate(
    bundle: Bundle, data: Dataset, split: Split, recipe: Recipe, report: Report
) -> tuple[Evaluation, Tested]:
    rows, scorer = split.test, Scorer(bundle)
    encoder = Encoder(data.sources, bundle.manifest.features, bundle.tables)

    def under(known: Floats | None) -> Tested:
        scores = bundle.manifest.calibration.probability(
            scorer.forest.margins(data.encode(encoder, rows, known))
        )
        scores, amount = scores.round(9), data.amount[rows]
        weights, flagged = (
            data.weights(rows, recipe.legitimate_weight),
            bundle.manifest.policy.flags(scores, amount),
        )
        return Tested(
            data.time[rows], amount, data.keys[rows, 0], data.is_fraud[rows], weights, scores, flagged
        )

    report("Testing", 0)
    tested, delays = under(None), []
    groups = {ALL: tested}
    if bundle.manifest.uses("known") and tested.has_both_classes:
        groups[NO_FEED] = under(data.known([], rows))
        for done, days in enumerate(SWEEP):
            report("Testing", done / len(SWEEP) / 2)
            if days * DAY < data.time[rows[0]] - data.time[0]:
                found = measure(under(data.known(data.frauds(LabelFeed(days * float(DAY))), rows)), 0)
                delays.append(
                    Delayed(
                        days, found.auc.value, found.average_precision.value, found.false_positive_rate.value
                    )
                )
    # In a down-sampled file most legitimate clients look new, since their earlier rows are gone.
    if recipe.legitimate_weight == 1:
        groups[NEW] = tested.take(_new_clients(data, split))
    if (listed := _listed(data, rows)).any():
        groups[UNLISTED] = tested.take(~listed)
        groups[BLOCKLIST] = replace(tested, scores=listed.astype(np.float64), flagged=listed)
    figures = {}
    for done, (name, group) in enumerate(groups.items()):
        report("Testing", 0.5 + done / len(groups) / 2)
        if group.has_both_classes:
            figures[name] = measure(group)
    test = _period(data, rows) if len(rows) else None
    return Evaluation(_period(data, split.train), test, split.gap, figures, delays), tested


def _period(data: Dataset, rows: Integers) -> Period:
    first, last = (data.profile.clock.day_text(int(data.time[row] // DAY)) for row in rows[[0, -1]])
    return Period(first, last, len(rows), int(data.is_fraud[rows].sum()))


def _new_clients(data: Dataset, split: Split) -> Mask:
    """Test rows whose client has no transaction from before the test rows."""
    clients = data.keys[:, 0]
    return ~np.isin(clients[split.test], clients[: split.test[0] if len(split.test) else 0])


def _listed(data: Dataset, rows: Integers) -> Mask:
    """What a plain blocklist would stop: a client with a confirmed fraud."""
    frauds = known_fraud.feature_names(data.profile)[known_fraud.FRAUDS]
    listed: Mask = data.values.numbers[rows, data.sources.numbers.index(frauds)] > 0
    return listed
