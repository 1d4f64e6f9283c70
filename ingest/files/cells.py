"""A stretch of a table's rows, and what its cells mean as numbers, texts, ids, times and labels."""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.clock import Clock
from features.errors import BadColumns, BadInput
from features.profile import Profile
from features.rows import Doubles, Floats, Integers, Mask
from features.values import LARGEST, LONG, MAX_TEXT, Code, exact_code, flag_of, number_of, short_text, text_of
from ingest.notations import DecimalMark, any_number, mark_among, plain_number, plain_text, without_unit

Column = Any
"""An Arrow array, or a list where the values may differ in type."""
CodeColumn = tuple[Integers, list[Code]]
"""Each row's place in a list of codes."""


def _stack(columns: list[pa.DoubleArray]) -> Doubles:
    """Each column as a row, NaN where missing. An array's own `to_numpy` would take time to load pandas."""
    if not columns:
        return np.empty((0, 0))
    batch = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    stacked: Doubles = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    return stacked


def _within_limits(numbers: Doubles) -> bool:
    least, most = (ufunc.reduce(numbers, axis=None, initial=0) for ufunc in (np.fmin, np.fmax))
    return bool(max(-least, most) <= LARGEST)


@dataclass(frozen=True)
class Cells:
    """Every method that finds a wrong value raises BadInput with the file, line, column and cause."""

    columns: Mapping[str, Column]
    count: int
    where: Callable[[int], str]
    """A row's place for people: "sales.csv line 812"."""
    mark: DecimalMark = "."
    secret: Sequence[str] = ()
    clock: Clock = field(default_factory=lambda: Clock("datetime"))
    """The profile's, with the order of day and month that the table shows."""
    lenient: bool = False
    """Whether `distinct` takes a wrong value for a missing one."""

    def fault(self, row: int, name: str, cause: str) -> BadInput:
        value = self.columns[name][row]
        value = value.as_py() if isinstance(value, pa.Scalar) else value
        shown = json.dumps(value, ensure_ascii=False, default=str)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        shown = "empty" if value is None else "not valid" if name in self.secret else shown
        return BadColumns(f"{self.where(row)}: {name} is {shown}, {cause}.", name)

    def distinct[T](self, name: str, read: Callable[[object], T]) -> tuple[Integers, list[T]]:
        """Each row's place in a list of meanings. `read` runs once for each distinct value."""
        column = self.columns[name]
        if isinstance(column, list):
            # 1, 1.0 and True are equal as keys, and a list cannot be one.
            places: dict[object, int] = {}
            keys = (value if type(value) is str or value is None else (repr(value),) for value in column)
            codes = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
            values = [column[row] for row in np.unique(codes, return_index=True)[1].tolist()]
        else:
            encoded = column.dictionary_encode("encode")
            codes, values = np.from_dlpack(encoded.indices).astype(np.int64), encoded.dictionary.to_pylist()
        meanings: list[T] = []
        for value in values:
            try:
                meanings.append(read(value))
            except ValueError as error:
                if not self.lenient:
                    raise self.fault(int(np.argmax(codes == len(meanings))), name, str(error)) from None
                meanings.append(read(None))
        return codes, meanings

    def text(self, value: object) -> str | None:
        return text_of(plain_text(value, self.mark))

    def values(self, name: str) -> list[object]:
        """The distinct ones, as they are written."""
        return self.distinct(name, lambda value: value)[1]

    def numbers(self, name: str) -> Doubles:
        if (numbers := self._plain_numbers(name)) is not None:
            return numbers
        codes, meanings = self._distinct_numbers(name, number_of)
        return np.array(meanings, np.float64)[codes]

    def codes(self, name: str) -> CodeColumn:
        return self._distinct_numbers(name, exact_code)

    def _distinct_numbers[T](self, name: str, read: Callable[[object], T]) -> tuple[Integers, list[T]]:
        mark = mark_among(self.values(name), self.mark)
        return self.distinct(name, lambda value: read(plain_number(value, mark)))

    def _plain_numbers(self, name: str) -> Doubles | None:
        """The column at the library's speed, unless one of its values needs a closer look."""
        column = self.columns[name]
        if self.mark != "." and isinstance(column, pa.StringArray):
            return None
        try:
            listed = isinstance(column, list)
            numbers = np.array(column, np.float64) if listed else _stack([column.cast(pa.float64())])[0]
        except ValueError, TypeError, OverflowError:
            return None
        return numbers if numbers.ndim == 1 and _within_limits(numbers) else None

    def is_wordy(self, name: str) -> bool:
        """Whether most of the column's distinct values are no numbers."""
        if self._plain_numbers(name) is not None:
            return False

        def vote(value: object) -> int:
            try:
                return 0 if math.isnan(any_number(value)) else -1
            except ValueError:
                return 1

        return sum(self.distinct(name, vote)[1]) > 0

    def matrix(
        self, names: Sequence[str], exact: Collection[str], optional: Collection[str] = ()
    ) -> tuple[Doubles, dict[str, CodeColumn]]:
        """These columns, one to a row of the matrix, and those of the `exact` ones that hold a long code.

        A column that the table lacks is all NaN. A wrong value of an `optional` one, which is exact, is too.
        """
        absent = pa.nulls(self.count, pa.float64())
        columns = [self.columns.get(name, absent) for name in names]
        matrix = _stack([column if isinstance(column, pa.DoubleArray) else absent for column in columns])
        matrix = matrix.reshape(len(names), self.count)
        trusted = _within_limits(matrix)
        long = {}
        for at, name in enumerate(names):
            if name not in self.columns:
                continue
            if name in exact:
                numbers = self._plain_numbers(name)
                if numbers is None or (np.abs(numbers) >= LONG).any():
                    places, codes = replace(self, lenient=name in optional).codes(name)
                    numbers = np.array([number for number, _ in codes])[places]
                    if any(text for _, text in codes):
                        long[name] = places, codes
                matrix[at] = numbers
            elif not (trusted and isinstance(columns[at], pa.DoubleArray)):
                matrix[at] = self.numbers(name)
        return matrix, long

    def ids(self, name: str) -> list[str]:
        column = self.columns[name]
        if isinstance(column, pa.StringArray) and not column.null_count:
            longest = pc.max(pc.binary_length(column)).as_py()
            if pc.all(pc.ascii_is_decimal(column)).as_py() and longest <= MAX_TEXT:
                return list(column.to_pylist())
        codes, meanings = self.distinct(name, self._id)
        return [meanings[code] for code in codes.tolist()]

    def _id(self, value: object) -> str:
        if (text := self.short_text(value)) is None:
            raise ValueError("but every row needs an id")
        return text

    def short_text(self, value: object) -> str | None:
        return short_text(plain_text(value, self.mark))

    def times(self, name: str, profile: Profile) -> Doubles:
        """Seconds on the profile's clock. Only a transaction's own time may not be missing."""
        if self.clock.format != "datetime" and not (self.clock.dated and self.is_wordy(name)):
            times = self.clock.seconds(self.numbers(name))
        else:
            codes, meanings = self.distinct(name, lambda value: self.clock.read(plain_text(value, self.mark)))
            times = np.array(meanings, np.float64)[codes]
        if name == profile.time:
            self.refuse(np.isnan(times), name, "but every transaction needs a time")
        earliest, latest = profile.times
        span = f"{profile.clock.write(earliest)} to {profile.clock.write(latest)}"
        cause = f"expected a time from {span}. Check the profile's time_format and time_range"
        self.refuse((times < earliest) | (times > latest), name, cause)
        return times

    def amounts(self, name: str) -> Doubles:
        amounts = self.numbers(name)
        self.refuse(np.isnan(amounts), name, "but every transaction needs an amount")
        return amounts

    def units(self, name: str) -> set[str]:
        """The currency signs that are written with a column's numbers."""
        written = self.values(name) if self._plain_numbers(name) is None else ()
        return {unit for value in written if (unit := without_unit(str(value).strip())[1])}

    def labels(self, name: str) -> Floats:
        if name not in self.columns:
            return np.full(self.count, np.nan, np.float32)
        codes, meanings = self.distinct(name, self._label)
        return np.array(meanings, np.float32)[codes]

    def _label(self, value: object) -> float:
        with suppress(ValueError):
            return flag_of(plain_number(value, self.mark))
        raise ValueError("expected 1 for fraud or 0, or yes or no")

    def flags(self, name: str) -> Mask:
        """Where an optional column says true."""
        if name not in self.columns:
            return np.zeros(self.count, np.bool_)
        codes, meanings = self.distinct(name, lambda value: flag_of(plain_number(value, self.mark)) == 1)
        return np.array(meanings, np.bool_)[codes]

    def refuse(self, wrong: Any, name: str, cause: str) -> None:
        if wrong.any():
            raise self.fault(int(wrong.argmax()), name, cause)
