"""The feature families, and through them every source that a profile offers."""

import hashlib
from collections import ChainMap
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from features.encoders import Encoder, EncoderTable, Feature
from features.families.built_in import BuiltIn
from features.families.client import ClientKey
from features.families.columns import Columns
from features.families.derived import Derived
from features.families.family import Family, KeyedFamily, Past, StatefulFamily
from features.families.history import History
from features.families.known_fraud import KnownFraud
from features.families.signals import Signals
from features.keys import Keys
from features.observed import Observed, Values
from features.profile import Profile, Schema, column_of
from features.values import conceal

FAMILIES: tuple[type[Family], ...] = (Columns, BuiltIn, Derived, History, KnownFraud, Signals, ClientKey)
"""Recent inputs are stored in this order, so a new stateful family comes after the others."""


class Catalog:
    def __init__(self, profile: Profile, schema: Schema) -> None:
        self.profile, self.schema, self.keys = profile, schema, Keys(profile)
        self.families = [kind(profile, schema) for kind in FAMILIES]
        self.stateful = [family for family in self.families if isinstance(family, StatefulFamily)]
        self.keyed = [family for family in self.families if isinstance(family, KeyedFamily)]
        self.numbers = _places([name for family in self.families for name in family.numbers])
        self.categories = _places([name for family in self.families for name in family.categories])
        """Each source's column in `Values`."""
        self.family_of = {name: own for own in self.families for name in (*own.numbers, *own.categories)}

    def family[AnyFamily: Family](self, kind: type[AnyFamily]) -> AnyFamily:
        return next(family for family in self.families if isinstance(family, kind))

    def advance(self, observed: Observed, past: Past) -> Observed:
        """Fills in what was known before each row. The rows then count in `past`."""
        for family in self.stateful:
            observed.recalled[family.name] = family.advance(observed, past)
        return observed

    def revise(self, observed: Observed, served: Observed, past: Past) -> Observed:
        """Like `advance`, for rows that were `served` before their identities came."""
        for family in self.stateful:
            observed.recalled[family.name] = family.revise(observed, served, past)
        return observed

    def read(self, observed: Observed) -> Values:
        numbers, codes = zip(*(family.read(observed) for family in self.families), strict=True)
        return Values(_side_by_side(numbers), _side_by_side(codes))

    def encoder(self, features: Sequence[Feature], tables: Mapping[str, EncoderTable]) -> Encoder:
        return Encoder(self.numbers, self.categories, features, tables)

    def columns(self, features: Sequence[Feature]) -> set[str]:
        """The columns of a file or message that these features need, apart from the time and amount."""
        sources = [source for feature in features for source in feature.sources]
        sources += [read for source in sources for read in self.family_of[source].sources_read(source)]
        return {column for source in sources for column in self.family_of[source].columns(source)}

    def families_behind(self, source: str) -> list[Family]:
        """Its own, and those of the sources that it is made from."""
        family = self.family_of[source]
        return [family, *map(self.family_of.__getitem__, family.sources_read(source))]

    def fields(self, observed: Observed, shown: list[dict[str, str]]) -> list[dict[str, str]]:
        """To each row's key parts and `shown` columns, it adds what else the families describe it by."""
        parts = [shown, *filter(None, (family.fields(observed) for family in self.families))]
        return [dict(ChainMap(*own)) for own in zip(*parts, strict=True)]

    def value(
        self, values: Values, vocabulary: Mapping[int, str], row: int, source: str
    ) -> float | str | None:
        """One row's value of a source, as it came and before any encoding."""
        code = values.codes.item(row, self.categories[source]) if source in self.categories else 0
        if source not in self.numbers:
            return vocabulary.get(code, f"{code:016x}") if code else None
        number = values.numbers.item(row, self.numbers[source])
        if code and number.is_integer():
            return vocabulary.get(code, number)
        return float(f"{number:.7g}") if number == number else None


def fingerprint(profile: Profile) -> str:
    """Equal for two profiles exactly when they can share stored state."""
    meaning = [profile.id, profile.time, profile.time_format, profile.amount, profile.horizon_seconds]
    meaning += [setting for family in FAMILIES for setting in family.fingerprint(profile)]
    parts = [(part, profile.is_text(column_of(part))) for part in profile.key_parts]
    identity = profile.identity_schema.numbers, profile.identity_schema.texts
    secret = (sorted(profile.secret), conceal("")) if profile.secret else None
    whole = msgspec.json.encode([meaning, profile.keys, parts, identity, secret])
    return hashlib.sha256(whole).hexdigest()[:16]


def _places(names: Sequence[str]) -> dict[str, int]:
    return {name: at for at, name in enumerate(names)}


def _side_by_side(blocks: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate([block for own in blocks for block in own], axis=1))
