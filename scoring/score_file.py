"""Scores a file in one pass, in time order, and writes the result as it goes."""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from features.chunks import ahead
from features.errors import BadInput
from features.files import TransactionFile
from features.labels import LabelFeed
from features.outputs import as_cell
from scoring.backtest import Backtest
from scoring.scorer import Scored, Scorer


@dataclass
class Tally:
    rows: int = 0
    flagged: int = 0


def backtest(
    scorer: Scorer,
    file: TransactionFile,
    feed: LabelFeed,
    report: Callable[[str, float], None],
    history: TransactionFile | None = None,
) -> Iterator[Scored]:
    """`history` holds earlier transactions, which are observed and not scored."""
    if history and history.times[-1] > file.times[0]:
        words = scorer.profile.clock.words
        raise BadInput(
            f"{history.name} runs until {words(history.times[-1])}, past the start of {file.name} at "
            f"{words(file.times[0])}. History must come first, or scores would see the future."
        )
    past = Backtest(scorer.profile, feed)
    for source in filter(None, (history, file)):
        done = 0
        chunks = source.chunks(scorer.schema if source is file else scorer.profile.schema())
        for observed in ahead(past.observe(chunk.rows, chunk.is_fraud) for chunk in chunks):
            if source is file:
                yield scorer.score(observed)
            done += len(observed.rows)
            report("Scoring" if source is file else "Reading history", done / source.count)


def write_scores(
    scorer: Scorer, batches: Iterator[Scored], out: Path, kaggle: bool, features_out: Path | None
) -> Tally:
    """`features_out` gets the model's inputs, as Parquet if its name says so and else as CSV."""
    profile, tally = scorer.profile, Tally()
    with ExitStack() as stack:
        table = csv.writer(
            stack.enter_context(out.open("w", newline="", encoding="utf-8")), lineterminator="\n"
        )
        table.writerow(
            map(as_cell, [profile.id, profile.label] if kaggle else [profile.id, "score", "flagged"])
        )
        write_features = _features_writer(scorer, features_out, stack) if features_out else None
        for scored in batches:
            ids = list(map(as_cell, scored.observed.rows.ids))
            flags = () if kaggle else (scored.flagged.astype(np.int8).tolist(),)
            table.writerows(zip(ids, map("{:.9f}".format, scored.scores.tolist()), *flags, strict=True))
            if write_features:
                write_features(scored)
            tally.rows += len(ids)
            tally.flagged += int(scored.flagged.sum())
    return tally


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
