"""Block and allow lists. An entry is saved only after the analyst has seen what it would match."""

import secrets
import time

from aiohttp import web

from features.catalog import fingerprint
from features.clock import DAY, HOUR, describe_span
from features.errors import BadInput, Failure
from features.keys import as_fields, describe_key, key_of
from features.profile import CLIENT, Profile
from review.store import queue, verdicts
from review.visit import Visit, redirect
from stream.messages import decode_alert
from stream.state.control import Control
from stream.state.lists import Entry, Lists

LIFETIMES = (HOUR, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)


def show_lists(visit: Visit) -> web.Response:
    return visit.render("lists.html", entries=Lists(visit.desk.namespace).entries())


def new_entry(visit: Visit) -> web.Response:
    profile, lists = visit.desk.profile, Lists(visit.desk.namespace)
    if profile is None:
        raise Failure("Lists use the keys of the workers' profile, and no worker has run in this namespace.")
    key, action = visit.given("key") or CLIENT, visit.given("action") or "block"
    lifetime = visit.number("lifetime", 7 * DAY)
    if key not in profile.keys or action not in ("block", "allow") or lifetime not in LIFETIMES:
        raise BadInput("The key, the action or the expiry is not one of the form's choices.")
    with visit.desk.database.read() as db:
        source = queue.alert(db, visit.given("alert"))
    if visit.form:
        typed = {part: visit.text(f"part:{part}") for part in profile.keys[key]}
    else:
        known = decode_alert(source["body"]).fields if source and source["body"] else {}
        typed = {part: known.get(part, "") for part in profile.keys[key]}

    def form(error: BadInput | None = None, preview: object = None) -> web.Response:
        choices = {"keys": profile.keys, "lifetimes": LIFETIMES}
        chosen = {"key": key, "action": action, "lifetime": lifetime, "typed": typed, "source": source}
        return visit.render("entry.html", error, preview=preview, **choices, **chosen)

    if not visit.form:
        return form()
    try:
        fields = {part: value for part, value in typed.items() if value}
        if not fields or not visit.text("reason"):
            raise BadInput("An entry needs the key's values and a reason.")
        read = as_fields(profile, key, fields)
        if concealed := {
            part: read[part] for part in profile.secret if read.get(part, "") not in ("", typed.get(part))
        }:
            _check_secret_key(visit, profile)
            typed |= concealed
        entry = Entry(
            id=secrets.token_hex(6),
            action="block" if action == "block" else "allow",
            key=key,
            value=key_of(profile, key, fields),
            text=describe_key(profile, key, read),
            reason=visit.text("reason"),
            author=visit.author,
            expires=time.time() + lifetime,
        )
        _check_unlisted(lists, entry)
    except BadInput as error:
        return form(error)
    if visit.given("checked") != str(entry.value):
        matched, out_of = lists.matches(key, entry.value)
        partial = len(fields) < len(typed)
        return form(preview={"entry": entry, "matched": matched, "out_of": out_of, "partial": partial})
    what = f"put {entry.text} on the {action} list for {describe_span(lifetime)}"
    case = source["case_id"] if source else None
    Control(visit.desk.namespace).catch_up()  # Before the transaction, so that an outage holds up no verdict.
    # Within the transaction, analysts take turns, and a list does not change unless the trail takes the line.
    with visit.desk.database.write() as db:
        _check_unlisted(lists, entry)
        done = verdicts.record(db, entry.author, action, what, entry.reason, case)
        lists.put(entry)
    return redirect(f"/cases/{case}?done={done}" if case else f"/lists?done={done}")


def _check_secret_key(visit: Visit, profile: Profile) -> None:
    if visit.desk.namespace.checkpoint().text("fingerprint") not in ("", fingerprint(profile)):
        raise BadInput(
            "The desk's FRAUDLINE_SECRET_KEY is not the workers', so this entry would never match. "
            "Start the desk with theirs."
        )


def _check_unlisted(lists: Lists, entry: Entry) -> None:
    for other in lists.entries():
        if (other.key, other.value) == (entry.key, entry.value):
            raise verdicts.Conflict(
                f"{other.author} has already put {other.text} on the {other.action} list. "
                "Remove that entry first."
            )


def remove_entry(visit: Visit) -> web.Response:
    lists, author = Lists(visit.desk.namespace), visit.author
    Control(visit.desk.namespace).catch_up()  # Before the transaction, so that an outage holds up no verdict.
    entry = next((entry for entry in lists.entries() if entry.id == visit.given("entry")), None)
    if entry is None:
        raise verdicts.Conflict("That entry has expired, or someone has removed it.")
    with visit.desk.database.write() as db:
        done = verdicts.record(db, author, "unlist", f"took {entry.text} off the {entry.action} list")
        lists.remove(entry)
    return redirect(f"/lists?done={done}")
