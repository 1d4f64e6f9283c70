"""The stored decision on one transaction, with reasons from the values that it was served."""

from collections.abc import Sequence

import msgspec

from features.errors import BadInput, Failure
from features.values import text_of, token_of
from ingest.archive.decisions import last_decisions
from ingest.archive.layout import DAY_OF, KEY
from ingest.archive.table import among
from scoring.outputs import Alert, Reason
from scoring.reasons import against, explain
from stream.archive.opening import archive_of
from stream.messages import decode_alert
from stream.settings import Settings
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
        return _archived(namespace.settings, id_)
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
    raise _reasons_gone(id_, record.decision(id_).score, record.model, record.decision(id_).rules or ())


def _archived(settings: Settings, id_: str) -> Explanation:
    archive, key = archive_of(settings), token_of(id_)
    days = archive.days_with(KEY, [key]) if archive else []
    where = f"{among(DAY_OF, days)} AND {among(KEY, [key])}"
    if archive and (alerts := archive["alerts"].read(["revision", "alert"], where).to_pylist()):
        latest = max(alerts, key=lambda alert: int(alert["revision"]))
        return Explanation(**msgspec.structs.asdict(decode_alert(latest["alert"])))
    for decision in last_decisions(archive["decisions"], where).to_pylist() if archive else ():
        if not decision["flagged"]:
            raise _reasons_gone(id_, decision["score"], decision["model"], decision["rules"])
    if archive and len(archive["transactions"].read([KEY], where)):
        raise Failure(
            f"The archive has transaction {id_}, and no decision on it: it was backfilled, or waits."
        )
    older = "the archive's retention" if archive else "the profile's horizon (FRAUDLINE_ARCHIVE is not set)"
    raise BadInput(
        f"Namespace {settings.namespace} has no transaction {id_}. It has not been scored yet, "
        f"was rejected (see `fraudline dead-letters list`) or erased, or is older than {older}."
    )


def _reasons_gone(id_: str, score: float | None, model: str, rules: Sequence[str]) -> Failure:
    scored = "had no model" if score is None else f"scored {score:.4f} with model {model}"
    matched = f" These rules matched: {', '.join(rules)}." if rules else ""
    return Failure(
        f"Transaction {id_} {scored}, and was not flagged.{matched} Its reasons are gone: the history "
        "and signals that an approved payment was served are kept only for the late-identity window "
        "(FRAUDLINE_LATE_WINDOW and FRAUDLINE_LATE_COUNT), and for a backfilled one not at all."
    )
