"""A batch of transactions or identities, column by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from features.profile import Schema
from features.values import text_of, token_of

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    schema: Schema
    ids: list[str]
    time: Doubles
    """Seconds. NaN for identities, as is the amount."""
    amount: Doubles
    numbers: Floats
    """Rows by `schema.numbers`, in C order, with NaN where missing. Parsed as 64 bits, then narrowed."""
    tokens: Integers
    """Rows by `schema.texts`, in C order, with 0 where missing."""
    vocabulary: dict[int, str]
    """The text of every token in the batch, and perhaps of others."""
    long_codes: dict[str, Integers] = field(default_factory=dict)
    """By column, the tokens of codes that `numbers` has rounded, and 0 in other rows. Mostly empty."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, which: Integers | Sequence[int]) -> Rows:
        """A copy of the rows at these positions."""
        at = np.asarray(which, np.int64)
        ids = [self.ids[row] for row in at.tolist()]
        arrays = self.time[at], self.amount[at], self.numbers[at], self.tokens[at]
        long_codes = {column: tokens[at] for column, tokens in self.long_codes.items()}
        return Rows(self.schema, ids, *arrays, self.vocabulary, long_codes)

    def leading(self, schema: Schema) -> Rows:
        """Just the columns of a schema with which its own begins, as every one does with the identity's."""
        numbers, tokens = self.numbers[:, : len(schema.numbers)], self.tokens[:, : len(schema.texts)]
        return replace(self, schema=schema, numbers=numbers, tokens=tokens)

    def number(self, column: str) -> Floats:
        return self.numbers[:, self.schema.position[column]]

    def token(self, column: str) -> Integers:
        return self.tokens[:, self.schema.position[column]]

    def long_code(self, column: str) -> Integers:
        return self.long_codes[column] if column in self.long_codes else np.zeros(len(self), np.int64)

    def set_long_code(self, column: str, row: int, text: str) -> None:
        if column not in self.long_codes:
            self.long_codes[column] = self.long_code(column)
        self.long_codes[column][row] = token = token_of(text)
        self.vocabulary[token] = text

    def used_vocabulary(self) -> dict[int, str]:
        used = np.unique(np.concatenate([self.tokens.ravel(), *self.long_codes.values()]))
        return {token: self.vocabulary[token] for token in used.tolist() if token}

    def join(self, at: Integers | Sequence[int], identities: Rows) -> None:
        """Lay each identity over its row, in place. A value that the identity lacks stays as it is."""
        numbers, tokens = identities.numbers, identities.tokens
        old_numbers, old_tokens = self.numbers[:, : numbers.shape[1]], self.tokens[:, : tokens.shape[1]]
        old_numbers[at] = np.where(np.isnan(numbers), old_numbers[at], numbers)
        old_tokens[at] = np.where(tokens == 0, old_tokens[at], tokens)
        for column in {*self.long_codes, *identities.long_codes} & identities.schema.position.keys():
            own = self.long_codes[column] = self.long_code(column)
            own[at] = np.where(np.isnan(identities.number(column)), own[at], identities.long_code(column))
        self.vocabulary.update(identities.vocabulary)


def blank_rows(schema: Schema, ids: list[str]) -> Rows:
    """Rows at time 0, with every column missing."""
    zeros, numbers = np.zeros(len(ids)), np.full((len(ids), len(schema.numbers)), np.nan, np.float32)
    return Rows(schema, ids, zeros, zeros, numbers, np.zeros((len(ids), len(schema.texts)), np.int64), {})


def concatenate(batches: Sequence[Rows]) -> Rows:
    vocabulary: dict[int, str] = {}
    for rows in batches:
        vocabulary |= rows.vocabulary  # In one call, as another thread may be adding to them.
    long = {column for rows in batches for column in rows.long_codes}
    return Rows(
        batches[0].schema,
        [id_ for rows in batches for id_ in rows.ids],
        np.concatenate([rows.time for rows in batches]),
        np.concatenate([rows.amount for rows in batches]),
        np.concatenate([rows.numbers for rows in batches]),
        np.concatenate([rows.tokens for rows in batches]),
        vocabulary,
        {column: np.concatenate([rows.long_code(column) for rows in batches]) for column in long},
    )


class Tokens(dict[object, int]):
    """Looks up any spelling of a text value as its token, and gathers the `vocabulary` of one batch."""

    def __init__(
        self, vocabulary: dict[int, str], convert: Callable[[str], str | None] | None = None
    ) -> None:
        super().__init__({None: 0})
        self.vocabulary = vocabulary
        self._convert = convert

    def __missing__(self, value: object) -> int:
        token = 0
        text = text_of(value)
        if text and self._convert:
            text = self._convert(text)
        if text:
            token = token_of(text)
            self.vocabulary[token] = text
        # As keys, True is 1 and False is 0, yet their texts differ.
        if type(value) is str or value not in (0, 1):
            self[value] = token
        return token
