"""Scores a file in one pass, in time order, and writes the result as it goes."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from features.clock import DAY, describe_span
from features.errors import BadInput
from features.families.family import StatefulFamily
from features.labels import LabelFeed
from features.progress import Progress
from features.rows import Floats
from ingest.files.chunks import ahead
from ingest.files.transactions import TransactionFile
from ingest.writing.spreadsheets import as_cell
from scoring.backtest import Backtest
from scoring.bundle import Manifest
from scoring.decision import DECLINE, Decisions
from scoring.outputs import ACTIONS
from scoring.rules.rule_set import SEPARATOR
from scoring.scorer import Scored, Scorer


@dataclass
class Tally:
    rows: int = 0
    flagged: int = 0
    declined: int = 0


def check_history(manifest: Manifest, file: TransactionFile, history: TransactionFile | None) -> list[str]:
    """Returns a notice for each stretch of the file's past that the model expects and will not get.

    Raises BadInput if the file comes after the training rows and gets none of that past.
    """
    if not manifest.uses(StatefulFamily) or not manifest.training_span:
        return []
    (first, end), start = manifest.training_span, file.times[0]
    describe, horizon = manifest.profile.clock.describe, manifest.profile.horizon_seconds
    # The span is in whole days, and a file may have been cut in two during the last one.
    is_later = start >= max(end - DAY, first + DAY)
    harm = "every client would look new and no fraud would be known, which makes the scores wrong"
    if history is None:
        if is_later:
            raise BadInput(
                f"{file.name} starts at {describe(start)}, later than the rows that trained the bundle. "
                f"On its own, {harm}. Give the earlier transactions, such as the training file, with "
                "--history FILE (and --history-identity FILE). To do without them, add --no-history."
            )
    elif is_later and start - history.times[-1] > horizon:
        raise BadInput(
            f"{history.name} ends {describe_span(start - history.times[-1])} before {file.name} starts, and "
            f"history is kept for {describe_span(horizon)}. So {harm}. "
            "Give later transactions with --history, or do without them with --no-history."
        )
    notices = []
    if history and (gap := start - history.times[-1]) > DAY:
        notices.append(
            f"{history.name} ends {describe_span(gap)} before {file.name} starts. "
            "Any transactions and frauds in between are missing from the scores."
        )
    earliest = history or file
    if earliest.times[0] >= first + DAY and start - earliest.times[0] < min(horizon, end - first) / 2:
        notices.append(
            f"{earliest.name} starts {describe_span(earliest.times[0] - first)} after the bundle's first "
            "training day, so clients from before it look new. Give earlier transactions with --history."
        )
    return notices


def backtest(
    scorer: Scorer,
    file: TransactionFile,
    feed: LabelFeed,
    progress: Progress,
    history: TransactionFile | None = None,
) -> Iterator[tuple[Scored, Floats]]:
    """Each batch with its label column. The transactions of `history` are observed, and not scored."""
    if history and history.times[-1] > file.times[0]:
        describe = scorer.profile.clock.describe
        raise BadInput(
            f"{history.name} runs until {describe(history.times[-1])}, past the start of {file.name} at "
            f"{describe(file.times[0])}. History must come first, or scores would see the future."
        )
    past = Backtest(scorer.catalog, feed)
    for source in filter(None, (history, file)):
        done = 0
        chunks = source.chunks(scorer.schema if source is file else scorer.profile.schema())
        for observed, is_fraud in ahead(
            (past.observe(own.rows, own.is_fraud), own.is_fraud) for own in chunks
        ):
            if source is file:
                yield scorer.score(observed), is_fraud
            done += len(observed.rows)
            progress("Scoring" if source is file else "Reading history", done / source.count)


def write_scores(
    scorer: Scorer,
    batches: Iterator[tuple[Scored, Floats]],
    out: Path,
    kaggle: bool,
    features_out: Path | None,
) -> Tally:
    """`features_out` gets the model's inputs, as Parquet if its name says so and else as CSV."""
    profile, tally = scorer.profile, Tally()
    with ExitStack() as stack:
        table = csv.writer(
            stack.enter_context(out.open("w", newline="", encoding="utf-8")), lineterminator="\n"
        )
        table.writerow(
            map(
                as_cell,
                [profile.id, profile.label]
                if kaggle
                else [profile.id, "score", "flagged", "action", "rules"],
            )
        )
        write_features = _features_writer(scorer, features_out, stack) if features_out else None
        for scored, _ in batches:
            ids = list(map(as_cell, scored.observed.rows.ids))
            columns = _decision_columns(scorer, scored.decisions)
            table.writerows(zip(ids, *(columns[:1] if kaggle else columns), strict=True))
            if write_features:
                write_features(scored)
            tally.rows += len(ids)
            tally.flagged += int(scored.decisions.flagged.sum())
            tally.declined += int((scored.decisions.actions == DECLINE).sum())
    return tally


def _decision_columns(scorer: Scorer, decisions: Decisions) -> list[Iterable[object]]:
    """The score, flagged, the action, and the rules that matched."""
    count = len(decisions.scores)
    scores = map("{:.9f}".format, decisions.scores.tolist()) if scorer.manifest.has_model else [""] * count
    rules = [""] * count
    for row, names in scorer.matched_rules(decisions).items():
        rules[row] = as_cell(SEPARATOR.join(names))
    actions = map(ACTIONS.__getitem__, decisions.actions.tolist())
    return [scores, decisions.flagged.astype(np.int8).tolist(), actions, rules]


def _features_writer(scorer: Scorer, path: Path, stack: ExitStack) -> Callable[[Scored], None]:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv
    from pyarrow import parquet

    columnar = path.suffix.lower() in (".parquet", ".pq")
    safe = str if columnar else as_cell
    names = [(safe(feature.name), pa.float32()) for feature in scorer.manifest.features]
    schema = pa.schema([(safe(scorer.profile.id), pa.string()), *names])
    writer = stack.enter_context((parquet.ParquetWriter if columnar else arrow_csv.CSVWriter)(path, schema))

    def write(scored: Scored) -> None:
        columns = [pa.array(column, from_pandas=True) for column in scored.matrix.T]
        writer.write_table(pa.table([list(map(safe, scored.observed.rows.ids)), *columns], schema=schema))

    return write
