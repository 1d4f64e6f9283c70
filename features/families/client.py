"""The client's key as a category, which the papers encode by label and by frequency."""

from collections.abc import Mapping

from features.families.family import Blocks, Family
from features.keys import describe_key
from features.observed import Observed
from features.profile import CLIENT, column_of


class ClientKey(Family):
    name = "client"
    optional = True
    ordered = False
    categories = (f"key:{CLIENT}",)

    def read(self, observed: Observed) -> Blocks:
        return [], [observed.keys[:, :1]]

    def columns(self, source: str) -> tuple[str, ...]:
        return tuple(map(column_of, self.profile.client))

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        return f"the transaction has {describe_key(self.profile, CLIENT, fields)}"
