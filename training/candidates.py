"""From all that a file offers to the features that a model gets, using the training rows alone."""

from dataclasses import dataclass, replace

import numpy as np

from features.encoders import Encoder, Feature, Table
from features.profile import CLIENT
from features.rows import Floats, Integers
from training.ageing import LIFELONG, history_features, known_fraud_features
from training.dataset import Dataset
from training.examples import Examples, examples_of
from training.fitting import with_gaps
from training.leaks import refuse_leaks
from training.methods.blocks import reduce_blocks
from training.methods.encoding import fit_encoders, past_only
from training.methods.names import Report
from training.methods.selection import select
from training.recipe import Recipe
from training.splits import Split, split_rows

TOO_SHORT = "too few training rows come after the first reported fraud"
_SELECTION_EXAMPLES = 60_000
_LEVELS = ("transactions", "since_first", "mean_", "amount_spread", "change_of_", "day_count", "week_count")
"""History that describes the key more than the transaction."""
_RARE = 20


@dataclass(frozen=True)
class Prepared:
    data: Dataset
    recipe: Recipe
    split: Split
    features: tuple[Feature, ...]
    tables: dict[str, Table]
    dropped: dict[str, str]
    """Why each other candidate was left out."""

    def matrix(self, rows: Integers, known: Floats | None = None) -> Floats:
        """Of training rows or of test rows, with other known-fraud columns if they are given."""
        data, train = self.data, self.split.train
        matrix = data.encode(Encoder(data.sources, self.features, self.tables), rows, known)
        if any(feature.kind == "target" for feature in self.features) and len(rows) and rows[0] <= train[-1]:
            past_only(
                matrix,
                self.features,
                data.sources,
                data.values.codes[train],
                data.is_fraud[train],
                data.weights(train, self.recipe.legitimate_weight).astype(np.float32),
                data.time[train],
                self.recipe.label_delay or 0.0,
                np.searchsorted(train, rows),
            )
        return matrix

    def labelled(self, examples: Examples) -> tuple[Floats, Floats, Floats]:
        return self.matrix(examples.rows, examples.known), self.data.is_fraud[examples.rows], examples.weights


def prepare(data: Dataset, recipe: Recipe, report: Report) -> Prepared:
    split = split_rows(data, recipe)
    if recipe.reports is not None and len(split.test):
        # A report made during the test days must not teach the model that is tested on them.
        data = data.as_reported_by(float(data.time[split.test[0]]), recipe.feed)
        split = split_rows(data, recipe)
    refuse_leaks(data, split.train, recipe.trusted)
    every = _candidates(data, recipe, split, report)
    by_name = {feature.name: feature for feature in every.features}
    report("Selecting features", 0)
    matrix, is_fraud, weights = every.labelled(examples_of(data, split.fit, recipe, _SELECTION_EXAMPLES))
    chosen = select(
        recipe.selection,
        with_gaps(matrix, every.features),
        list(by_name),
        is_fraud,
        weights,
        report,
        recipe.most_features,
        recipe.lasting,
    )
    return replace(
        every, features=tuple(map(by_name.__getitem__, chosen.kept)), dropped=every.dropped | chosen.dropped
    )


def _candidates(data: Dataset, recipe: Recipe, split: Split, report: Report) -> Prepared:
    sources, profile, end = data.sources, data.profile, split.train[-1] + 1
    numbers, categories = _offered(data, sources.numbers), _offered(data, sources.categories)
    paper = recipe.encoding == "paper"
    categories = [n for n in categories if not n.startswith("key:") or (paper and n == f"key:{CLIENT}")]
    numbers = [name for name in numbers if not (paper and name in profile.coded)]
    bounded = history_features(data, split) | known_fraud_features(data, split, recipe)
    numbers = [name for name in numbers if name in bounded or name not in sources.known]
    dropped = {
        name: reason
        for start, reason in recipe.left_out.items()
        for name in numbers + categories
        if name.startswith(start)
    }
    if not data.heard[: split.fit[-1] + 1].any():
        quiet = [name for name in numbers if name.startswith("known:") and name not in dropped]
        dropped |= dict.fromkeys(quiet, TOO_SHORT)
    pooled = tuple(f"history:{key}:{name}" for key in profile.history_keys[1:] for name in _LEVELS)
    levels = [name for name in numbers if name.startswith(pooled) and name not in dropped]
    dropped |= dict.fromkeys(levels, "its key pools clients, so it would only tell past episodes apart")
    lifelong = [f"history:{CLIENT}:{name}" for name in LIFELONG]
    dropped = (
        dict.fromkeys(lifelong, "it keeps the mark of every past fraud, so scores would drift") | dropped
    )
    reduced = reduce_blocks(recipe.reduction, sources, data.values.numbers[:end], report)
    dropped |= reduced.dropped
    # A target encoder may hold only the labels that had come by the first test row.
    due = data.time[split.test[0]] - (recipe.label_delay or 0.0) if len(split.test) else np.inf
    encoded = fit_encoders(
        recipe.encoding,
        sources,
        [name for name in categories if name not in dropped],
        data.values.codes[:end],
        data.words,
        np.where(data.time[:end] <= due, data.is_fraud[:end], np.float32(np.nan)),
        data.weights(np.arange(end), recipe.legitimate_weight).astype(np.float32),
        report,
    )
    if recipe.legitimate_weight != 1:
        # A rare category's count would tell whether its rows were all kept, and so whether they are frauds.
        least = (
            _RARE * recipe.legitimate_weight / data.weights(np.arange(end), recipe.legitimate_weight).sum()
        )
        for table in (encoded.tables[f.name] for f in encoded.features if f.kind == "frequency"):
            table["value"] = np.maximum(table["value"], least)
        if recipe.encoding == "auto":
            dropped |= {
                f.name: "a down-sampled file blurs counts" for f in encoded.features if f.kind == "frequency"
            }
    plain = [bounded.get(name) or Feature(name, "value", (name,)) for name in numbers if name not in dropped]
    features = (*plain, *reduced.features, *(f for f in encoded.features if f.name not in dropped))
    return Prepared(data, recipe, split, features, reduced.tables | encoded.tables, dropped | encoded.dropped)


def _offered(data: Dataset, sources: tuple[str, ...]) -> list[str]:
    """Without the columns that are there only for keys or alerts, or that the file lacks."""
    columns = data.sources.schema.position
    return [n for n in sources if n not in columns or (data.profile.is_input(n) and n in data.columns)]
