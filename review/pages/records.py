"""The overview, the audit trail, the exports, and the name that goes into them."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection

from aiohttp import web

from review import export
from review.access import NAME_LENGTH, keep_name
from review.store import queue, trail
from review.store.overview import overview, payments_in
from review.visit import Visit, redirect


@dataclass(frozen=True)
class Download:
    name: str
    pieces: Generator[bytes]


def show_overview(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        figures = overview(db, visit.period, visit.desk.is_dated)
    return visit.render("overview.html", figures=figures, period=visit.period)


def show_audit(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        lines = trail.of_period(
            db, visit.period, queue.PAGE + 1, (visit.page - 1) * queue.PAGE, visit.view.query
        )
    return visit.render("audit.html", view=visit.view, trail=lines, page=visit.page, period=visit.period)


def _download(visit: Visit, name: str, rows: Callable[[Connection], export.CsvRows]) -> Download:
    def pieces() -> Generator[bytes]:
        with visit.desk.database.read() as db:
            yield from export.pieces(rows(db))

    return Download(f"{visit.desk.settings.namespace}-{name}.csv", pieces())


def export_alerts(visit: Visit) -> Download:
    filters = {
        name: value for name, value in visit.request.query.items() if (name, value) != ("status", "missed")
    }
    view, in_period = queue.View.read(filters), payments_in(visit.period, visit.desk.is_dated)
    status = visit.given("status") or ("open" if view.given and not view.q else "")
    return _download(
        visit, "alerts", lambda db: export.alert_rows(db, status, view, in_period, visit.desk.clock)
    )


def export_audit(visit: Visit) -> Download:
    return _download(visit, "audit", partial(export.audit_rows, period=visit.period))


def give_name(visit: Visit) -> web.Response:
    """An empty name signs the analyst out."""
    visit.desk.holds.release(visit.analyst)
    back = visit.given("back")
    response = redirect(back if re.fullmatch(r"/(?![/\\])[!-~]*", back) else "/")
    keep_name(visit.request, response, visit.text("name", NAME_LENGTH))
    return response


def form_token(visit: Visit) -> web.Response:
    """A page asks for it before it sends a form, so that nothing typed is lost to a desk that is away."""
    return web.Response(text=visit.access.form_token)
