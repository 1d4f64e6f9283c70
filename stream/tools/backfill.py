"""Loads past transactions into Redis as a worker would, and publishes nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from features.errors import BadInput, Failure
from features.families.tracking import track
from features.labels import LabelFeed
from features.profile import Profile
from features.progress import Progress
from features.rows import blank_rows
from ingest.files.chunks import resumable
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.filling import FillStep, after_filling
from scoring.scorer import Scorer
from scoring.step import Events, Outcome, Step
from scoring.warm_up import collect_garbage_less
from stream.errors import StateLost
from stream.state.checkpoint import filled_field
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.state.store import Consumed, Store

_BATCH = 4096


@dataclass
class Backfilled:
    new: int = 0
    seen: int = 0
    """Rows that the namespace already had, and did not count again."""
    reused: int = 0
    """Rows left out because their id stands for another payment."""
    erased: int = 0
    filled: int = 0
    """Rows that the namespace already had, and that now count in its new signals too."""

    @property
    def rows(self) -> int:
        return self.new + self.seen + self.reused + self.erased


def backfill(
    namespace: Namespace,
    scorer: Scorer,
    file: TransactionFile,
    feed: LabelFeed,
    progress: Progress,
    before: float = math.inf,
) -> Backfilled:
    """Takes the rows before second `before`, with their labels, those still to fall due included."""
    store, totals = Store(namespace, scorer.profile, backfilling=True), Backfilled()
    store.open(progress)
    _check_served_signals(namespace, scorer.profile)
    namespace.note_columns(file.header)
    nobody = blank_rows(scorer.profile.identity_schema, [])
    count = int(np.searchsorted(file.times, before))

    def steps() -> Iterator[Step]:
        beyond, nothing = file.labels_beyond(feed), blank_rows(scorer.schema, [])
        for first in range(0, len(beyond), _BATCH):
            yield Step(scorer, Events(nothing, nobody, beyond[first : first + _BATCH]))
        chunks, left = resumable(file.chunks(scorer.schema, _BATCH), lambda: totals.rows), count
        while left:
            chunk = next(chunks)
            chunk = chunk.take(np.arange(left)) if left < len(chunk) else chunk
            rows, left = chunk.rows, left - len(chunk)
            reports = feed.of(rows.ids, rows.time, chunk.is_fraud)
            labels = [(rows.ids[row], report) for row, own in reports.items() for report in own]
            yield Step(scorer, Events(rows, nobody, labels))

    collect_garbage_less()
    try:
        totals.filled = _fill_signals(store, scorer, file, progress)
        for outcome in (_apply(store, step) for step in steps()):
            totals.new += len(outcome.decided) - outcome.repeats
            totals.erased += outcome.erased
            totals.seen += outcome.repeats
            totals.reused += sum(field == "transactions" for field, _, _ in outcome.rejects)
            progress("Backfilling", totals.rows / count)
    except StateLost:
        raise Failure(
            "Redis lost keys during the backfill. See `fraudline doctor`, then run it again."
        ) from None
    return totals


def _check_served_signals(namespace: Namespace, profile: Profile) -> None:
    """Each writer drops the signals that it lacks, so two with different ones would undo each other's."""
    if namespace.workers() and (served := Models(namespace).served_manifest()):
        ours, theirs = ({*map(own.definitions.digest, own.signals)} for own in (profile, served.profile))
        if ours != theirs:
            raise BadInput(
                f"The workers serve model {served.id}, which has other signals than this bundle. "
                "Promote this bundle first, or backfill with theirs."
            )


def _apply(store: Store, step: Step | FillStep) -> Outcome:
    while True:
        snapshot = store.read(step)
        if store.write(snapshot, outcome := step.run(snapshot.state), Consumed({}, {})):
            return outcome


def _fill_signals(store: Store, scorer: Scorer, file: TransactionFile, progress: Progress) -> int:
    """Gives the signals that began after the namespace did those of the file's rows that they lack."""
    checkpoint, first, last = store.checkpoint, file.times.item(0), file.times.item(-1)
    tracking = track(checkpoint.tracking, scorer.profile.definitions, checkpoint.count("scored"), last)
    if all(cohort.since is None for cohort in tracking.cohorts):
        return 0
    backtest, done, filled = Backtest(scorer.catalog, LabelFeed(None)), 0, 0
    for chunk in file.chunks(scorer.schema, _BATCH):
        step = FillStep(scorer, backtest.observe(chunk.rows, chunk.is_fraud), first, last)
        filled += len(_apply(store, step).changed)
        progress("Filling new signals", (done := done + len(chunk)) / file.count)
    nothing = blank_rows(scorer.schema, [])
    while True:
        snapshot = store.read(Step(scorer, Events(nothing, nothing, [])))
        past = snapshot.state.past
        counts = {
            own.number: store.checkpoint.count(filled_field(own.number)) for own in past.tracking.cohorts
        }
        past.tracking = after_filling(past.tracking, counts, first, last)
        if store.write(snapshot, Outcome(), Consumed({}, {})):
            return filled
