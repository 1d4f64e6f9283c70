"""A transaction's own columns. A reason gives only a column's name, since its meaning may be masked."""

from features.families.family import Blocks, Family
from features.keys import Codes
from features.observed import Observed
from features.profile import Profile, Schema


class Columns(Family):
    name = "columns"
    has_usual_values = True

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        self.numbers = schema.numbers
        self.categories = (*schema.texts, *(name for name in schema.numbers if name in profile.coded))
        self._codes = Codes(schema, self.categories)

    def read(self, observed: Observed) -> Blocks:
        return [observed.rows.numbers], [self._codes.of(observed.rows)]

    def columns(self, source: str) -> tuple[str, ...]:
        return (source,)
