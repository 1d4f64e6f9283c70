"""A whole file in memory, as the feature path saw each of its rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from features.encoders import Encoder
from features.errors import BadInput
from features.families import frauds as known_fraud
from features.families.frauds import KnownFraud, KnownFrauds
from features.labels import LabelFeed, spells, stands
from features.observed import Sources, Values
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Mask
from ingest.files.transactions import Chunk, TransactionFile
from scoring.backtest import Backtest, frauds_among
from training.methods.names import Report
from training.recipe import Recipe

_PIECE = 8192


@dataclass(frozen=True)
class Dataset:
    """In time order. The known-fraud columns of `values` are those under the recipe's own feed."""

    name: str
    columns: tuple[str, ...]
    sources: Sources
    values: Values
    words: dict[int, str]
    ids: list[str]
    time: Doubles
    amount: Doubles
    is_fraud: Floats
    """1, 0, or NaN where unknown."""
    from_reports: Mask
    """The rows with no label of their own, whose outcome is the report that stands in the end."""
    reported_by: float = np.inf
    """Later reports are not heard of."""

    @property
    def profile(self) -> Profile:
        return self.sources.profile

    @property
    def keys(self) -> Integers:
        return self.values.codes[:, -len(self.profile.keys) :]

    @property
    def heard(self) -> Mask:
        """Whether any fraud had been reported by each row's time."""
        return ~np.isnan(self.values.numbers[:, self.sources.numbers.index(known_fraud.FEED)])

    def frauds(self, feed: LabelFeed) -> list[KnownFraud]:
        if feed.reports is not None and self.reported_by < np.inf:
            made = {
                id_: [report for report in own if (report.reported_at or 0) <= self.reported_by]
                for id_, own in feed.reports.items()
            }
            feed = replace(feed, reports={id_: own for id_, own in made.items() if own})
        return frauds_among(feed, self.ids, self.time, self.amount, self.keys, self.is_fraud)

    def as_reported_by(self, moment: float, feed: LabelFeed) -> "Dataset":
        """With the outcomes of earlier rows as their reports stood at that moment."""
        then = replace(self, reported_by=moment)
        standing = {f.id for f in then.frauds(feed) if stands(f.spells)}
        reported = np.array([id_ in standing for id_ in self.ids], np.float32)
        return replace(
            then, is_fraud=np.where(self.from_reports & (self.time < moment), reported, self.is_fraud)
        )

    def known(self, frauds: list[KnownFraud], rows: Integers, trust_runs: bool = False) -> Floats:
        """The known-fraud columns of these rows, had a feed told of just these frauds."""
        ids = [self.ids[row] for row in rows.tolist()]
        return KnownFrauds(self.profile, frauds).read(
            ids, self.time[rows], self.amount[rows], self.keys[rows], trust_runs=trust_runs
        )[0]

    def take(self, rows: Integers, known: Floats | None = None) -> Values:
        """A copy of these rows, with other known-fraud columns if they are given."""
        numbers = self.values.numbers[rows]
        if known is not None:
            numbers[:, -len(known_fraud.feature_names(self.profile)) :] = known
        return Values(numbers, self.values.codes[rows])

    def encode(self, encoder: Encoder, rows: Integers, known: Floats | None = None) -> Floats:
        """In pieces, so that the rows are never copied whole at their full width."""
        matrix = np.empty((len(rows), encoder.encode(self.take(rows[:0])).shape[1]), np.float32)
        for start in range(0, len(rows), _PIECE):
            piece = slice(start, start + _PIECE)
            matrix[piece] = encoder.encode(self.take(rows[piece], None if known is None else known[piece]))
        return matrix

    def weights(self, rows: Integers, legitimate_weight: float) -> Doubles:
        return np.where(self.is_fraud[rows] == 1, 1.0, legitimate_weight)


def read_dataset(file: TransactionFile, recipe: Recipe, report: Report) -> Dataset:
    profile = file.profile
    if not file.labelled and recipe.reports is None:
        raise BadInput(
            f"{file.name} has no label column {profile.label}, so there is nothing to learn from. "
            "Give a file that has it, or the reports with --labels."
        )
    schema = profile.schema(file.columns)
    sources, backtest = Sources(profile, schema), Backtest(profile, recipe.feed)
    values = Values(
        np.empty((file.count, len(sources.numbers)), np.float32),
        np.empty((file.count, len(sources.categories)), np.int64),
    )
    amount, is_fraud = np.empty(file.count), np.empty(file.count, np.float32)
    from_reports = np.empty(file.count, np.bool_)
    ids: list[str] = []
    words: dict[int, str] = {}
    for chunk in file.chunks(schema):
        here = slice(len(ids), len(ids) + len(chunk))
        read = sources.read(backtest.observe(chunk.rows, chunk.is_fraud))
        values.numbers[here], values.codes[here] = read.numbers, read.codes
        amount[here], is_fraud[here] = chunk.rows.amount, _outcomes(chunk, recipe)
        from_reports[here] = np.isnan(chunk.is_fraud)
        ids += chunk.rows.ids
        words |= chunk.rows.words
        report("Reading", len(ids) / file.count)
    pa.default_memory_pool().release_unused()  # Arrow would keep the reader's buffers through the fit.
    return Dataset(
        file.name, file.columns, sources, values, words, ids, file.times, amount, is_fraud, from_reports
    )


def _outcomes(chunk: Chunk, recipe: Recipe) -> Floats:
    """The label column. Where that is empty, the standing report decides, and no report means legitimate."""
    if recipe.reports is None:
        return chunk.is_fraud
    reported = np.zeros(len(chunk), np.float32)
    for row, reports in recipe.feed.of(chunk.rows.ids, chunk.time, chunk.is_fraud).items():
        reported[row] = stands(spells(reports, float(chunk.time[row])))
    return np.where(np.isnan(chunk.is_fraud), reported, chunk.is_fraud)
