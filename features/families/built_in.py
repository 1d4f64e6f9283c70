"""What follows from one transaction alone: a few fixed values, and the profile's splits of texts."""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from features.clock import DAY, HOUR
from features.families.family import Blocks, Family
from features.keys import Keys
from features.observed import Observed
from features.profile import Profile, Schema, TextSplit
from features.rows import Rows
from features.values import LARGEST, format_number, token_of

_PARTIAL = "derived:partial_client"
_DESCRIPTIONS = {
    "derived:log_amount": "the logarithm of the amount is {}",
    "derived:cents": "the amount's fraction is {}",
    "derived:hour": "the hour of the day is {}",
    _PARTIAL: "a part of the client's key is missing: {}",
}


class BuiltIn(Family):
    name = "built-in"

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        self._keys = Keys(profile)
        self._splits = {name: split for name, split in profile.splits.items() if split.column in schema.texts}
        self._split_numbers = [name for name, split in self._splits.items() if split.numeric]
        self.numbers = (*_DESCRIPTIONS, *self._split_numbers)
        self.categories = tuple(name for name, split in self._splits.items() if not split.numeric)

    def read(self, observed: Observed) -> Blocks:
        rows = observed.rows
        size, cut = np.abs(rows.amount), self._cut_all(rows)
        fixed = np.log1p(size), np.round(size % 1, 3), rows.time % DAY // HOUR, self._keys.partial(rows)
        numbers = np.array([*fixed, *(cut[name] for name in self._split_numbers)], np.float32).T
        return [numbers], [cut[name][:, None] for name in self.categories]

    def _cut_all(self, rows: Rows) -> dict[str, np.ndarray]:
        cut: dict[str, np.ndarray] = {}
        for column in dict.fromkeys(split.column for split in self._splits.values()):
            tokens = sorted(set(rows.token(column).tolist()))
            at = np.array(tokens, np.int64).searchsorted(rows.token(column))
            texts = [rows.vocabulary.get(token, "") for token in tokens]
            for name, split in self._splits.items():
                if split.column != column:
                    continue
                parts = [_cut(split, text) for text in texts]
                if split.numeric:
                    cut[name] = np.array([number for _, _, number in parts], np.float32)[at]
                else:
                    rows.vocabulary.update((token, part) for part, token, _ in parts if token)
                    cut[name] = np.array([token for _, token, _ in parts], np.int64)[at]
        return cut

    def columns(self, source: str) -> tuple[str, ...]:
        return (self._splits[source].column,) if source in self._splits else ()

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        if source == _PARTIAL:
            return _DESCRIPTIONS[source].format("yes" if value else "no")
        if source in _DESCRIPTIONS and isinstance(value, float):
            return _DESCRIPTIONS[source].format(format_number(value))
        return super().describe(source, value, fields)


@lru_cache(maxsize=1 << 14)
def _cut(split: TextSplit, text: str) -> tuple[str, int, float]:
    """The part of a text that a split takes, with its token and its number."""
    # The bound keeps a pattern that backtracks from stalling on a huge value.
    match = re.search(split.pattern, text[:200])
    part = (match[1] or "") if match else ""
    try:
        number = float(part.replace("_", "."))
    except ValueError:
        number = np.nan
    return part, token_of(part) if part else 0, number if abs(number) <= LARGEST else np.nan
