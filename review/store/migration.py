"""Brings a database of schema version 1 up to date, whole or not at all."""

from sqlite3 import Connection

from review.store import trail
from review.store.database import SCHEMA, SCHEMA_VERSION
from review.store.search import index_anew
from review.store.sums import count_in, settle

_KEPT = ("facts", "positions", "cases", "alerts", "actions", "changes", "outbox")
_COPY = """
    INSERT INTO facts SELECT iif(name = 'topic', 'alerts', name), value FROM old_facts;
    INSERT INTO positions SELECT 'alerts', * FROM old_positions;
    INSERT INTO cases (id, client, status, since, version)
        SELECT id, client, status, since, version FROM old_cases;
    -- Only a report made a case with no client for a payment that has a whole one.
    INSERT INTO alerts (
        number, id, case_id, revision, arrived, time, amount, score, loss, linked, model, fraud, action,
        touched, body, declined, rules, unflagged)
    SELECT number, a.id, case_id, revision, arrived, time, a.amount, a.score, a.loss, a.linked, model, fraud,
        action, touched, body, json_extract(CAST(body AS TEXT), '$.action') IS 'decline',
        json_extract(CAST(body AS TEXT), '$.rules'), revision < 0 OR (
            revision > 0 AND client IS NULL AND NOT json_extract(CAST(body AS TEXT), '$.client.partial'))
    FROM old_alerts AS a JOIN old_cases ON old_cases.id = case_id;
    INSERT INTO changes SELECT * FROM old_changes;
    INSERT INTO actions
        SELECT *, (SELECT count(*) FROM changes WHERE action = old_actions.id), '' FROM old_actions;
    INSERT INTO case_actions SELECT case_id, id, NULL FROM actions WHERE case_id;
    INSERT INTO outbox SELECT * FROM old_outbox;
"""
_CLOSINGS = """
    SELECT max(action), case_id, since - min(arrived) FROM alerts JOIN cases ON cases.id = case_id
    WHERE NOT unflagged AND NOT cases.waiting GROUP BY case_id"""
"""Version 1 did not keep waiting times. This is the true one for a case that was closed once."""


def from_version_1(db: Connection) -> None:
    derived = db.execute(
        "SELECT type, name FROM sqlite_master WHERE type IN ('index', 'trigger') AND sql NOT NULL"
    )
    steps = [
        "BEGIN IMMEDIATE",
        *(f"DROP {kind} {name}" for kind, name in derived.fetchall()),
        *(f"DROP TABLE {name}" for name in ("words", "statuses", "tallies")),
        *(f"ALTER TABLE {name} RENAME TO old_{name}" for name in _KEPT),
        SCHEMA,
        _COPY,
        *(f"DROP TABLE old_{name}" for name in _KEPT),
        f"PRAGMA user_version = {SCHEMA_VERSION}",
    ]
    with db:
        db.executescript(";".join(steps))
        count_in(db, 0, 2**62, +1)
        settle(db, *(case for (case,) in db.execute("SELECT id FROM cases").fetchall()))
        index_anew(db)
        for line in db.execute("SELECT * FROM actions"):
            trail.count_work(db, line["at"], line["analyst"], line["kind"], line["payments"] or 1)
        for action, case, waited in db.execute(_CLOSINGS).fetchall():
            trail.note_closing(db, action, case, max(waited, 0))
