"""The desk's web server: its addresses, the checks before every page, and its life from start to signal."""

import asyncio
import logging
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from confluent_kafka import KafkaException
from multidict import MultiDict
from redis import RedisError
from yarl import URL

from features.errors import Failure
from review.access import Access
from review.desk import Desk
from review.intake import find_missed, read_alerts, read_labels
from review.outbox import send_labels
from review.pages import casework, investigation, lists, records, rules
from review.store.database import Database
from review.visit import Missing, Visit, refusal_page
from stream.errors import Unavailable
from stream.settings import Settings

log = logging.getLogger(__name__)

PageHandler = Callable[[Visit], web.Response | records.Download]


def _no_page(visit: Visit) -> web.Response:
    raise Missing("There is no such page.")


_PAGES: list[tuple[str, str, PageHandler]] = [
    ("GET", "/", casework.show_queue),
    ("GET", "/cases/{case}", casework.show_case),
    ("POST", "/cases/{case}", casework.act_on_case),
    ("GET", "/cases/{case}/next", casework.next_case),
    ("POST", "/search", investigation.start_search),
    ("GET", "/next", casework.next_case),
    ("GET", "/payments", investigation.show_payments),
    ("POST", "/payments", investigation.act_on_payments),
    ("POST", "/undo", casework.undo),
    ("GET", "/transaction", investigation.transaction),
    ("POST", "/transaction", investigation.transaction),
    ("GET", "/lists", lists.show_lists),
    ("POST", "/lists", lists.remove_entry),
    ("GET", "/lists/new", lists.new_entry),
    ("POST", "/lists/new", lists.new_entry),
    ("GET", "/rules", rules.show_rules),
    ("POST", "/rules", rules.remove_rule),
    ("GET", "/rules/new", rules.draft_rule),
    ("POST", "/rules/new", rules.draft_rule),
    ("GET", "/form-token", records.form_token),
    ("GET", "/overview", records.show_overview),
    ("GET", "/audit", records.show_audit),
    ("GET", "/alerts.csv", records.export_alerts),
    ("GET", "/audit.csv", records.export_audit),
    ("POST", "/name", records.give_name),
    ("GET", "/{other:.*}", _no_page),
]
_REFUSALS = {404: "There is no such file.", 405: "This address takes no form.", 413: "The form is too large."}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send "Origin: null" from the desk's own forms.
    "Referrer-Policy": "same-origin",
}


def _answer(page: PageHandler, visit: Visit) -> web.Response | records.Download:
    try:
        return page(visit)
    except Failure as error:
        return visit.render("frame.html", error)
    except Unavailable as error:
        return visit.render("frame.html", Failure(str(error)))
    except RedisError as error:
        return visit.render("frame.html", Failure(f"This page needs Redis, which does not answer: {error}"))
    except KafkaException as error:
        return visit.render(
            "frame.html", Failure(f"This page needs Kafka, which failed: {error.args[0].str()}")
        )
    except sqlite3.OperationalError as error:
        return visit.render("frame.html", Failure(f"The desk's database failed, and is unchanged: {error}."))


async def _send(request: web.Request, download: records.Download) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Disposition": f'attachment; filename="{download.name}"'})
    response.content_type, response.charset = "text/csv", "utf-8"
    await response.prepare(request)
    with suppress(ConnectionError):
        while piece := await asyncio.to_thread(next, download.pieces, b""):
            await response.write(piece)
    download.pieces.close()
    return response


def make_app(desk: Desk, access: Access, host: str) -> web.Application:
    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_admitted = False
        try:
            if not isinstance(request.match_info.route.resource, web.StaticResource):
                access.admit(request, host)
                is_admitted = True
            return await handler(request)
        except web.HTTPClientError as refusal:
            page = refusal_page(
                refusal.status, _REFUSALS.get(refusal.status) or refusal.text or "", is_admitted
            )
            page.headers.update(
                {
                    name: refusal.headers[name]
                    for name in ("Allow", "WWW-Authenticate")
                    if name in refusal.headers
                }
            )
            return page
        except Exception:
            log.exception("A page failed.")
            return refusal_page(500, "The desk failed on this page. Its log has the cause.", is_admitted)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = (
            "no-cache" if isinstance(response, web.FileResponse) else "no-store"
        )

    async def visit(page: PageHandler, request: web.Request) -> web.StreamResponse:
        try:
            posted = await request.post()
        except ValueError, LookupError:
            raise web.HTTPBadRequest(text="The form cannot be read.") from None
        form = MultiDict((name, value) for name, value in posted.items() if isinstance(value, str))
        if request.method == "POST":
            access.check_form(form.get("csrf", ""))
        # Pages block on SQLite and Redis.
        answer = await asyncio.to_thread(_answer, page, Visit(desk, access, request, form))
        if isinstance(answer, records.Download):
            return await _send(request, answer)
        access.keep_session(request, answer)
        return answer

    app = web.Application(middlewares=[admit])
    app.on_response_prepare.append(add_headers)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.add_routes(web.route(method, path, partial(visit, page)) for method, path, page in _PAGES)
    return app


def serve(settings: Settings, path: Path, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Run the desk until SIGINT or SIGTERM. `announce` gets its address once it answers."""
    with closing(Database(path, settings.namespace)) as database:
        asyncio.run(_serve(Desk(settings, database), Access(), host, port, announce))


async def _serve(desk: Desk, access: Access, host: str, port: int, announce: Callable[[str], None]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # An access log would hold the token.
    runner = web.AppRunner(make_app(desk, access, host), access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise Failure(
            f"Cannot listen on {host} port {port}: {error.strerror}. See --host and --port."
        ) from None
    jobs = [
        desk.keep_running(
            desk.follow_profile, "Lists and looking up an id need Redis, which does not answer."
        ),
        desk.keep_running(partial(read_alerts, desk), "New alerts are not coming in."),
        desk.keep_running(partial(read_labels, desk), "Chargebacks are not coming in."),
        desk.keep_running(partial(find_missed, desk), "Money missed lacks the latest chargebacks."),
        desk.keep_running(partial(send_labels, desk), "Verdicts are saved, but not yet sent."),
    ]
    bound, port = runner.addresses[0][:2]
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
    announce(str(URL.build(scheme="http", host=shown, port=port, path="/", query={"token": access.token})))
    await stop.wait()
    await runner.cleanup()
    desk.stopping.set()
    deadline = time.monotonic() + 2
    for job in jobs:
        job.join(max(0, deadline - time.monotonic()))
