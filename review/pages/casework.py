"""The queue, a case, and the verdicts given on them."""

from sqlite3 import Connection, Row
from urllib.parse import unquote

from aiohttp import web

from features.errors import BadInput
from features.values import text_of
from review.store import cases, queue, verdicts
from review.store.database import one
from review.visit import Missing, Visit, redirect


def show_queue(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        found = queue.cases(db, visit.view, visit.page)
    return visit.render("queue.html", view=visit.view, page=visit.page, cases=found)


def _case(db: Connection, visit: Visit) -> Row:
    if case := queue.case(db, visit.number("case")):
        return case
    raise Missing(f"There is no case {visit.given('case')}.")


def show_case(visit: Visit, error: BadInput | None = None) -> web.Response:
    with visit.desk.database.read() as db:
        case = _case(db, visit)
        shown = queue.alert(db, visit.given("alert") or case["lead_id"])
        if shown is None or shown["case_id"] != case["id"]:
            raise Missing(f"Case {case['id']} has no transaction {visit.given('alert')}.")
        alerts = queue.alerts_of(db, case["id"], visit.page)
        trail = verdicts.trail(db, queue.PAGE, case=case["id"])
        seen = verdicts.latest_action(db)
    values = {"case": case, "shown": shown, "alerts": alerts, "trail": trail, "seen": seen}
    return visit.render("case.html", error, view=visit.view, page=visit.page, **values)


def _address(view: queue.View, case: int | None, done: int | None = None) -> str:
    return view.url(f"/cases/{case}" if case else "/", done=done)


def skip_case(visit: Visit) -> web.Response:
    with visit.desk.database.read() as db:
        return redirect(_address(visit.view, queue.following(db, visit.view, _case(db, visit))))


def judge_case(visit: Visit) -> web.Response:
    """Goes on to the next case if this closed an open one."""
    try:
        if visit.given("verdict") not in ("fraud", "legitimate"):
            raise BadInput("Choose fraud or not fraud.")
        with visit.desk.database.write() as db:
            case = _case(db, visit)
            done = verdicts.judge(
                db,
                case["id"],
                [unquote(id_) for id_ in visit.form.getall("id", [])],
                fraud=visit.given("verdict") == "fraud",
                analyst=visit.author,
                note=visit.text("note"),
                seen=visit.number("seen"),
            )
    except BadInput as error:
        return show_case(visit, error)
    with visit.desk.database.read() as db:
        closed = case["waiting"] and not _case(db, visit)["waiting"]
        onward = queue.following(db, visit.view, case) if closed else case["id"]
    return redirect(_address(visit.view, onward, done))


def undo(visit: Visit) -> web.Response:
    with visit.desk.database.write() as db:
        done = verdicts.undo(db, visit.number("action"), visit.author)
        case = one(db, "SELECT case_id FROM actions WHERE id = ?", done)
    return redirect(_address(visit.view, case, done))


def transaction(visit: Visit) -> web.Response:
    """Looks up an id, and on a POST reports it as a fraud. One that the desk has leads to its case."""
    id_ = text_of(visit.text("id"))
    if id_ is None:
        return visit.render("transaction.html", id="", record=None)
    with visit.desk.database.read() as db:
        known = queue.alert(db, id_)
    if known and not visit.form:
        return redirect(queue.View().url(f"/cases/{known['case_id']}", alert=id_))
    record = visit.desk.namespace.records([id_])[0]
    try:
        if record is None:
            raise Missing(f"The workers have no transaction {id_}: it was never scored, or is too old.")
        if not visit.form:
            return visit.render("transaction.html", id=id_, record=record)
        with visit.desk.database.write() as db:
            if known := queue.alert(db, id_):
                case = known["case_id"]
            else:
                case = cases.add_unflagged(db, id_, record.time, record.amount, record.score, record.model)
            note = visit.text("note")
            done = verdicts.judge(db, case, [id_], fraud=True, analyst=visit.author, note=note, seen=0)
    except BadInput as error:
        return visit.render("transaction.html", error, id=id_, record=record)
    return redirect(_address(queue.View(), case, done))
