"""The queue, a case, and the verdicts and notes given on it."""

from contextlib import suppress
from functools import partial
from sqlite3 import Connection, Row

from aiohttp import web

from features.errors import BadInput
from ingest.archive.search import Wanted
from review import payments
from review.pages.investigation import search_payments
from review.store import cases, queue, trail, verdicts
from review.store.database import one
from review.visit import Missing, Visit, redirect


def show_queue(visit: Visit) -> web.Response:
    view = visit.view
    with visit.desk.database.read() as db:
        selection = queue.Selection.of(db, view)
        found, named = selection.page(db, visit.page), cases.alert_of(db, view.q) if view.q else None
    paid = search_payments(visit) if view.q and not visit.is_poll else None
    values = {"cases": found, "is_cut": selection.is_cut, "named": named, "found": paid}
    return visit.render(
        "queue.html", None, view=view, page=visit.page, holders=visit.desk.holds.holders(), **values
    )


def _case(db: Connection, visit: Visit) -> Row:
    if case := queue.case(db, visit.number("case")):
        return case
    raise Missing(f"There is no case {visit.given('case')}.")


def show_case(visit: Visit, error: BadInput | None = None) -> web.Response:
    """With `alert`, it opens on that payment, which alone is ticked. After an undo, its payments are."""
    named = visit.request.query.get("alert", "")
    with visit.desk.database.read() as db:
        case = _case(db, visit)
        if not (shown := queue.shown_alert(db, case, named)):
            raise Missing(f"Case {case['id']} has no transaction {named}.")
        alerts = queue.alerts_of(db, case["id"], visit.page)
        lines, seen = trail.of_case(db, case["id"], queue.PAGE), verdicts.Seen.now(db)
        only = verdicts.ids_of(db, visit.number("undid")) or ([named] if named else [])
    rows = sorted(alerts[: queue.PAGE], key=lambda row: (-row["urgency"], -row["time"]))
    if named and all(row["number"] != shown["number"] for row in rows):
        rows.insert(0, shown)
    holder = visit.desk.holds.hold(visit.analyst, case["id"], renewing=visit.is_poll)
    values = {"case": case, "shown": shown, "alerts": alerts, "rows": rows, "trail": lines, "seen": seen}
    found = None if visit.is_poll else _clients_payments(visit, case)
    return visit.render(
        "case.html",
        error,
        view=visit.view,
        page=visit.page,
        only=only,
        holder=holder,
        found=found,
        **values,
    )


def _clients_payments(visit: Visit, case: Row) -> payments.Found | None:
    with suppress(
        TypeError, ValueError
    ):  # A partial client has no key, and another producer's may be any text.
        if abs(client := int(case["client"], 16)) < 2**63:
            return payments.find(visit.desk, [Wanted(clients=[client])], 2 * queue.PAGE)
    return None


def _address(view: queue.View, case: int | None, done: int | None, **more: object) -> str:
    return view.url(f"/cases/{case}", done=done, **more) if case else view.url("/", done=done)


def next_case(visit: Visit, done: int | None = None) -> web.Response:
    """The first of the view that nobody holds. It may have come a moment ago."""
    with visit.desk.database.read() as db:
        first_except = partial(queue.Selection.of(db, visit.view).first_except, db)
        skipping = 0 if "verdict" in visit.form else visit.number("case")
        case = visit.desk.holds.take_next(visit.analyst, skipping, first_except)
    return redirect(_address(visit.view, case, done))


def act_on_case(visit: Visit) -> web.Response:
    """A verdict, which goes on to the next case if it closed this one. Or a note alone."""
    try:
        with visit.desk.database.write() as db:
            case = _case(db, visit)
            done = _judge(db, visit, case) if "verdict" in visit.form else _add_note(db, visit, case)
            after = _case(db, visit)
    except BadInput as error:
        return show_case(visit, error)
    if "skip" in visit.form or (case["waiting"] and case["status"] != after["status"]):
        return next_case(visit, done)
    return redirect(_address(visit.view, case["id"], done, alert=visit.request.query.get("alert")))


def _judge(db: Connection, visit: Visit, case: Row) -> int:
    alerts = [
        own for id_ in visit.ticked if (own := cases.alert_of(db, id_)) and own["case_id"] == case["id"]
    ]
    if not alerts or len(alerts) < len(visit.ticked):
        raise BadInput("Tick at least one of this case's transactions.")
    return verdicts.judge(
        db, alerts, fraud=visit.verdict, analyst=visit.author, note=visit.text("note"), seen=visit.seen
    )


def _add_note(db: Connection, visit: Visit, case: Row) -> int | None:
    if note := visit.text("note"):
        return trail.record(db, visit.author, "note", "wrote a note", note, [case["id"]])
    if "skip" in visit.form:
        return None
    raise BadInput("Write a note, or choose fraud or not fraud.")


def undo(visit: Visit) -> web.Response:
    with visit.desk.database.write() as db:
        done = verdicts.undo(db, visit.number("action"), visit.author)
        case = one(db, "SELECT case_id FROM actions WHERE id = ?", done)
        first_id = verdicts.ids_of(db, visit.number("action"))[0]
    return redirect(_address(visit.view, case, done, undid=visit.number("action"), alert=first_id))
