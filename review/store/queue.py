"""Finding cases: the queue with its filters, search and order, and what one case holds."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection, Row
from typing import Annotated, Literal
from urllib.parse import urlencode

import msgspec

from features.errors import BadInput
from review.store import search
from review.store.database import first, one
from review.terms import terms_of

PAGE = 25

_ORDERS = {"loss": ("loss", "DESC"), "newest": ("since", "DESC"), "oldest": ("since", "ASC")}
_FEW = 1000
"""A filter that fewer cases pass is served by its own index, and not by that of the order."""
_ALERTS = "SELECT alerts.*, source FROM alerts LEFT JOIN reports USING (id)"


class View(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Which cases the analyst asked for, and in which order. A search covers every status."""

    status: Literal["open", "declined", "fraud", "legitimate"] = "open"
    q: Annotated[str, msgspec.Meta(max_length=200)] = ""
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    amount: float | None = None
    linked: bool = False
    order: Literal["loss", "newest", "oldest"] = "loss"

    @classmethod
    def read(cls, query: Mapping[str, str]) -> View:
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

    @property
    def query(self) -> str:
        return search.query_of(terms_of(self.q))

    def order_by(self, backwards: bool = False) -> str:
        column, way = _ORDERS[self.order]
        way = "DESC" if (way == "DESC") != backwards else "ASC"
        return f"cases.{column} {way}, cases.id {way}"


@dataclass(frozen=True)
class Selection:
    """The cases of a view."""

    view: View
    source: str
    """From FROM to the end of WHERE."""
    values: Mapping[str, object]
    is_cut: bool
    """Whether a search had older matches than it takes."""

    @classmethod
    def of(cls, db: Connection, view: View) -> Selection:
        limits = {"score": view.score, "largest": view.amount}
        limits = {column: limit for column, limit in limits.items() if limit is not None}
        few, is_cut = search.found_cases(db, view.query) if view.q else (_few(db, view, limits), False)
        # A plus sign keeps SQLite from an index. `linked` is spelled as in the partial ones.
        tests = [f"+{column} >= :{column}" for column in limits] + (["linked > 0"] if view.linked else [])
        source = "FROM cases WHERE status = :status"
        if few is not None:
            source = "FROM cases NOT INDEXED WHERE id IN (SELECT value FROM json_each(:few))"
        values = {**limits, "status": view.status, "few": json.dumps(few)}
        return cls(view, " AND ".join([source, *tests]), values, is_cut)

    def page(self, db: Connection, page: int) -> list[Row]:
        """With their lead alerts, and one more if there is a next page."""
        limit, offset, backwards = PAGE + 1, (page - 1) * PAGE, False
        if not self.view.filtered and offset > (total := statuses(db)[self.view.status]["cases"]) / 2:
            limit, offset, backwards = (
                max(min(limit, total - offset), 0),
                max(total - offset - limit, 0),
                True,
            )
        own = (
            f"SELECT id {self.source} ORDER BY {self.view.order_by(backwards)} LIMIT {limit} OFFSET {offset}"
        )
        return db.execute(
            f"""SELECT cases.*, alerts.id AS lead_id, body, reported FROM cases JOIN alerts ON number = lead
            WHERE cases.id IN ({own}) ORDER BY {self.view.order_by()}""",
            self.values,
        ).fetchall()

    def first_except(self, db: Connection, taken: Collection[int]) -> int | None:
        own = f"SELECT id {self.source} ORDER BY {self.view.order_by()} LIMIT {len(taken) + 1}"
        return next((id_ for (id_,) in db.execute(own, self.values).fetchall() if id_ not in taken), None)


def _few(db: Connection, view: View, limits: Mapping[str, float | None]) -> list[int] | None:
    for column, limit in limits.items():
        query = (
            f"SELECT id FROM cases INDEXED BY cases_by_{column} WHERE status = ? AND {column} >= ? LIMIT ?"
        )
        if len(found := db.execute(query, (view.status, limit, _FEW)).fetchall()) < _FEW:
            return [id_ for (id_,) in found]
    return None


def statuses(db: Connection) -> dict[str, Row]:
    return {row["status"]: row for row in db.execute("SELECT * FROM statuses")}


def case(db: Connection, id_: int) -> Row | None:
    return first(db, "SELECT * FROM cases WHERE id = ? AND lead", id_)


def alerts_of(db: Connection, case: int, page: int) -> list[Row]:
    """A page of a case's alerts, waiting ones first and then the latest, and one more if there is a next."""
    query = f"{_ALERTS} WHERE case_id = ? ORDER BY urgency DESC, arrived DESC, number DESC LIMIT ? OFFSET ?"
    return db.execute(query, (case, PAGE + 1, (page - 1) * PAGE)).fetchall()


def shown_alert(db: Connection, case: Row, id_: str) -> Row | None:
    """The case's latest of that id, or with no id its lead."""
    latest = "SELECT max(number) FROM alerts WHERE id = ? AND +case_id = ?"
    return first(db, f"{_ALERTS} WHERE number = ?", one(db, latest, id_, case["id"]) if id_ else case["lead"])
