"""The overview, the audit trail, the exports, and the name that goes into them."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from sqlite3 import Connection

from aiohttp import web

from review import export
from review.access import NAME_LENGTH, keep_name
from review.store import queue, verdicts
from review.store.overview import overview
from review.visit import Visit, redirect


@dataclass(frozen=True)
class Download:
    name: str
    pieces: Generator[bytes, None, None]


def show_overview(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        figures = overview(db)
    return visit.render("overview.html", figures=figures)


def show_audit(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        trail = verdicts.trail(db, queue.PAGE + 1, (visit.page - 1) * queue.PAGE)
    return visit.render("audit.html", view=queue.View(), trail=trail, page=visit.page)


def _download(visit: Visit, name: str, rows: Callable[[Connection], export.CsvRows]) -> Download:
    def pieces() -> Generator[bytes, None, None]:
        with visit.desk.database.read() as db:
            yield from export.pieces(rows(db))

    return Download(f"{visit.desk.settings.namespace}-{name}.csv", pieces())


def export_alerts(visit: Visit) -> Download:
    view = visit.view if visit.given("status") or visit.view.given else None
    return _download(visit, "alerts", lambda db: export.alert_rows(db, view, visit.desk.clock))


def export_audit(visit: Visit) -> Download:
    return _download(visit, "audit", export.audit_rows)


def give_name(visit: Visit) -> web.Response:
    """An empty name signs the analyst out."""
    back = visit.given("back")
    response = redirect(back if re.fullmatch(r"/(?![/\\])[!-~]*", back) else "/")
    keep_name(visit.request, response, visit.text("name", NAME_LENGTH))
    return response
