"""Reading the archive's decisions."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.labels import ends_as_fraud
from features.values import token_of
from ingest.archive.layout import DAY_OF, DECISION, KEY
from ingest.archive.past import Past
from ingest.archive.table import ArchiveTable, among


def last_decisions(table: ArchiveTable, where: str | None = None) -> pa.Table:
    """Each transaction's highest revision, in the order of their keys."""
    schema = pa.schema({KEY: pa.int64(), "revision": pa.int64(), **DECISION})
    if not len(found := table.read(schema.names, where)):
        return schema.empty_table()
    found = found.sort_by([(KEY, "ascending"), ("revision", "descending")])
    return found.take(np.unique(found[KEY].to_numpy(), return_index=True)[1])


def rule_outcomes(past: Past) -> dict[str, Counter[str]]:
    """By rule, its first decisions' matches as "fraud", "honest" or "unlabelled". A report counts at once."""
    counts, decisions = defaultdict[str, Counter[str]](Counter), past.archive["decisions"]
    where = f"{among(DAY_OF, past.days)} AND revision = 0 AND cardinality(rules) > 0"
    if not len(matched := decisions.read([KEY, "rules"], where)):
        return counts
    rules = dict(zip(matched[KEY].to_pylist(), matched["rules"].to_pylist(), strict=True))
    reported = {token_of(id_): ends_as_fraud(own) for id_, own in past.reports.items()}
    for paid in past.in_order([past.profile.label]):
        paid = paid.filter(pc.is_in(paid[KEY], matched[KEY].combine_chunks()))
        for key, label in zip(paid[KEY].to_pylist(), paid[past.profile.label].to_pylist(), strict=True):
            outcome = {None: "unlabelled", 0: "honest", 1: "fraud"}[reported.get(key, label)]
            for rule in rules[key]:
                counts[rule][outcome] += 1
    return counts
