"""Everything that a feature can be made from: columns, what derives from them, history and known fraud."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from features.clock import DAY, HOUR, span_words
from features.families import fraud_ages
from features.families import frauds as known_fraud
from features.families.history import History
from features.keys import Codes, Keys, describe, subject
from features.profile import Profile, Schema, Split, column_of
from features.rows import Doubles, Floats, Integers, Rows
from features.values import LARGEST, token_of

DERIVED = {
    "derived:log_amount": "the logarithm of the amount is {value}",
    "derived:cents": "the amount's fraction is {value}",
    "derived:hour": "the hour of the day is {value}",
    "derived:partial_client": "a part of the client's key is missing: {value}",
}
_KNOWN_WORDS = known_fraud.WORDS | fraud_ages.WORDS


@dataclass(frozen=True)
class Observed:
    """Transactions, with all that was known about each at its own time."""

    rows: Rows
    keys: Integers
    history: Floats
    known: Floats
    sent: Doubles | None = None
    """Where each stood among the labels: see `KnownFrauds.read`."""


@dataclass(frozen=True)
class Values:
    numbers: Floats
    """Rows by `Sources.numbers`."""
    codes: Integers
    """Rows by `Sources.categories`, with 0 where missing."""


@lru_cache(maxsize=1 << 14)
def _cut(split: Split, text: str) -> tuple[str, int, float]:
    """The part of a text that a split takes, with its token and its number."""
    # The bound keeps a pattern that backtracks from stalling on a huge value.
    match = re.search(split.pattern, text[:200])
    part = (match[1] or "") if match else ""
    try:
        number = float(part.replace("_", "."))
    except ValueError:
        number = np.nan
    return part, token_of(part) if part else 0, number if abs(number) <= LARGEST else np.nan


class Sources:
    """Names and reads the sources that rows of one schema offer."""

    def __init__(self, profile: Profile, schema: Schema, rounded: bool = False) -> None:
        self.profile, self.schema = profile, schema
        self.keys, self.history = Keys(profile), History(profile)
        coded = [name for name in schema.numbers if name in profile.coded]
        self._codes = Codes(schema, [*schema.texts, *coded], rounded=rounded)
        self._splits = {name: split for name, split in profile.splits.items() if split.column in schema.texts}
        self._split_numbers = [name for name, split in self._splits.items() if split.numeric]
        self._split_texts = [name for name, split in self._splits.items() if not split.numeric]
        self.known = known_fraud.feature_names(profile)
        self.numbers = (*schema.numbers, *DERIVED, *self._split_numbers, *self.history.names, *self.known)
        keys = (f"key:{name}" for name in profile.keys)
        self.categories = (*schema.texts, *coded, *self._split_texts, *keys)
        self._families = {
            f"{family}:{key}:{name}": (key, name)
            for family, names in (("history", self.history.words), ("known", _KNOWN_WORDS))
            for key in profile.keys
            for name in names
        }
        self._shared = fraud_ages.shared_names(profile)
        self._number_at = {name: at for at, name in enumerate(self.numbers)}

    def read(self, observed: Observed) -> Values:
        rows = observed.rows
        size = np.abs(rows.amount)
        derived = [np.log1p(size), np.round(size % 1, 3), rows.time % DAY // HOUR, self.keys.partial(rows)]
        cut = self._cut_all(rows)
        derived += [cut[name] for name in self._split_numbers]
        texts = [cut[name][:, None] for name in self._split_texts]
        numbers = [rows.numbers, np.array(derived, np.float32).T, observed.history, observed.known]
        codes = [self._codes.of(rows), *texts, observed.keys]
        return Values(*(np.ascontiguousarray(np.concatenate(parts, axis=1)) for parts in (numbers, codes)))

    def _cut_all(self, rows: Rows) -> dict[str, np.ndarray]:
        cut: dict[str, np.ndarray] = {}
        for column in dict.fromkeys(split.column for split in self._splits.values()):
            tokens = sorted(set(rows.token(column).tolist()))
            at = np.array(tokens, np.int64).searchsorted(rows.token(column))
            texts = [rows.words.get(token, "") for token in tokens]
            for name, split in self._splits.items():
                if split.column != column:
                    continue
                parts = [_cut(split, text) for text in texts]
                if split.numeric:
                    cut[name] = np.array([number for _, _, number in parts], np.float32)[at]
                else:
                    rows.words.update((token, part) for part, token, _ in parts if token)
                    cut[name] = np.array([token for _, token, _ in parts], np.int64)[at]
        return cut

    def columns(self, source: str) -> tuple[str, ...]:
        """The columns of a file or message that a source is read from, apart from the time and amount."""
        if source in self.schema.position:
            return (source,)
        if source in self._splits:
            return (self._splits[source].column,)
        if source in self._shared:
            return tuple(map(column_of, self.profile.key_parts))
        family, _, rest = source.partition(":")
        key = rest if family == "key" else self._families.get(source, ("",))[0]
        tracked = [c for c in self.profile.tracked if source.endswith((f":mean_of_{c}", f":change_of_{c}"))]
        return (*map(column_of, self.profile.keys.get(key, ())), *tracked)

    def value(self, values: Values, words: Mapping[int, str], row: int, source: str) -> float | str | None:
        """One row's value of a source, as it came and before any encoding."""
        if (at := self._number_at.get(source)) is not None:
            number = values.numbers.item(row, at)
            if source in self.profile.coded and number.is_integer():
                return words.get(values.codes.item(row, self.categories.index(source)), number)
            return float(f"{number:.7g}") if number == number else None
        code = values.codes.item(row, self.categories.index(source))
        return words.get(code, f"{code:016x}") if code else None

    def words(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        """What a source's value says. A column gets only its name, since its meaning may be masked."""
        shown = value if isinstance(value, str) else "missing" if value is None else figure(value)
        if source in self.schema.position or source in self._splits:
            return f"{source} is {shown}"
        if source in DERIVED:
            return DERIVED[source].format(value=("no", "yes")[value == 1] if "partial" in source else shown)
        if source.startswith("key:"):
            return f"the transaction has {describe(self.profile, source.removeprefix('key:'), fields)}"
        span = span_words(value) if isinstance(value, float) else ""
        if source in (known_fraud.FEED, fraud_ages.SILENCE) and span:
            return f"the newest confirmed fraud of any client was made {span} ago"
        if source == known_fraud.FEED:
            return "no labels have come"
        if source == fraud_ages.SILENCE:
            return "the labels do not clear the client: it has a confirmed fraud, or none have come"
        if shared := self._shared.get(source):
            if not span:
                return f"no confirmed fraud shares {shared} of this transaction's keys"
            keys = f"{shared} of this transaction's keys"
            return f"within {span}, {keys} shared one confirmed fraud, or each had very many"
        key, name = self._families[source]
        who, past = subject(self.profile, key, fields), source.startswith("history:")
        if value is None and name in fraud_ages.NONE_WORDS:
            return fraud_ages.NONE_WORDS[name].format(key=who)
        if not past and (value is None or (value == 0 and name in ("frauds", "recent"))):
            return f"no confirmed fraud is known for {who}"
        if value is None:
            return f"{who} has too little history to compare"
        return (self.history.words if past else _KNOWN_WORDS)[name].format(
            key=who, value=shown, span=span, whole=f"{value:.0f}"
        )


def figure(number: float) -> str:
    """A number as people read it: all of its whole part, and a few decimals."""
    return f"{number:.{2 if abs(number) >= 10 else 3}f}".rstrip("0").rstrip(".")
