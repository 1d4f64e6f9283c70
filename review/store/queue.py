"""Finding cases: the queue with its filters, search and order, and what one case holds."""

from collections.abc import Mapping
from functools import cached_property
from sqlite3 import Connection, Row
from typing import Annotated, Literal
from urllib.parse import urlencode

import msgspec

from features.errors import BadInput
from review.store.cases import CASE_SHIFT, OUTCOME
from review.store.database import first, one

PAGE = 25

_ORDERS = {"loss": ("loss", "DESC"), "newest": ("since", "DESC"), "oldest": ("since", "ASC")}
_ALERTS = f"SELECT *, {OUTCOME} AS outcome FROM alerts"


class View(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Which cases the analyst asked for, and in which order. A search covers every status."""

    status: Literal["open", "fraud", "legitimate"] = "open"
    q: Annotated[str, msgspec.Meta(max_length=200)] = ""
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    amount: float | None = None
    linked: bool = False
    order: Literal["loss", "newest", "oldest"] = "loss"

    @classmethod
    def read(cls, query: Mapping[str, str]) -> "View":
        given: dict[str, object] = {name: text.strip() for name, text in query.items() if text.strip()}
        try:
            # A number field may send ".5", which JSON's grammar refuses.
            given |= {name: float(query[name]) for name in ("score", "amount") if name in given}
            return msgspec.convert(given, cls, strict=False)
        except ValueError as error:
            raise BadInput(f"That is not a filter of the queue: {error}.") from None

    @cached_property
    def given(self) -> dict[str, object]:
        return dict(msgspec.to_builtins(self))

    def url(self, path: str, **changes: object) -> str:
        """An address that carries this view along. A change to None drops the parameter."""
        query = urlencode(
            {name: value for name, value in (self.given | changes).items() if value is not None}
        )
        return f"{path}?{query}" if query else path

    @property
    def filtered(self) -> bool:
        return bool(self.given.keys() - {"status", "order"})

    def where(self) -> tuple[str, list[object]]:
        """A condition on the table of cases, and its values."""
        tests: dict[str, object] = {"cases.score >= ?": self.score, "cases.amount >= ?": self.amount}
        if self.q:
            # Quoted, a word is never FTS5's syntax.
            words = self.q.replace('"', " ").replace("\0", " ").split() or [""]
            search = " ".join(f'"{word}"' for word in words)
            tests[f"cases.id IN (SELECT rowid >> {CASE_SHIFT} FROM words WHERE words MATCH ?)"] = search
        else:
            tests["cases.status = ?"] = self.status
        tests = {test: value for test, value in tests.items() if value is not None}
        # Spelled as in the partial indexes, which SQLite would not match to a bound value.
        linked = ["cases.linked > 0"] if self.linked else []
        return " AND ".join([*tests, *linked]), list(tests.values())

    @property
    def order_by(self) -> str:
        column, way = _ORDERS[self.order]
        return f"cases.{column} {way}, cases.id {way}"


def statuses(db: Connection) -> dict[str, Row]:
    return {row["status"]: row for row in db.execute("SELECT * FROM statuses")}


def cases(db: Connection, view: View, page: int) -> list[Row]:
    """A page of cases with their lead alerts, and one more if there is a next page."""
    where, values = view.where()
    return db.execute(
        f"""SELECT cases.*, alerts.id AS lead_id, body FROM cases JOIN alerts ON number = lead
        WHERE cases.id IN (SELECT id FROM cases WHERE {where} ORDER BY {view.order_by} LIMIT ? OFFSET ?)
        ORDER BY {view.order_by}""",
        (*values, PAGE + 1, (page - 1) * PAGE),
    ).fetchall()


def following(db: Connection, view: View, case: Row) -> int | None:
    """The case after this one in the view."""
    where, values = view.where()
    column, way = _ORDERS[view.order]
    after = f"({column}, id) {'<' if way == 'DESC' else '>'} (?, ?)"
    query = f"SELECT id FROM cases WHERE {where} AND {after} ORDER BY {view.order_by} LIMIT 1"
    found: int | None = one(db, query, *values, case[column], case["id"])
    return found


def case(db: Connection, id_: int) -> Row | None:
    query = "SELECT cases.*, alerts.id AS lead_id FROM cases JOIN alerts ON number = lead WHERE cases.id = ?"
    return first(db, query, id_)


def alerts_of(db: Connection, case: int, page: int) -> list[Row]:
    """A page of a case's alerts, waiting ones first and then the latest, and one more if there is a next."""
    query = f"{_ALERTS} WHERE case_id = ? ORDER BY waiting DESC, arrived DESC, number DESC LIMIT ? OFFSET ?"
    return db.execute(query, (case, PAGE + 1, (page - 1) * PAGE)).fetchall()


def alert(db: Connection, id_: str) -> Row | None:
    return first(db, f"{_ALERTS} WHERE id = ?", id_)
