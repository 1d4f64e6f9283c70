"""Measures what is usual for a model's sources, among the honest training rows."""

import numpy as np

from features.keys import code_text
from features.rows import Integers
from scoring.usual import Usual
from training.candidates import Prepared
from training.dataset import Dataset

_SAMPLE = 50_000
_COMMON = 0.1
"""A category is usual only above this share, since a rarer one could be a person's."""


def usual_values(prepared: Prepared) -> dict[str, Usual]:
    data, train = prepared.data, prepared.split.train
    honest = train[data.is_fraud[train] == 0]
    rows = honest[:: 1 + len(honest) // _SAMPLE]
    names = dict.fromkeys(feature.sources[0] for feature in prepared.features if feature.kind != "projection")
    return {
        name: (_category if name in data.catalog.categories else _number)(data, name, rows)
        for name in names
        if data.catalog.family_of[name].has_usual_values
    }


def _category(data: Dataset, name: str, rows: Integers) -> Usual:
    codes = data.values.codes[rows, data.catalog.categories[name]]
    missing, (seen, counts) = (
        round(float(np.mean(codes == 0)), 4),
        np.unique(codes[codes != 0], return_counts=True),
    )
    if counts.max(initial=0) <= _COMMON * counts.sum():
        return Usual(missing)
    return Usual(missing, code_text(seen.item(counts.argmax()), data.vocabulary))


def _number(data: Dataset, name: str, rows: Integers) -> Usual:
    present = (numbers := data.number(name)[rows])[~np.isnan(numbers)]
    quantiles = np.quantile(present, [0.5, 0.01, 0.99], method="nearest") if len(present) else ()
    return Usual(round(1 - len(present) / len(rows), 4), *(float(f"{number:.7g}") for number in quantiles))
