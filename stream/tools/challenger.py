"""Joins the scores of two namespaces that read the same topics, and the labels that have come."""

import sqlite3
from collections import Counter
from dataclasses import dataclass

import msgspec

from features.errors import BadInput
from features.labels import ends_as_fraud
from features.profile import Profile
from stream.clients import kafka
from stream.messages import decode_score
from stream.settings import Settings
from stream.state.namespace import Namespace
from stream.state.rules import Rules
from stream.tools.scratch import require_topics, scratch_database, standing_reports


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
    challenger = champion.model_copy(update={"namespace": namespace, "scores_topic": None})
    if challenger.topic("scores") == champion.topic("scores"):
        raise BadInput(f"{namespace} is the champion's own namespace. Name the challenger's.")
    require_topics(champion, [champion.topic("scores"), challenger.topic("scores")])
    with scratch_database() as database:
        _load(database, "champion", champion)
        _load(database, "challenger", challenger)
        database.execute("CREATE TABLE outcomes (id TEXT PRIMARY KEY, fraud) WITHOUT ROWID")
        for id_, reports in standing_reports(database, champion, profile, Counter()):
            database.execute("INSERT INTO outcomes VALUES (?, ?)", (id_, ends_as_fraud(list(reports))))
        shared, listed, frauds, alerts = database.execute(
            """SELECT count(*), total(a.listed OR b.listed), total(fraud AND NOT (a.listed OR b.listed)),
                total(a.flagged AND NOT (a.listed OR b.listed))
            FROM champion a JOIN challenger b USING (id) LEFT JOIN outcomes USING (id)"""
        ).fetchone()
        sides = (
            _side(database, name, own, other, shared, int(alerts))
            for name, own, other in (
                (champion.namespace, "champion", "challenger"),
                (namespace, "challenger", "champion"),
            )
        )
        return Comparison(shared - int(listed), int(listed), int(frauds), *sides)


def _load(database: sqlite3.Connection, table: str, settings: Settings) -> None:
    database.execute(
        f"CREATE TABLE {table} (id TEXT PRIMARY KEY, revision, score, flagged, model, listed) WITHOUT ROWID"
    )
    pushes = Rules(Namespace(settings)).pushes()
    shadows = {
        (push.rule_set.id, rule.name) for push in pushes for rule in push.rule_set.rules if rule.shadow
    }
    for messages in kafka.read_topic(settings, "scores"):
        for message in messages:
            try:
                new = decode_score(message.value() or b"")
            except (msgspec.DecodeError, UnicodeError):
                continue  # No worker wrote it, so it is no side's decision.
            ruled = any((new.rule_set, name) not in shadows for name in new.rules or ())
            left_out = ruled or new.listed is not None or new.score is None
            database.execute(
                f"""INSERT OR REPLACE INTO {table} SELECT ?1, ?2, ?3, ?4, ?5, ?6
                WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE id = ?1 AND revision >= ?2)""",
                (str(new.id), new.revision, new.score, new.flagged, new.model, left_out),
            )


def _side(
    database: sqlite3.Connection, namespace: str, own: str, other: str, shared: int, budget: int
) -> Side:
    pairs = f"""FROM {own} a JOIN {other} b USING (id) LEFT JOIN outcomes USING (id)
        WHERE NOT (a.listed OR b.listed)"""
    counts = database.execute(
        f"""SELECT count(*), total(NOT b.flagged), total(fraud), total(fraud AND NOT b.flagged),
            total(NOT fraud),
            (SELECT total(fraud) FROM (SELECT fraud {pairs} ORDER BY a.score DESC, id LIMIT ?))
        {pairs} AND a.flagged""",
        (budget,),
    ).fetchone()
    models = dict(database.execute(f"SELECT a.model, count(*) {pairs} GROUP BY 1 ORDER BY 2 DESC"))
    (scored,) = database.execute(f"SELECT count(*) FROM {own}").fetchone()
    return Side(namespace, models, scored - shared, *map(int, counts))
