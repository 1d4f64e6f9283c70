"""Takes erased transactions out of the desk's database, down to the pages of its file."""

import json
import re
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from sqlite3 import Connection

from features.errors import Failure
from features.keys import names_value
from review.store.database import Database, fact, one, set_fact
from review.store.search import index_anew
from review.store.sums import count_in, settle
from review.store.trail import record
from stream.messages import decode_alert
from stream.state.erasures import Erasure

_ERASED = "(erased)"
_SHORTEST_QUOTED = 5
"""A shorter value in somebody's note may well mean something else."""


def alerts_with(db: Connection, ids: Collection[str], column: str, value: str) -> list[sqlite3.Row]:
    """Those of these ids, and any other that shows the value. Some may be older than the archive."""
    return db.execute(
        """SELECT number, id, case_id FROM alerts WHERE id IN (SELECT value FROM json_each(?))
            OR (instr(body, CAST(? AS BLOB)) AND EXISTS (
                SELECT 1 FROM json_each(CAST(body AS TEXT), '$.fields') WHERE key = ? AND value = ?))""",
        (json.dumps(list(ids)), json.dumps(value, ensure_ascii=False), column, value),
    ).fetchall()


def follow_erasures(database: Database, erasures: Sequence[Erasure]) -> None:
    """For a desk whose file `erase` could not reach, or that was restored from a backup."""
    with database.read() as db:
        done = (fact(db, "erasures") or "").split()
    for erasure in (own for own in erasures if own.digest not in done):
        with database.read() as db:
            ids = erasure.among(id_ for (id_,) in db.execute("SELECT id FROM alerts"))
            bodies = db.execute(
                "SELECT body FROM alerts WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(ids)]
            )
            values = {decode_alert(body).fields.get(erasure.column) for (body,) in bodies if body}
        if ids:
            erase_alerts(database, ids, erasure.column, [*filter(None, values)], erasure.author)
        with database.write() as db:
            done.append(erasure.digest)
            set_fact(db, "erasures", " ".join(done))


def erase_alerts(
    database: Database, ids: Collection[str], column: str, values: Sequence[str], author: str
) -> None:
    """`values` holds the value as alerts show it, then as analysts may have typed it."""
    with database.write() as db:
        alerts = alerts_with(db, ids, column, values[0] if values else "")
        for number, id_, _ in alerts:
            count_in(db, number, number, -1)
            db.execute(
                """UPDATE actions SET what = ?, note = ''
                WHERE id IN (SELECT action FROM changes WHERE alert = ?)""",
                (_ERASED, number),
            )
            db.execute("DELETE FROM changes WHERE alert = ?", (number,))
            db.execute("DELETE FROM outbox WHERE id = ?", (id_,))
            db.execute("DELETE FROM alerts WHERE number = ?", (number,))
        db.executemany("DELETE FROM reports WHERE id = ?", [(id_,) for id_ in ids])
        for case in {alert["case_id"] for alert in alerts} - {None}:
            _settle_or_drop(db, case)
        if _blank_mentions(db, column, values, {alert["id"] for alert in alerts}) or alerts:
            index_anew(db)
        record(
            db, author or "Someone", "erasure", f"erased one value of {column}, with {len(alerts):,} alerts"
        )
    # Deleted rows stay in free pages, and in the write-ahead log.
    with closing(sqlite3.connect(database.path, timeout=60, isolation_level=None)) as db:
        db.execute("VACUUM")
        if one(db, "PRAGMA wal_checkpoint(TRUNCATE)"):
            raise Failure(
                f"A long read keeps old pages of {database.path} in use. Run the same `erase` again."
            )


def _settle_or_drop(db: Connection, case: int) -> None:
    if one(db, "SELECT alerts FROM cases WHERE id = ?", case):
        return settle(db, case)
    db.execute(
        """UPDATE statuses SET cases = statuses.cases - 1, loss = statuses.loss - gone.loss
        FROM cases AS gone WHERE gone.id = ? AND gone.status = statuses.status""",
        (case,),
    )
    db.execute("UPDATE actions SET what = ?, note = '', case_id = NULL WHERE case_id = ?", (_ERASED, case))
    db.execute("DELETE FROM case_actions WHERE case_id = ?", (case,))
    db.execute("DELETE FROM cases WHERE id = ?", (case,))


def _blank_mentions(db: Connection, column: str, values: Collection[str], ids: Collection[str]) -> bool:
    before = db.total_changes
    quoted = [re.escape(text) for text in (*values, *ids) if len(text) >= _SHORTEST_QUOTED]
    mention = re.compile(rf"(?<!\w)({'|'.join(quoted) or '(?!)'})(?!\w)", re.I)
    for id_, what, note in db.execute("SELECT id, what, note FROM actions").fetchall():
        if any(names_value(what, column, value) for value in values):
            new = _ERASED, ""
        else:
            new = mention.sub(_ERASED, what), mention.sub(_ERASED, note)
        if new != (what, note):
            db.execute("UPDATE actions SET what = ?, note = ? WHERE id = ?", (*new, id_))
    return db.total_changes > before
