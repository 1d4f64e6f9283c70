"""Stops training on a column that gives the label away."""

import numpy as np

from features.errors import BadColumns
from features.rows import Integers
from features.values import LONG
from ingest.files.table import listed
from ingest.leaks import LeakTest
from training.dataset import Dataset


class Leak(BadColumns):
    """Each of the columns gives the label away."""


def refuse_leaks(data: Dataset, train: Integers, trusted: frozenset[str]) -> None:
    profile, catalog, end = data.profile, data.catalog, train[-1] + 1
    test = LeakTest(data.is_fraud[:end])

    def tells(name: str) -> bool:
        has_long_codes = name in profile.coded and (np.abs(data.number(name)[:end]) >= LONG).any()
        if name in catalog.numbers and not has_long_codes:
            return test.by_size(data.number(name))
        return test.by_category(data.values.codes[:, catalog.categories[name]])

    suspects = (
        n for n in catalog.schema.position if profile.is_input(n) and n not in {profile.amount, *trusted}
    )
    if leaks := list(filter(tells, suspects)):
        raise Leak(
            f"{data.name}: the label is given away by {listed(leaks)}. One column alone cannot tell frauds "
            "apart that well, unless it is filled in afterwards. Remove it from the file, or list it under "
            f"ignored in the profile. If it is really known at the time of payment, add --trust {leaks[0]}.",
            *leaks,
        )
