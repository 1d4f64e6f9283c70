"""One pass over a file, and the counts that its report shows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from features.keys import Keys
from features.profile import Profile
from features.progress import Progress
from features.rows import Doubles, Floats, Integers, Mask
from ingest.files.transactions import TransactionFile
from training.methods.blocks import ROWS

COMMONEST = 8


@dataclass(frozen=True)
class Group:
    name: str
    rows: int
    labelled: int
    frauds: int

    @property
    def rate(self) -> float:
        return self.frauds / self.labelled if self.labelled else np.nan

    @staticmethod
    def of(name: str, is_fraud: Floats) -> Group:
        return Group(name, len(is_fraud), int((~np.isnan(is_fraud)).sum()), int((is_fraud == 1).sum()))


@dataclass(frozen=True)
class Clients:
    name: str
    count: int
    repeated: int
    """Those with two or more labelled transactions. The next three are among them."""
    honest: int
    fraudulent: int
    mixed: int


@dataclass(frozen=True)
class Survey:
    name: str
    notices: list[str]
    time: Doubles
    amount: Doubles
    is_fraud: Floats
    client: Integers
    partial: Mask
    missing: dict[str, float]
    """Each column's share of missing values."""
    tokens: dict[str, Integers]
    """The categorical columns."""
    vocabulary: dict[int, str]
    numeric: tuple[str, ...]
    numbers: Floats
    """An even sample of the rows, by `numeric`."""

    def category(self, column: str) -> list[Group]:
        """The commonest values, then the rest together, then the missing."""
        tokens = self.tokens[column]
        seen, counts = np.unique(tokens[tokens != 0], return_counts=True)
        common = seen[np.argsort(-counts, kind="stable")[: COMMONEST + (len(seen) == COMMONEST + 1)]]
        parts = [(self.vocabulary[token][:80], tokens == token) for token in common.tolist()]
        parts.append((f"({len(seen) - len(common):,} others)", ~np.isin(tokens, [0, *common])))
        parts.append(("(missing)", tokens == 0))
        return [Group.of(name, self.is_fraud[rows]) for name, rows in parts if rows.any()]

    def tally(self, keys: Integers | Doubles, rows: Mask | None = None) -> tuple[Integers, ...]:
        """The distinct keys, and for each its rows, labelled rows and frauds."""
        is_fraud, keys = (self.is_fraud, keys) if rows is None else (self.is_fraud[rows], keys[rows])
        seen, at = np.unique(keys, return_inverse=True)
        parts = at, at[~np.isnan(is_fraud)], at[is_fraud == 1]
        return seen.astype(np.int64), *(np.bincount(part, minlength=len(seen)) for part in parts)

    def clients(self, name: str, rows: Mask | None = None) -> Clients:
        seen, _, labelled, frauds = self.tally(self.client, rows)
        labelled, frauds = labelled[labelled > 1], frauds[labelled > 1]
        honest, fraudulent = int((frauds == 0).sum()), int((frauds == labelled).sum())
        return Clients(name, len(seen), len(frauds), honest, fraudulent, len(frauds) - honest - fraudulent)


def survey(file: TransactionFile, profile: Profile, progress: Progress) -> Survey:
    schema, keys, count = profile.schema(file.columns), Keys(profile), file.count
    step = -(-count // ROWS)
    categorical = [
        n for n in schema.texts if n in file.columns and n in (*profile.categorical, *profile.show)
    ]
    tokens = {name: np.empty(count, np.int64) for name in categorical}
    amount, is_fraud = np.empty(count), np.empty(count, np.float32)
    client, partial = np.empty(count, np.int64), np.empty(count, np.bool_)
    numbers = np.empty((-(-count // step), len(schema.numbers)), np.float32)
    gaps: Counter[str] = Counter()
    vocabulary: dict[int, str] = {}
    done = 0
    for chunk in file.chunks(schema):
        rows, here = chunk.rows, slice(done, done + len(chunk))
        amount[here], is_fraud[here] = rows.amount, chunk.is_fraud
        client[here], partial[here] = keys.of(rows)[:, 0], keys.partial(rows)
        for name in categorical:
            tokens[name][here] = rows.token(name)
        for names, absent in ((schema.numbers, np.isnan(rows.numbers)), (schema.texts, rows.tokens == 0)):
            gaps.update(dict(zip(names, absent.sum(axis=0).tolist(), strict=True)))
        numbers[-(-done // step) : -(-here.stop // step)] = rows.numbers[-done % step :: step]
        vocabulary |= rows.vocabulary
        done = here.stop
        progress("Reading", done / count)
    missing = {name: gaps[name] / count for name in file.columns if name in schema.position}
    columns = file.times, amount, is_fraud, client, partial
    return Survey(file.name, file.notices, *columns, missing, tokens, vocabulary, schema.numbers, numbers)
