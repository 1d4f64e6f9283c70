"""A whole file in memory, as the feature path saw each of its rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from features.catalog import Catalog
from features.encoders import Encoder
from features.errors import BadInput
from features.families.frauds import ConfirmedFraud, ConfirmedFrauds
from features.families.known_fraud import FEED
from features.labels import LabelFeed
from features.observed import Values
from features.profile import Profile
from features.progress import Progress
from features.rows import Doubles, Floats, Integers, Mask
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest, frauds_among
from training.recipe import Recipe

_PIECE = 8192


@dataclass(frozen=True)
class Dataset:
    """In time order. The known-fraud columns of `values` are those under the recipe's own feed."""

    name: str
    columns: tuple[str, ...]
    catalog: Catalog
    values: Values
    vocabulary: dict[int, str]
    ids: list[str]
    keys: Integers
    time: Doubles
    amount: Doubles
    is_fraud: Floats
    """1, 0, or NaN where unknown."""
    from_reports: Mask
    """The rows with no label of their own, whose outcome is the report that stands in the end."""
    signal_bytes: dict[str, float]
    """What all the rows would add to Redis for each signal."""
    reported_by: float = np.inf
    """Later reports are not heard of."""

    @property
    def profile(self) -> Profile:
        return self.catalog.profile

    def number(self, source: str) -> Floats:
        return self.values.numbers[:, self.catalog.numbers[source]]

    def frauds(self, feed: LabelFeed) -> list[ConfirmedFraud]:
        return frauds_among(self._heard_of(feed), self.ids, self.time, self.amount, self.keys, self.is_fraud)

    def _heard_of(self, feed: LabelFeed) -> LabelFeed:
        if feed.reports is None or self.reported_by == np.inf:
            return feed
        made = {
            id_: [report for report in own if (report.reported_at or 0) <= self.reported_by]
            for id_, own in feed.reports.items()
        }
        return replace(feed, reports=made)

    def as_reported_by(self, moment: float, feed: LabelFeed) -> Dataset:
        """With the outcomes of earlier rows as their reports stood at that moment."""
        then = replace(self, reported_by=moment)
        reported = then._heard_of(feed).reported(self.ids, self.time, self.is_fraud)
        return replace(
            then, is_fraud=np.where(self.from_reports & (self.time < moment), reported, self.is_fraud)
        )

    def known(self, frauds: list[ConfirmedFraud], rows: Integers, trust_runs: bool = False) -> Floats:
        """The known-fraud columns of these rows, had a feed told of just these frauds."""
        ids = [self.ids[row] for row in rows.tolist()]
        return ConfirmedFrauds(self.profile, frauds).read(
            ids, self.time[rows], self.amount[rows], self.keys[rows], trust_runs=trust_runs
        )[0]

    def take(self, rows: Integers, known: Floats | None = None) -> Values:
        """A copy of these rows, with other known-fraud columns if they are given."""
        numbers = self.values.numbers[rows]
        if known is not None:
            first = self.catalog.numbers[self.catalog.family_of[FEED].numbers[0]]
            numbers[:, first : first + known.shape[1]] = known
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


def read_dataset(file: TransactionFile, recipe: Recipe, progress: Progress) -> Dataset:
    profile = file.profile
    if not file.labelled and recipe.reports is None:
        raise BadInput(
            f"{file.name} has no label column {profile.label}, so there is nothing to learn from. "
            "Give a file that has it, or the reports with --labels."
        )
    file.check_definitions()
    file.check_one_currency()
    schema = profile.schema(file.columns)
    catalog = Catalog(profile, schema)
    backtest, keys = Backtest(catalog, recipe.feed), np.empty((file.count, len(profile.keys)), np.int64)
    values = Values(
        np.empty((file.count, len(catalog.numbers)), np.float32),
        np.empty((file.count, len(catalog.categories)), np.int64),
    )
    amount, is_fraud = np.empty(file.count), np.empty(file.count, np.float32)
    from_reports = np.empty(file.count, np.bool_)
    ids: list[str] = []
    vocabulary: dict[int, str] = {}
    for chunk in file.chunks(schema):
        here = slice(len(ids), len(ids) + len(chunk))
        observed = backtest.observe(chunk.rows, chunk.is_fraud)
        read, keys[here] = catalog.read(observed), observed.keys
        values.numbers[here], values.codes[here] = read.numbers, read.codes
        amount[here] = chunk.rows.amount
        is_fraud[here] = recipe.feed.outcomes(chunk.rows.ids, chunk.time, chunk.is_fraud)
        from_reports[here] = np.isnan(chunk.is_fraud)
        if file.archive and recipe.reports_beside_column:
            from_reports[here] = file.archive.labelled_by_reports(chunk.rows.ids) & ~from_reports[here]
        ids += chunk.rows.ids
        vocabulary |= chunk.rows.vocabulary
        progress("Reading", len(ids) / file.count)
    pa.default_memory_pool().release_unused()  # Arrow would keep the reader's buffers through the fit.
    rows = ids, keys, file.times, amount, is_fraud, from_reports
    return Dataset(file.name, file.header, catalog, values, vocabulary, *rows, backtest.signal_bytes())
