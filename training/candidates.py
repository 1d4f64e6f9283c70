"""From all that a file offers to the features that a model gets, using the training rows alone."""

from dataclasses import dataclass, replace

import numpy as np

from features.encoders import EncoderTable, Feature
from features.families.family import TrainingRows
from features.progress import Progress
from features.rows import Floats, Integers
from training.dataset import Dataset
from training.examples import Examples, examples_of
from training.fitting import with_gaps
from training.leaks import refuse_leaks
from training.methods.blocks import reduce_blocks
from training.methods.encoding import fit_encoders, past_only
from training.methods.selection import select
from training.recipe import Recipe
from training.splits import Split, split_rows

_SELECTION_EXAMPLES = 60_000
_RARE = 20


@dataclass(frozen=True)
class Prepared:
    data: Dataset
    recipe: Recipe
    split: Split
    features: tuple[Feature, ...]
    tables: dict[str, EncoderTable]
    dropped: dict[str, str]
    """Why each other candidate was left out."""

    def matrix(self, rows: Integers, known: Floats | None = None) -> Floats:
        """Of training rows or of test rows, with other known-fraud columns if they are given."""
        data, train = self.data, self.split.train
        matrix = data.encode(data.catalog.encoder(self.features, self.tables), rows, known)
        if any(feature.kind == "target" for feature in self.features) and len(rows) and rows[0] <= train[-1]:
            past_only(
                matrix,
                self.features,
                data.catalog,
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


def prepare(data: Dataset, recipe: Recipe, progress: Progress) -> Prepared:
    split = split_rows(data, recipe)
    if recipe.reports is not None and len(split.test):
        # A report made during the test days must not teach the model that is tested on them.
        data = data.as_reported_by(float(data.time[split.test[0]]), recipe.feed)
        split = split_rows(data, recipe)
    refuse_leaks(data, split.train, recipe.trusted)
    every = _candidates(data, recipe, split, progress)
    by_name = {feature.name: feature for feature in every.features}
    progress("Selecting features", 0)
    matrix, is_fraud, weights = every.labelled(examples_of(data, split.fit, recipe, _SELECTION_EXAMPLES))
    chosen = select(
        recipe.selection,
        with_gaps(matrix, every.features),
        list(by_name),
        is_fraud,
        weights,
        progress,
        recipe.most_features,
        recipe.lasting,
    )
    return replace(
        every, features=tuple(map(by_name.__getitem__, chosen.kept)), dropped=every.dropped | chosen.dropped
    )


def _candidates(data: Dataset, recipe: Recipe, split: Split, progress: Progress) -> Prepared:
    catalog, end = data.catalog, split.train[-1] + 1
    plain, categories, dropped = _offers(data, recipe, split)
    reduced = reduce_blocks(recipe.reduction, catalog, data.values.numbers[:end], progress)
    dropped |= reduced.dropped
    # A target encoder may hold only the labels that had come by the first test row.
    due = data.time[split.test[0]] - (recipe.label_delay or 0.0) if len(split.test) else np.inf
    encoded = fit_encoders(
        recipe.encoding,
        catalog,
        categories,
        data.values.codes[:end],
        data.vocabulary,
        np.where(data.time[:end] <= due, data.is_fraud[:end], np.float32(np.nan)),
        data.weights(np.arange(end), recipe.legitimate_weight).astype(np.float32),
        progress,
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
    features = tuple(f for f in (*plain, *reduced.features, *encoded.features) if f.name not in dropped)
    return Prepared(data, recipe, split, features, reduced.tables | encoded.tables, dropped | encoded.dropped)


def _offers(data: Dataset, recipe: Recipe, split: Split) -> tuple[list[Feature], list[str], dict[str, str]]:
    """What the families offer: plain features, categories to encode, and why the others are left out."""
    train, profile, catalog, paper = split.train, data.profile, data.catalog, recipe.encoding == "paper"
    rows = TrainingRows(
        number=lambda source: data.number(source)[train],
        is_fraud=data.is_fraud[train],
        weights=data.weights(train, recipe.legitimate_weight),
        fitting=len(split.fit),
        span=float(data.time[split.validation[0]] - data.time[0]),
        label_delay=recipe.label_delay or 0.0,
    )
    # Some columns are there only for keys or alerts, and the file may lack others.
    unfit = {
        name for name in catalog.schema.position if not profile.is_input(name) or name not in data.columns
    }
    unfit |= {*profile.derived, *profile.signals} & {*profile.ignored}
    plain, categories, dropped = list[Feature](), list[str](), dict[str, str]()
    for family in catalog.families:
        own = [name for name in family.categories if name not in unfit and (family.ordered or paper)]
        offer = {n: f for n, f in family.offer(rows).items() if n not in unfit and not (paper and n in own)}
        reasons = {name: reason for name, reason in offer.items() if isinstance(reason, str)}
        reasons |= {
            name: why
            for name in (*offer, *own)
            for f in catalog.families_behind(name)
            if (why := recipe.leaves_out(type(f)))
        }
        plain += [
            feature for name, feature in offer.items() if isinstance(feature, Feature) and name not in reasons
        ]
        categories += [name for name in own if name not in reasons]
        dropped |= reasons
    return plain, categories, dropped
