"""A decoder for the order in which a producer writes its keys.

msgspec reads JSON into a Struct twice as fast as anything reads it into a dict and picks the values out,
but only if the fields are in the message's order: with shuffled keys it is several times slower.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec

from ingest.spellings import Spellings

Scalars = tuple[Any, ...]
Picked = tuple[Scalars, Scalars, Scalars]
"""A message's numbers, its texts, and the values of its roles, as written. An absent number is NaN."""
Reader = Callable[[bytes], Picked]
"""Raises ValueError for a message that it was not made for."""

_Scalar = int | float | str | bool | None
_MOST_KEYS = 2000
_PATIENCE = 500
"""After so many samples with no order that fits, the learning starts over, in case a producer has gone."""


class KeyOrder:
    def __init__(
        self, numbers: Sequence[str], texts: Sequence[str], roles: Sequence[str], spellings: Spellings
    ) -> None:
        """`roles` names the id, time and amount, and whatever else is wanted as it was written."""
        self._numbers, self._texts, self._roles, self._spellings = numbers, texts, roles, spellings
        self.reader: Reader | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._before: defaultdict[str, set[str]] = defaultdict(set)
        self._rank: dict[str, int] = {}
        self._samples, self._hopeless = 0, False

    def learn(self, samples: Sequence[Sequence[str]]) -> None:
        """Takes the keys of some messages. There is a `reader` for as long as one order fits them all."""
        if self._hopeless:
            self._samples += len(samples)
            if self._samples > _PATIENCE:
                self._start_over()
            return
        misfits = False
        for keys in samples:
            ranks = [self._rank.get(key, -1) for key in keys]
            misfits |= -1 in ranks or ranks != sorted(ranks)
            for earlier, key in pairwise(keys):
                self._before[earlier]  # Every key is a node, the first included.
                self._before[key].add(earlier)
        if misfits:
            self._rebuild()

    def _rebuild(self) -> None:
        self.reader, self._hopeless = None, True
        if len(self._before) > _MOST_KEYS:
            return
        try:
            order = list(TopologicalSorter(self._before).static_order())
            keys = self._keys(order)
            names = {f"f{at}": key for at, key in enumerate(keys.values())}
            absent = dict.fromkeys(self._numbers, math.nan)
            fields = [(name, _Scalar, absent.get(column)) for name, column in zip(names, keys, strict=True)]
            kind = msgspec.defstruct("Message", fields, rename=names, forbid_unknown_fields=True, gc=False)
        except CycleError, ValueError:  # The orders conflict, or a key holds a character that msgspec bars.
            return
        self._rank, self._hopeless = {key: at for at, key in enumerate(order)}, False
        decode, astuple = msgspec.json.Decoder(kind).decode, msgspec.structs.astuple
        place = {column: at for at, column in enumerate(keys)}
        numbers, texts, roles = (
            _picker([place[column] for column in kind]) for kind in (self._numbers, self._texts, self._roles)
        )
        # Picking from a tuple is twice as fast as picking attributes.
        self.reader = lambda message: (numbers(every := astuple(decode(message))), texts(every), roles(every))

    def _keys(self, order: list[str]) -> dict[str, str]:
        """The one key that a reader takes for each column, in order. It refuses any other spelling."""
        keys: dict[str, str] = {}
        for key in order:
            column = self._spellings.column(key) or key
            if column == key or column not in self._before:
                keys.setdefault(column, key)
        for column in (*self._numbers, *self._texts, *self._roles):
            keys.setdefault(column, column)
        return keys


def _picker(places: Sequence[int]) -> Callable[[Scalars], Scalars]:
    return itemgetter(*places) if len(places) > 1 else lambda every: tuple(every[at] for at in places)
