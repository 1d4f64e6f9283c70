"""CSV files for spreadsheets, made a piece at a time so that their size does not matter."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from sqlite3 import Connection

from features.clock import Clock
from ingest.writing.spreadsheets import as_cell, as_code
from review.period import Period
from review.store.cases import NO_SCORE
from review.store.queue import View
from review.wording import report_text
from stream.messages import decode_alert

CsvRows = Iterator[Sequence[object]]
STATUSES = {
    "open": "urgency = 2",
    "declined": "urgency = 1",
    "fraud": "alerts.fraud IS 1",
    "legitimate": "outcome IN ('legitimate', 'honest')",
    "missed": "outcome = 'missed'",
    "": "(revision >= 0 OR touched)",
}
"""Which payments an export of each status holds. Each goes by its own verdict, and not by its case's."""


def alert_rows(db: Connection, status: str, view: View, in_period: str, clock: Clock) -> CsvRows:
    yield (
        *("id", "case", "time", "amount", "score", "expected_loss", "model", "client", "reasons"),
        *("outcome", "analyst", "judged_at", "note", "declined", "reported"),
    )
    searched = """number IN (SELECT rowid FROM words WHERE words MATCH :q) OR alerts.case_id IN (
        SELECT case_id FROM case_actions WHERE action IN (SELECT rowid FROM notes WHERE notes MATCH :q))"""
    tests = {
        STATUSES[status]: True,
        in_period: True,
        searched: view.q,
        "score >= :score": view.score is not None,
        "amount >= :amount": view.amount is not None,
        "linked": view.linked,
    }
    for row in db.execute(
        f"""SELECT alerts.*, analyst, at, note, source
        FROM alerts LEFT JOIN actions ON actions.id = action LEFT JOIN reports ON reports.id = alerts.id
        WHERE {" AND ".join(f"({test})" for test, wanted in tests.items() if wanted)}""",
        {"q": view.query, "score": view.score, "amount": view.amount},
    ):
        alert = decode_alert(row["body"]) if row["body"] else None
        yield (
            *(as_code(row["id"]), row["case_id"], alert.time if alert else clock.write(row["time"])),
            *(row["amount"], None if row["score"] == NO_SCORE else row["score"], row["loss"], row["model"]),
            alert and alert.client.text,
            alert and " | ".join(reason.text for reason in alert.reasons),
            *(row["outcome"], row["analyst"], row["at"] and moment(row["at"]), row["note"], row["declined"]),
            None if row["reported"] is None else report_text(row["reported"], row["source"]),
        )


def audit_rows(db: Connection, period: Period) -> CsvRows:
    yield "at", "analyst", "kind", "what", "note", "case", "scores"
    columns = "at, analyst, kind, what, note, case_id, scores"
    for at, *rest in db.execute(f"SELECT {columns} FROM actions WHERE {period.test('at')} ORDER BY id"):
        yield moment(at), *rest


def moment(seconds: float) -> str:
    """A time on the wall clock."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def pieces(rows: CsvRows) -> Generator[bytes]:
    # Without the mark, Excel reads the file in a legacy encoding.
    yield "\N{BYTE ORDER MARK}".encode()
    while batch := list(islice(rows, 1000)):
        text = io.StringIO()
        # With every text quoted, a spreadsheet that splits at semicolons cannot start a cell inside one.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in batch)
        yield text.getvalue().encode()


def _inert(value: object) -> object:
    return as_cell(value) if isinstance(value, str) else value
