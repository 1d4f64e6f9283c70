"""Payments beyond the alerts: those of a client or a value, those that a search finds, and a single one."""

import math
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection, Row

from aiohttp import web

from features.errors import BadInput
from features.profile import Profile
from features.values import conceal, text_of, token_of
from ingest.archive.search import Wanted
from review import payments
from review.pages.lists import new_entry
from review.picture import picture_of
from review.store import cases, queue, search, verdicts
from review.store.cases import Unalerted
from review.store.database import one
from review.terms import Term, terms_of
from review.visit import Missing, Visit, redirect

MOST_SHOWN = 200
_LEAST_CODE = 1e7
"""A larger number may be a secret, and is no likely amount."""


def search_payments(visit: Visit) -> payments.Found:
    """All that was typed may be one value with spaces in it. Else each word must match."""
    profile, typed = visit.desk.profile, visit.view.q
    if not (profile and visit.desk.settings.archive):
        return payments.Found([], lack=payments.NO_ARCHIVE)
    each = [[_wanted(profile, term) for term in terms_of(typed)]]
    for wanted in each + [[_wanted(profile, Term(typed))]] * (len(each[0]) > 1):
        if (found := payments.find(visit.desk, wanted, queue.PAGE, _until(visit))).payments:
            break
    return found


def start_search(visit: Visit) -> web.Response:
    """With secret columns the search is posted, so that no address holds a secret's value."""
    words = (_safe_word(visit, term) for term in terms_of(visit.text("q", 200)))
    view = queue.View.read({**visit.form, "q": " ".join(words)})
    return redirect(view.url("/"))


def _safe_word(visit: Visit, term: Term) -> str:
    """A word stays in the clear only if it is known to be no secret."""
    profile, hidden = visit.profile, conceal(term.text)

    def finds(text: str) -> bool:
        with visit.desk.database.read() as db:
            if search.found_cases(db, search.query_of([Term(text)]))[0]:
                return True
        wanted = Wanted([(column, text) for column in profile.entity_columns], [token_of(text)])
        return bool(payments.find(visit.desk, [wanted], 1).payments)

    is_figure = term.day is not None or abs(term.amount or math.inf) < _LEAST_CODE
    return hidden if finds(hidden) or not (is_figure or finds(term.text)) else term.text


def _wanted(profile: Profile, term: Term) -> Wanted:
    values, keys = [] if term.amount is None else [(profile.amount, str(term.amount))], []
    with suppress(ValueError):
        if text := text_of(term.text):
            keys = [token_of(text)]
            for column in profile.entity_columns:
                with suppress(BadInput):  # The desk may lack the secret key.
                    values.append((column, conceal(text) if column in profile.secret else text))
    return Wanted(values, keys, day=term.day)


def _until(visit: Visit) -> float:
    try:
        return float(visit.given("until") or math.inf)
    except ValueError:
        raise BadInput("That address has no time in `until`.") from None


def show_payments(visit: Visit, error: BadInput | None = None) -> web.Response:
    """Of a client, or of a column's value: one attack across many cards is one page."""
    profile, column, value = visit.profile, visit.given("column"), visit.text("value")
    if column in profile.entity_columns and value:
        wanted, title = Wanted([(column, value)]), f"{column} {value}"
        alerts = search.query_of([Term(value)]), lambda own: own.fields.get(column) == value
    elif not column and (client := _client(visit.given("client"))):
        wanted, title, alerts = Wanted(clients=[client]), "", None
    else:
        raise Missing("That address names no client, and no value of a key column.")
    with visit.desk.database.read() as db:
        seen = verdicts.Seen.now(db)
    found = payments.find(visit.desk, [wanted], MOST_SHOWN, _until(visit), alerts)
    title = title or (found.payments[0].client_text if found.payments else "A client")
    # A client's own columns would only repeat it.
    columns = [name for name in profile.entity_columns if (name,) != profile.client]
    picture = picture_of(found.payments, sorted(columns, key=lambda name: name != column))
    return visit.render(
        "payments.html", error, title=title, column=column, found=found, picture=picture, seen=seen
    )


def _client(key: str) -> int | None:
    with suppress(ValueError):
        return number if abs(number := int(key, 16)) < 2**63 else None
    return None


def act_on_payments(visit: Visit) -> web.Response:
    """One verdict on the ticked payments, whatever their cases. Or the form that blocks their values."""
    try:
        if not 0 < len(visit.ticked) <= MOST_SHOWN:
            raise BadInput("Tick at least one payment.")
        if "verdict" not in visit.form:
            return _block(visit, visit.given("block"))
        done = _judge(visit, visit.ticked, visit.verdict, visit.seen)
    except BadInput as error:
        return show_payments(visit, error)
    return redirect(str(visit.request.rel_url.update_query(done=done)))


def _block(visit: Visit, column: str) -> web.Response:
    wanted = [Wanted(keys=list(map(token_of, visit.ticked)))]
    alerts = (
        " OR ".join(search.query_of([Term(id_)]) for id_ in visit.ticked),
        lambda own: own.id in visit.ticked,
    )
    found = payments.find(visit.desk, wanted, MOST_SHOWN, alerts=alerts).payments
    if not (values := sorted({own.fields[column] for own in found if column in own.fields})):
        raise BadInput(f"None of the ticked payments has a {column}.")
    return new_entry(visit, (column, values))


def _judge(visit: Visit, ids: Sequence[str], fraud: bool, seen: verdicts.Seen) -> int:
    with visit.desk.database.read() as db:
        outside = [id_ for id_ in ids if not _case_of(db, id_)]
    others = payments.unalerted(visit.desk, outside, with_clients=True) if outside else {}
    with visit.desk.database.write() as db:
        rows = [_in_a_case(db, id_, others.get(id_)) for id_ in ids]
        return verdicts.judge(db, rows, fraud=fraud, analyst=visit.author, note=visit.text("note"), seen=seen)


def _case_of(db: Connection, id_: str) -> int | None:
    """An alert from before a reset does not count, since its id may now be another payment's."""
    row = cases.alert_of(db, id_)
    return row["case_id"] if row and row["era"] == cases.era(db) else None


def _in_a_case(db: Connection, id_: str, payment: Unalerted | None) -> Row:
    if not (row := cases.add_unalerted(db, payment) if payment else cases.alert_of(db, id_)):
        raise _unknown(id_)
    cases.put_in_case(db, row, payment.client if payment else None)
    return cases.alert_of(db, id_) or row


def _unknown(id_: str) -> Missing:
    return Missing(f"There is no transaction {id_}: it was never scored, or is too old.")


def transaction(visit: Visit) -> web.Response:
    """Looks up an id, and on a POST reports it as a fraud. One that is in a case leads there."""
    id_, payment, found = "", None, payments.Found([])
    try:
        if not (id_ := _typed_id(visit)):
            return visit.render("transaction.html", id="", payment=None)
        with visit.desk.database.read() as db:
            case = _case_of(db, id_)
        if case and not visit.form:
            return redirect(queue.View().url(f"/cases/{case}", alert=id_))
        if not (payment := payments.unalerted(visit.desk, [id_], with_clients=True).get(id_)):
            raise _unknown(id_)
        found = payments.find(
            visit.desk,
            [Wanted(keys=[token_of(id_)])],
            1,
            alerts=(search.query_of([Term(id_)]), lambda own: own.id == id_),
        )
        if not visit.form:
            return visit.render("transaction.html", id=id_, payment=payment, found=found)
        done = _judge(visit, [id_], True, verdicts.Seen())
    except BadInput as error:
        return visit.render("transaction.html", error, id=id_, payment=payment, found=found)
    with visit.desk.database.read() as db:
        case = one(db, "SELECT case_id FROM actions WHERE id = ?", done)
    return redirect(queue.View().url(f"/cases/{case}", alert=id_, done=done))


def _typed_id(visit: Visit) -> str:
    try:
        return text_of(visit.given("id")) or ""
    except ValueError as error:
        raise BadInput(f"That is no transaction id: {error}.") from None
