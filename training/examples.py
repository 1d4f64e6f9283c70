"""What the model learns from: training rows as they would look under label feeds of every quality."""

from dataclasses import dataclass

import numpy as np

from features.rows import Floats, Integers
from training.dataset import Dataset
from training.recipe import Recipe


@dataclass(frozen=True)
class Examples:
    rows: Integers
    """A row may stand here several times, each under another feed."""
    known: Floats | None
    weights: Floats


def examples_of(data: Dataset, rows: Integers, recipe: Recipe, most: int = 0) -> Examples:
    if "known:" in recipe.left_out:
        return Examples(rows, None, np.ones(len(rows), np.float32))
    some = rows[::3]
    known = np.vstack([data.known(data.frauds(recipe.feed), rows), data.known([], some)])
    return Examples(np.concatenate([rows, some]), known, np.ones(len(known), np.float32))
