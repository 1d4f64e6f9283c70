"""How a sealed bundle does on the test rows: under its own label feed, under others, and under none."""

from dataclasses import replace

import msgspec
import numpy as np

from features.clock import DAY
from features.families.known_fraud import KnownFraud
from features.labels import LabelFeed
from features.profile import CLIENT
from features.progress import Progress
from features.rows import Floats, Integers, Mask
from scoring.bundle import Bundle
from scoring.decision import Decisions
from scoring.scorer import Scorer
from training.dataset import Dataset
from training.evaluation.metrics import Metrics, Tested, measure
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
    metrics: dict[str, Metrics] = msgspec.field(default_factory=dict, name="figures")
    """By the names above. A group of rows that lacks a class is left out."""
    delays: list[Delayed] = []


def evaluate(
    bundle: Bundle, data: Dataset, split: Split, recipe: Recipe, progress: Progress
) -> tuple[Evaluation, Tested]:
    rows, scorer = split.test, Scorer(bundle)
    encoder = data.catalog.encoder(bundle.manifest.features, bundle.tables)

    def under(known: Floats | None) -> Tested:
        decisions = scorer.decide(data.encode(encoder, rows, known), data.amount[rows])
        return as_tested(data, rows, recipe, decisions)

    progress("Testing", 0)
    tested, delays = under(None), []
    groups = {ALL: tested}
    if bundle.manifest.label_delay is not None and tested.has_both_classes:
        groups[NO_FEED] = under(data.known([], rows))
        for done, days in enumerate(SWEEP):
            progress("Testing", done / len(SWEEP) / 2)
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
    # A plain blocklist would stop each client that has a confirmed fraud.
    if (listed := data.number(KnownFraud.source(CLIENT, "frauds"))[rows] > 0).any():
        groups[UNLISTED] = tested.take(~listed)
        groups[BLOCKLIST] = replace(tested, scores=listed.astype(np.float64), flagged=listed)
    metrics = {}
    for done, (name, group) in enumerate(groups.items()):
        progress("Testing", 0.5 + done / len(groups) / 2)
        if group.has_both_classes:
            metrics[name] = measure(group)
    test = _period(data, rows) if len(rows) else None
    return Evaluation(_period(data, split.train), test, split.gap, metrics, delays), tested


def as_tested(data: Dataset, rows: Integers, recipe: Recipe, decisions: Decisions) -> Tested:
    facts = data.time[rows], data.amount[rows], data.keys[rows, 0], data.is_fraud[rows]
    return Tested(*facts, data.weights(rows, recipe.legitimate_weight), decisions.scores, decisions.flagged)


def _period(data: Dataset, rows: Integers) -> Period:
    first, last = (data.profile.clock.day_text(int(data.time[row] // DAY)) for row in rows[[0, -1]])
    return Period(first, last, len(rows), int(data.is_fraud[rows].sum()))


def _new_clients(data: Dataset, split: Split) -> Mask:
    """Test rows whose client has no transaction from before the test rows."""
    clients = data.keys[:, 0]
    return ~np.isin(clients[split.test], clients[: split.test[0] if len(split.test) else 0])
