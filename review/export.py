"""CSV files for spreadsheets, made a piece at a time so that their size does not matter."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from sqlite3 import Connection

from features.clock import Clock
from ingest.writing.spreadsheets import as_cell
from review.store.cases import NO_SCORE, OUTCOME
from review.store.queue import View
from stream.messages import decode_alert

CsvRows = Iterator[Sequence[object]]


def alert_rows(db: Connection, view: View | None, clock: Clock) -> CsvRows:
    """The transactions of the view's cases, or of all."""
    yield (
        *("id", "case", "time", "amount", "score", "expected_loss", "model", "client", "reasons"),
        *("outcome", "analyst", "judged_at", "note"),
    )
    where, values = view.where() if view else ("1", [])
    for row in db.execute(
        f"""SELECT alerts.*, {OUTCOME} AS outcome, analyst, at, note
        FROM alerts LEFT JOIN actions ON actions.id = action
        WHERE alerts.case_id IN (SELECT id FROM cases WHERE {where})""",
        values,
    ):
        alert = decode_alert(row["body"]) if row["body"] else None
        yield (
            *(row["id"], row["case_id"], alert.time if alert else clock.write(row["time"])),
            *(row["amount"], None if row["score"] == NO_SCORE else row["score"], row["loss"], row["model"]),
            alert and alert.client.text,
            alert and " | ".join(reason.text for reason in alert.reasons),
            *(row["outcome"], row["analyst"], row["at"] and moment(row["at"]), row["note"]),
        )


def audit_rows(db: Connection) -> CsvRows:
    yield "at", "analyst", "kind", "what", "note", "case"
    for at, *rest in db.execute("SELECT at, analyst, kind, what, note, case_id FROM actions ORDER BY id"):
        yield moment(at), *rest


def moment(seconds: float) -> str:
    """A time on the wall clock."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def pieces(rows: CsvRows) -> Generator[bytes, None, None]:
    # Without the mark, Excel reads the file in a legacy encoding.
    yield "\N{BYTE ORDER MARK}".encode()
    while batch := list(islice(rows, 1000)):
        text = io.StringIO()
        # With every text quoted, a spreadsheet that splits at semicolons cannot start a cell inside one.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in batch)
        yield text.getvalue().encode()


def _inert(value: object) -> object:
    return as_cell(value) if isinstance(value, str) else value
