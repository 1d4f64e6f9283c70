"""The columns that a profile derives by its own expressions."""

from collections.abc import Sequence

import numpy as np

from features.clock import describe_span
from features.expressions.tree import CONDITIONS
from features.families.expressions import Expressions
from features.families.family import Blocks, Family, Offer, TrainingRows
from features.observed import Observed
from features.profile import Profile, Schema
from features.values import LARGEST


class Derived(Family):
    name = "derived"
    optional = True
    has_usual_values = True

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        self._nodes, self._expressions = profile.definitions.derived, Expressions(profile)
        self.numbers = tuple(name for name in profile.derived if self._nodes[name].kind != "text")
        self.categories = tuple(name for name in profile.derived if self._nodes[name].kind == "text")

    def read(self, observed: Observed) -> Blocks:
        if not self._nodes:
            return [], []
        values = self._expressions.on(observed).values
        numbers = [
            values(self._nodes[name]).clip(-LARGEST, LARGEST).astype(np.float32) for name in self.numbers
        ]
        return [own[:, None] for own in numbers], [
            values(self._nodes[name])[:, None] for name in self.categories
        ]

    def columns(self, source: str) -> tuple[str, ...]:
        return tuple(self.profile.definitions.columns(source))

    def sources_read(self, source: str) -> Sequence[str]:
        return self.profile.definitions.sources(source)

    def show(self, source: str, number: float) -> str:
        node = self._nodes[source]
        if node.op in CONDITIONS:
            return "true" if number else "false"
        if node.op == "-" and all(arg.kind == "time" for arg in node.args):
            return ("minus " if number < 0 else "") + describe_span(abs(number))
        return super().show(source, number)

    def offer(self, rows: TrainingRows) -> Offer:
        moments = [name for name in self.numbers if self._nodes[name].kind == "time"]
        return super().offer(rows) | dict.fromkeys(moments, "it is a time, which would never come again")
