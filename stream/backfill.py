"""Loads past transactions into Redis as a worker would, and publishes nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from features.chunks import resumable
from features.errors import Failure
from features.files import TransactionFile
from features.labels import LabelFeed, Report
from features.rows import Rows, blank_rows
from scoring.rehearsal import settle_memory
from scoring.scorer import Scorer
from scoring.step import Events, Outcome, Step
from stream.clients.namespace import Namespace
from stream.store import Rewound, Store

_BATCH = 4096


@dataclass
class Backfilled:
    new: int = 0
    seen: int = 0
    """Rows that the namespace already had, and did not count again."""
    reused: int = 0
    """Rows left out because their id stands for another payment."""


def backfill(
    namespace: Namespace,
    scorer: Scorer,
    file: TransactionFile,
    feed: LabelFeed,
    report: Callable[[str, float], None],
    before: float = math.inf,
) -> Backfilled:
    """Takes the rows before second `before`, with their labels, those still to fall due included."""
    namespace.claim(scorer.profile)
    store, totals = Store(namespace, scorer.profile), Backfilled()
    nobody = blank_rows(scorer.profile.identity_schema, [])
    count = left = int(np.searchsorted(file.times, before))

    def apply(rows: Rows, labels: list[tuple[str, Report]]) -> Outcome:
        try:
            return store.apply_once(Step(scorer, Events(rows, nobody, labels)), None)
        except Rewound:
            raise Failure("Redis was emptied during the backfill. Run it again.") from None

    settle_memory()
    beyond = file.labels_beyond(feed)
    for first in range(0, len(beyond), _BATCH):
        apply(blank_rows(scorer.schema, []), beyond[first : first + _BATCH])
    chunks = resumable(file.chunks(scorer.schema, _BATCH), lambda: count - left)
    while left:
        chunk = next(chunks)
        chunk = chunk.take(np.arange(left)) if left < len(chunk) else chunk
        rows, left = chunk.rows, left - len(chunk)
        reports = feed.of(rows.ids, rows.time, chunk.is_fraud)
        outcome = apply(rows, [(rows.ids[row], report) for row, own in reports.items() for report in own])
        totals.new += len(outcome.decided) - outcome.repeats
        totals.seen += outcome.repeats
        totals.reused += len(rows) - len(outcome.decided)
        report("Backfilling", 1 - left / count)
    return totals
