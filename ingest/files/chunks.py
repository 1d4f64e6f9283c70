"""Cells into rows, and a file's batches into time order."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from features.errors import BadInput
from features.profile import Profile, Schema
from features.rows import Doubles, Floats, Integers, Rows, Tokens, concatenate
from ingest.conversions import conversion
from ingest.files.cells import Cells


@dataclass(frozen=True)
class Chunk:
    rows: Rows
    is_fraud: Floats
    """1, 0, or NaN where unknown."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def time(self) -> Doubles:
        return self.rows.time

    def take(self, at: Integers) -> Chunk:
        return Chunk(take_rows(self.rows, at), self.is_fraud[at])

    @classmethod
    def concatenate(cls, parts: Sequence[Chunk]) -> Chunk:
        rows = concatenate([part.rows for part in parts])
        return Chunk(rows, np.concatenate([part.is_fraud for part in parts]))


def rows_of(cells: Cells, profile: Profile, schema: Schema, time: Doubles, amount: Doubles) -> Rows:
    vocabulary: dict[int, str] = {}

    def column(name: str, lookup: Tokens, lenient: bool = False) -> Integers:
        codes, found = replace(cells, lenient=lenient).distinct(name, lambda value: lookup[cells.text(value)])
        return np.array(found, np.int64)[codes]

    tokens = np.zeros((cells.count, len(schema.texts)), np.int64)
    for at, name in enumerate(schema.texts):
        # An export holds a secret's part by itself.
        if name in cells.columns and name != schema.field(name):
            tokens[:, at] = column(name, Tokens(vocabulary))
        elif schema.field(name) in cells.columns:
            lookup = Tokens(vocabulary, conversion(profile, cells.clock, schema, name))
            tokens[:, at] = column(schema.field(name), lookup, name in schema.optional)
    matrix, long = cells.matrix(schema.numbers, schema.exact, schema.optional)
    long_codes, lookup = {}, Tokens(vocabulary)
    for name, (places, codes) in long.items():
        long_codes[name] = np.array([lookup[text] for _, text in codes], np.int64)[places]
    numbers = matrix.T.astype(schema.number_type, order="C")
    return Rows(schema, cells.ids(profile.id), time, amount, numbers, tokens, vocabulary, long_codes)


def take_rows(rows: Rows, at: Integers) -> Rows:
    """These rows. A vocabulary that is larger than they need is cut, or a whole file's would pile up."""
    rows = rows.take(at)
    tokens = rows.tokens.size + len(rows) * len(rows.long_codes)
    return rows if len(rows.vocabulary) <= tokens else replace(rows, vocabulary=rows.used_vocabulary())


class Timed(Protocol):
    @property
    def time(self) -> Doubles: ...
    def __len__(self) -> int: ...
    def take(self, at: Integers) -> Self: ...
    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self: ...


def in_order[Part: Timed](parts: Iterator[Part], ordered: bool, size: int) -> Iterator[Part]:
    """The parts' rows in time order, `size` at a time. They are all held only if they are not `ordered`."""
    held: list[Part] = []
    for part in parts:
        held.append(part)
        if ordered and sum(map(len, held)) >= size:
            whole = part.concatenate(held)
            end = len(whole) - len(whole) % size
            for start in range(0, end, size):
                yield whole.take(np.arange(start, start + size))
            held = [whole.take(np.arange(end, len(whole)))]
    if held:
        whole = held[0].concatenate(held)
        held.clear()
        order = np.argsort(whole.time, kind="stable")
        for start in range(0, len(whole), size):
            yield whole.take(order[start : start + size])


def resumable[Part: Timed](batches: Iterator[Part], taken: Callable[[], int]) -> Iterator[Part]:
    """For work that cannot be undone: a fault late in the file also says how far the work had come."""
    try:
        yield from batches
    except BadInput as error:
        if not taken():
            raise
        advice = "Mend the file and run the same command again: none of them is counted twice."
        raise BadInput(f"{error} {taken():,} earlier transactions had already gone in. {advice}") from None


def ahead[T](batches: Iterator[T]) -> Iterator[T]:
    """Makes the next batch on another core while the caller works on this one."""

    def read() -> T | None:
        return next(batches, None)

    with ThreadPoolExecutor(1, "reader") as pool:
        coming = pool.submit(read)
        while (batch := coming.result()) is not None:
            coming = pool.submit(read)
            yield batch
