"""Joins the scores of two namespaces that read the same topics, and the labels that have come."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.errors import BadInput
from features.labels import ends_as_fraud
from features.profile import Profile
from ingest.archive.archive import Archive
from ingest.archive.decisions import last_decisions
from ingest.archive.layout import KEY, keys_of
from ingest.archive.past import standing_reports
from stream.archive.scratch import scratch_archive
from stream.settings import Settings
from stream.state.namespace import Namespace
from stream.state.rules import Rules


@dataclass(frozen=True)
class Side:
    """Counts among the transactions that both scored, apart from `unmatched`."""

    namespace: str
    models: dict[str, int]
    unmatched: int
    """Transactions that only this side scored."""
    alerts: int
    alerts_alone: int
    caught: int
    caught_alone: int
    cleared: int
    """Alerts on transactions that a label calls legitimate."""
    caught_at_equal_alerts: int
    """Frauds among its highest scores, of as many as the champion has alerts."""


@dataclass(frozen=True)
class Comparison:
    transactions: int
    listed: int
    """Left out because a list or a rule, and not a model, decided them on either side."""
    frauds: int
    champion: Side
    challenger: Side


def compare(champion: Settings, namespace: str, profile: Profile) -> Comparison:
    """Takes each transaction's highest revision."""
    challenger = champion.model_copy(
        update={"namespace": namespace, "scores_topic": None, "control_topic": None}
    )
    if challenger.topic("scores") == champion.topic("scores"):
        raise BadInput(f"{namespace} is the champion's own namespace. Name the challenger's.")
    with scratch_archive(Namespace(champion), profile, ["scores", "labels"]) as (archive, _):
        ours, reports = _decisions(champion, archive), standing_reports(archive["labels"].read(), profile.id)
    with scratch_archive(Namespace(challenger), profile, ["scores"]) as (archive, _):
        theirs = _decisions(challenger, archive)
    keys, *places = np.intersect1d(ours[KEY].to_numpy(), theirs[KEY].to_numpy(), True, return_indices=True)
    pair = [own.take(at) for own, at in zip((ours, theirs), places, strict=True)]
    by_models = pair[0]["by_model"].to_numpy() & pair[1]["by_model"].to_numpy()
    pair, verdicts = (
        [own.filter(by_models) for own in pair],
        [ends_as_fraud(list(own)) for own in reports.values()],
    )
    fraud, cleared = (
        np.isin(keys[by_models], keys_of(reports)[np.equal(verdicts, said)]) for said in (True, False)
    )
    flags = [own["flagged"].to_numpy() for own in pair]

    def side(name: str, scored: pa.Table, at: int) -> Side:
        alerts, alone = flags[at], flags[at] & ~flags[1 - at]
        top = np.argsort(-pair[at]["score"].to_numpy(), kind="stable")[: flags[0].sum()]
        models = {own["values"]: own["counts"] for own in pair[at]["model"].value_counts().to_pylist()}
        counts = alerts, alone, alerts & fraud, alone & fraud, alerts & cleared, fraud[top]
        return Side(
            name,
            dict(Counter(models).most_common()),
            len(scored) - len(keys),
            *(int(own.sum()) for own in counts),
        )

    sides = side(champion.namespace, ours, 0), side(namespace, theirs, 1)
    return Comparison(int(by_models.sum()), int((~by_models).sum()), int(fraud.sum()), *sides)


def _decisions(settings: Settings, archive: Archive) -> pa.Table:
    """Each transaction's last, with whether the model alone made it."""
    found, pushes = last_decisions(archive["decisions"]), Rules(Namespace(settings)).pushes()
    shadows = {
        (push.rule_set.id, rule.name) for push in pushes for rule in push.rule_set.rules if rule.shadow
    }
    by_model = found["list_entry"].is_null().to_numpy() & found["score"].is_valid().to_numpy()
    ruled = np.flatnonzero(pc.list_value_length(found["rules"]).to_numpy())
    for row, own in zip(ruled, found.take(ruled).select(["rule_set", "rules"]).to_pylist(), strict=True):
        by_model[row] &= all((own["rule_set"], name) in shadows for name in own["rules"])
    return found.append_column("by_model", pa.array(by_model))
