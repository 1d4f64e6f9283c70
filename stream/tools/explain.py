"""The stored decision on one transaction, with reasons from the values that it was served."""

import math

import msgspec

from features.errors import BadInput, Failure
from features.values import text_of
from scoring.outputs import Alert, Reason
from scoring.reasons import against, explain
from stream.messages import decode_alert
from stream.state.namespace import Namespace
from stream.state.store import Store


class Explanation(Alert, kw_only=True, omit_defaults=True):
    """An alert's fields, flagged or not. Past the late-identity window, only a stored alert is left."""

    against: list[Reason] | None = None
    """What lowered the score most."""
    inputs: dict[str, float | str | None] | None = None
    """Every value that the model read, before encoding."""


def explanation(namespace: Namespace, typed: str) -> Explanation:
    """Raises BadInput for an id that was never scored, and Failure if only the decision is left."""
    try:
        id_ = text_of(typed) or typed
    except ValueError as error:
        raise BadInput(f"That is no id: {error}.") from None
    if not ((record := namespace.records([id_])[0]) and (profile := namespace.profile())):
        raise BadInput(
            f"Namespace {namespace.settings.namespace} has no transaction {id_}. It has not been scored yet, "
            "was rejected (see `fraudline dead-letters list`), or is older than the profile's horizon."
        )
    store = Store(namespace, profile)
    alert = decode_alert(record.alert_message()) if record.alert else None
    for scorer, served in store.recall([id_], [record]):
        scored = scorer.score(served)
        if not alert:
            known = store.frauds.up_to(namespace.checkpoint().text("frauds"))
            (alert,) = explain(scorer, scored, known, [0], [record.decision(id_)])
        names = dict.fromkeys(source for feature in scorer.manifest.features for source in feature.sources)
        inputs = {
            name: scorer.catalog.value(scored.values, served.rows.vocabulary, 0, name) for name in names
        }
        return Explanation(**msgspec.structs.asdict(alert), against=against(scorer, scored, 0), inputs=inputs)
    if alert:
        return Explanation(**msgspec.structs.asdict(alert))
    if record.model in store.models.pushed():
        store.models.scorer(record.model)  # A missing secret key must not pass for a closed window.
    scored_by = (
        "had no model" if math.isnan(record.score) else f"scored {record.score:.4f} with model {record.model}"
    )
    raise Failure(
        f"Transaction {id_} {scored_by}, and was not flagged. "
        "Its reasons are gone: it was backfilled, or has left the late-identity window "
        "(FRAUDLINE_LATE_WINDOW and FRAUDLINE_LATE_COUNT)."
    )
