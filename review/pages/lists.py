"""Block and allow lists. An entry is saved only after the analyst has seen what it would match."""

import secrets
import time
from collections.abc import Sequence
from sqlite3 import Row

from aiohttp import web

from features.catalog import fingerprint
from features.clock import DAY, HOUR, describe_span
from features.errors import BadInput
from features.keys import as_fields, describe_key, key_of
from features.profile import CLIENT
from review.previews import blocks_on, preview
from review.store import cases, trail
from review.store.verdicts import Conflict
from review.visit import Visit, redirect
from stream.messages import decode_alert
from stream.state.control import Control
from stream.state.lists import Entry, Lists

LIFETIMES = (HOUR, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
_MOST_AT_ONCE = 200
Fields = dict[str, str]


def show_lists(visit: Visit) -> web.Response:
    return visit.render("lists.html", entries=Lists(visit.desk.namespace).entries())


def new_entry(visit: Visit, offered: tuple[str, Sequence[str]] | None = None) -> web.Response:
    """`offered` holds a column and some of its values, each of which is to get an entry."""
    keys = visit.profile.list_keys
    column = offered[0] if offered else visit.given("column")
    key = next((name for name, parts in keys.items() if parts == (column,)), visit.given("key") or CLIENT)
    action, lifetime = visit.given("action") or "block", visit.number("lifetime", 7 * DAY)
    if key not in keys or action not in ("block", "allow") or lifetime not in LIFETIMES:
        raise BadInput("The key, the action or the expiry is not one of the form's choices.")
    with visit.desk.database.read() as db:
        source = cases.alert_of(db, visit.given("alert"))
    known = decode_alert(source["body"]).fields if source and source["body"] else {}
    typed = [{column: value} for value in offered[1]] if offered else _typed(visit, keys[key], known)

    def form(error: BadInput | None = None, **shown: object) -> web.Response:
        chosen = {"key": key, "action": action, "lifetime": lifetime, "typed": typed, "source": source}
        return visit.render("entry.html", error, keys=keys, lifetimes=LIFETIMES, **chosen, **shown)

    # A change of key sends the form too, so that nothing typed is lost.
    if offered or not visit.form or visit.form.get("drawn", key) != key:
        return form()
    lists = Lists(visit.desk.namespace)
    try:
        entries, fields = _entries(visit, key, action, lifetime, typed)
        _check_unlisted(visit, lists, entries, fields)
    except BadInput as error:
        return form(error)
    if visit.given("checked") != (checked := ",".join(str(entry.value) for entry in entries)):
        return form(
            preview=preview(visit.desk, visit.profile, entries, fields),
            entries=entries,
            checked=checked,
            partial=len(fields[0]) < len(keys[key]),
            overruled=[*blocks_on(visit.profile, lists.entries(), known | fields[0])] * (action == "allow"),
        )
    return _save(visit, lists, entries, fields, lifetime, source)


def _typed(visit: Visit, parts: Sequence[str], known: Fields) -> list[Fields]:
    """A key of one column may be given several values."""
    if len(parts) == 1 and len(values := visit.form.getall(f"part:{parts[0]}", [])) > 1:
        return [{parts[0]: value.strip()} for value in values[:_MOST_AT_ONCE] if value.strip()] or [
            {parts[0]: ""}
        ]
    given = {part: f"part:{part}" in visit.form or f"part:{part}" in visit.request.query for part in parts}
    return [{part: visit.text(f"part:{part}") if given[part] else known.get(part, "") for part in parts}]


def _entries(
    visit: Visit, key: str, action: str, lifetime: int, typed: list[Fields]
) -> tuple[list[Entry], list[Fields]]:
    """It conceals the secrets in `typed` too."""
    profile, entries = visit.profile, {}
    for own in typed:
        if not any(own.values()) or not visit.text("reason"):
            raise BadInput("An entry needs the key's values and a reason.")
        read = as_fields(profile, key, own)
        if concealed := {
            part: read[part] for part in profile.secret if read.get(part, "") not in ("", own.get(part))
        }:
            check_secret_key(visit)
            own |= concealed
        entry = Entry(
            id=secrets.token_hex(6),
            action="block" if action == "block" else "allow",
            key=key,
            value=key_of(profile, key, read),
            text=describe_key(profile, key, read),
            reason=visit.text("reason"),
            author=visit.author,
            expires=time.time() + lifetime,
        )
        entries[entry.value] = entry, read
    return [entry for entry, _ in entries.values()], [read for _, read in entries.values()]


def _save(
    visit: Visit, lists: Lists, entries: list[Entry], fields: list[Fields], lifetime: int, source: Row | None
) -> web.Response:
    first, case = entries[0], source and source["case_id"]
    listed = "; ".join(entry.text for entry in entries)
    what = f"put {listed} on the {first.action} list for {describe_span(lifetime)}"
    Control(visit.desk.namespace).catch_up()  # Before the transaction, so that an outage holds up no verdict.
    # Within the transaction, analysts take turns, and a list does not change unless the trail takes the line.
    with visit.desk.database.write() as db:
        _check_unlisted(visit, lists, entries, fields)
        done = trail.record(db, first.author, first.action, what, first.reason, [case] if case else [])
        lists.put(*entries)
    return redirect(f"/cases/{case}?done={done}" if case else f"/lists?done={done}")


def check_secret_key(visit: Visit) -> None:
    if visit.desk.namespace.checkpoint().text("fingerprint") not in ("", fingerprint(visit.profile)):
        raise BadInput(
            "The desk's FRAUDLINE_SECRET_KEY is not the workers', so this would never match. "
            "Start the desk with theirs."
        )


def _check_unlisted(visit: Visit, lists: Lists, entries: list[Entry], fields: list[Fields]) -> None:
    others, values = lists.entries(), {entry.value for entry in entries}
    for other in (other for other in others if other.value in values):
        raise Conflict(
            f"{other.author} has already put {other.text} on the {other.action} list. "
            "Remove that entry first."
        )
    for own in fields if entries[0].action == "allow" else ():
        for block in blocks_on(visit.profile, others, own):
            raise Conflict(
                f"This would have no effect: {block.author} has blocked {block.text}, and a block "
                "outranks an allow. Remove that entry under Lists first."
            )


def remove_entry(visit: Visit) -> web.Response:
    lists, author = Lists(visit.desk.namespace), visit.author
    Control(visit.desk.namespace).catch_up()  # Before the transaction, so that an outage holds up no verdict.
    entry = next((entry for entry in lists.entries() if entry.id == visit.given("entry")), None)
    if entry is None:
        raise Conflict("That entry has expired, or someone has removed it.")
    with visit.desk.database.write() as db:
        done = trail.record(db, author, "unlist", f"took {entry.text} off the {entry.action} list")
        lists.remove(entry)
    return redirect(f"/lists?done={done}")
