"""The search indexes of alerts and of notes."""

import json
from collections.abc import Iterable
from sqlite3 import Connection, Row

from more_itertools import chunked

from features.clock import DAY
from review.terms import Term
from scoring.outputs import Alert
from stream.messages import decode_alert

MOST_FOUND = 1000
"""A search takes so many of the latest matches, so a common word costs no more than a rare one."""


def words_of(id_: str, seconds: float, amount: float, alert: Alert | None) -> str:
    texts = (alert.client.text, *alert.fields.values()) if alert else ()
    return " ".join([id_, *texts, _amount_word(amount), _day_word(int(seconds // DAY))])


def stored_words(row: Row) -> str:
    return words_of(row["id"], row["time"], row["amount"], decode_alert(row["body"]) if row["body"] else None)


def _amount_word(amount: float) -> str:
    return f"amount{abs(amount):.2f}".replace(".", "x")


def _day_word(day: int) -> str:
    return f"day{day}x".replace("-", "x")


def index(db: Connection, words: Iterable[tuple[int, str]]) -> None:
    # Together and in order, as FTS5 writes out its index whenever a rowid falls or a trigger comes between.
    db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", sorted(words))


def unindex(db: Connection, row: Row) -> None:
    db.execute(
        "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (row["number"], stored_words(row))
    )


def index_anew(db: Connection) -> None:
    """Leaves no trace of the words that have gone."""
    for table in ("words", "notes"):
        db.execute(f"INSERT INTO {table} ({table}) VALUES ('delete-all')")
    for rows in chunked(db.execute("SELECT number, id, time, amount, body FROM alerts"), 20_000):
        index(db, [(row["number"], stored_words(row)) for row in rows])
    db.execute("INSERT INTO notes (rowid, text) SELECT id, note FROM actions WHERE note <> ''")


def query_of(terms: Iterable[Term]) -> str:
    """For MATCH. Quoted, a word is never FTS5's syntax."""

    def spellings(term: Term) -> Iterable[str]:
        yield term.text.replace('"', " ").replace("\0", " ")
        yield from [_amount_word(term.amount)] if term.amount is not None else ()
        yield from [_day_word(term.day)] if term.day is not None else ()

    return " AND ".join("({})".format(" OR ".join(map('"{}"'.format, spellings(term)))) for term in terms)


def latest_alerts(db: Connection, query: str) -> str:
    """Their numbers, as JSON."""
    return _latest(db, "words", query)


def found_cases(db: Connection, query: str) -> tuple[list[int], bool]:
    """Those with a matching alert or note, and whether older matches were left out."""
    alerts, notes = latest_alerts(db, query), _latest(db, "notes", query)
    found = db.execute(
        """SELECT case_id FROM alerts WHERE number IN (SELECT value FROM json_each(?)) AND case_id
        UNION SELECT case_id FROM case_actions WHERE action IN (SELECT value FROM json_each(?))""",
        (alerts, notes),
    )
    return [case for (case,) in found], MOST_FOUND in (alerts.count(",") + 1, notes.count(",") + 1)


def _latest(db: Connection, table: str, query: str) -> str:
    found = f"SELECT rowid FROM {table} WHERE {table} MATCH ? ORDER BY rowid DESC LIMIT {MOST_FOUND}"
    return json.dumps([number for (number,) in db.execute(found, (query,))])
