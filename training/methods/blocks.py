"""Redundant columns: blocks found from shared missing values, reduced by PCA or to an uncorrelated subset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from features.catalog import Catalog
from features.encoders import EncoderTable, Feature, projection
from features.progress import Progress
from features.rows import Doubles, Floats
from ingest.spellings import natural
from training.methods.names import Fitted, Reduction

ROWS = 100_000
"""Blocks are fitted on at most this many rows, evenly spread through time."""
STRAY = 0.001
"""The share of rows in which two columns of one block may disagree about being missing."""
CORRELATED = 0.75


@dataclass(frozen=True)
class Block:
    columns: tuple[str, ...]
    missing: float
    """The share of rows that lack it."""
    values: Floats
    """The rows that have all its columns."""

    @property
    def name(self) -> str:
        return "-".join(dict.fromkeys((self.columns[0], self.columns[-1])))

    def correlations(self) -> Doubles:
        """Pearson's, with 0 for a column that does not vary."""
        standard = self._standard()[0]
        matrix: Doubles = standard.T @ standard / max(len(standard), 1)
        return matrix

    def subset(self) -> dict[str, tuple[str, float]]:
        """The columns that another one stands for, each with that column and their correlation.

        Columns with more distinct values come first, and no two that stay are correlated.
        """
        correlations = self.correlations()
        distinct = [len(np.unique(column)) for column in self.values.T]
        kept: list[int] = []
        replaced = {}
        for at in sorted(range(len(self.columns)), key=lambda at: -distinct[at]):
            strength = np.abs(correlations[at, kept])
            if strength.max(initial=0) > CORRELATED:
                twin = kept[strength.argmax()]
                replaced[self.columns[at]] = self.columns[twin], float(correlations[at, twin])
            else:
                kept.append(at)
        return replaced

    def component(self) -> EncoderTable | None:
        """The first principal component of the standardised columns, if they vary."""
        from sklearn.decomposition import PCA  # Slow to import, and `explore` has no use for it.

        standard, centres, scales = self._standard()
        if not standard.any():
            return None
        return projection(centres, PCA(1, svd_solver="covariance_eigh").fit(standard).components_[0] / scales)

    def _standard(self) -> tuple[Doubles, Doubles, Doubles]:
        values = self.values.astype(np.float64) if len(self.values) else np.zeros((1, len(self.columns)))
        centres, scales = values.mean(axis=0), values.std(axis=0)
        # A mean of equal values may be off in its last bit, which scaling would blow up.
        flat = np.ptp(values, axis=0) == 0
        centres[flat], scales[flat] = values[0, flat], 1
        return (values - centres) / scales, centres, scales


def find_blocks(pattern: str | None, names: Sequence[str], numbers: Floats) -> list[Block]:
    """The columns of `numbers` whose names match, grouped by the rows in which they are missing."""
    rows = numbers[:: max(1, -(-len(numbers) // ROWS))]
    matching = [at for at, name in enumerate(names) if pattern and re.fullmatch(pattern, name)]
    groups: list[list[int]] = []
    gaps = np.zeros((len(matching), -(-len(rows) // 8)), np.uint8)
    for at in sorted(matching, key=lambda at: natural(names[at])):
        gaps[len(groups)] = own = np.packbits(np.isnan(rows[:, at]))
        differences = np.bitwise_count(gaps[: len(groups)] ^ own).sum(axis=1)
        if groups and differences.min() <= STRAY * len(rows):
            groups[differences.argmin()].append(at)
        else:
            groups.append([at])
    blocks = []
    for group in groups:
        values = rows[:, group]
        whole = ~np.isnan(values).any(axis=1)
        blocks.append(Block(tuple(names[at] for at in group), float((~whole).mean()), values[whole]))
    return blocks


def spans(columns: Sequence[str]) -> str:
    """Numbered columns in short: "a1-a3, a7"."""

    def run_of(at: int) -> object:
        stem = columns[at].rstrip("0123456789")
        return at if stem == columns[at] else (stem, int(columns[at][len(stem) :]) - at)

    runs = [[columns[at] for at in run] for _, run in groupby(range(len(columns)), run_of)]
    return ", ".join("-".join(dict.fromkeys((run[0], run[-1]))) for run in runs)


def reduce_blocks(method: Reduction, catalog: Catalog, numbers: Floats, progress: Progress) -> Fitted:
    """One component for each block ("pca"), its uncorrelated columns ("subset"), or both."""
    fitted = Fitted()
    if method == "none" or not catalog.profile.blocks:
        return fitted
    progress("Reducing blocks", 0)
    columns = catalog.schema.numbers
    inputs = [name if catalog.profile.is_input(name) else "" for name in columns]
    blocks = find_blocks(catalog.profile.blocks, inputs, numbers)
    for done, block in enumerate(blocks):
        progress("Reducing blocks", done / len(blocks))
        if len(block.columns) == 1:
            continue
        if method != "subset" and (table := block.component()) is not None:
            name = f"pca:{block.name}"
            fitted.features.append(Feature(name, "projection", block.columns))
            fitted.tables[name] = table
            if method == "pca":
                fitted.dropped.update(dict.fromkeys(block.columns, f"replaced by {name}"))
        if method != "pca":
            for column, (twin, correlation) in block.subset().items():
                fitted.dropped[column] = f"correlated {correlation:.2f} with {twin}"
    return fitted
