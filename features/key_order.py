"""A decoder for the order in which a producer writes its keys.

msgspec reads JSON into a Struct twice as fast as anything reads it into a dict and picks the values out,
but only if the fields are in the message's order: with shuffled keys it is several times slower.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import attrgetter
from typing import Any

import msgspec

Reader = Callable[[bytes], tuple[Any, ...]]
"""Gives the values of the wanted columns. Raises ValueError for a message that it was not made for."""

_Scalar = int | float | str | bool | None
_MOST_KEYS = 2000
_PATIENCE = 500
"""After so many samples with no order that fits, the learning starts over, in case a producer has gone."""


class KeyOrder:
    def __init__(self, wanted: Mapping[str, float | None], barred: Collection[str]) -> None:
        """`wanted` gives each column's value where it is absent. A reader refuses the `barred` keys."""
        self._wanted, self._barred = wanted, barred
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
        for sample in samples:
            keys = [key for key in sample if key not in self._barred]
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
            order = list(dict.fromkeys([*TopologicalSorter(self._before).static_order(), *self._wanted]))
            names = {f"f{at}": key for at, key in enumerate(order)}
            fields = [(name, _Scalar, self._wanted.get(key)) for name, key in names.items()]
            kind = msgspec.defstruct("Message", fields, rename=names, forbid_unknown_fields=True, gc=False)
        except (CycleError, ValueError):  # The orders conflict, or a key holds a character that msgspec bars.
            return
        self._rank, self._hopeless = {key: at for at, key in enumerate(order)}, False
        decode = msgspec.json.Decoder(kind).decode
        pick = attrgetter(*(f"f{self._rank[key]}" for key in self._wanted))
        self.reader = lambda message: pick(decode(message))
