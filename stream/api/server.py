"""The API's routes, token and limits."""

import asyncio
import hmac
import logging
import signal
import sys
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from features.errors import Failure
from features.values import text_of
from ingest.messages.fields import Rejected
from ingest.messages.json_format import MAX_BYTES
from scoring.outputs import Action
from scoring.warm_up import collect_garbage_less
from stream.api import metrics
from stream.api.answers import Fallback, Refusal
from stream.api.checkout import MAX_WAITING, Checkout
from stream.api.openapi import describe_api
from stream.state.namespace import Namespace

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_BODY_SECONDS = 5
_STATUS = {"not-json": 400, "too-deep": 400}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_encode = msgspec.json.Encoder().encode


def serve_api(
    namespace: Namespace, host: str, port: int, token: str, deadline: float, fallback: Action
) -> None:
    """Runs until SIGTERM or Ctrl-C, and answers the waiting requests first."""
    # A thread that has a decision must not wait 5 ms for the interpreter.
    sys.setswitchinterval(0.0005)
    log.addFilter(_is_our_fault)

    async def run() -> None:
        checkout, stopping = Checkout(namespace, deadline, fallback), asyncio.Event()
        runner = web.AppRunner(
            _Routes(checkout, token).application(),
            access_log=None,
            logger=log,
            auto_decompress=False,
            shutdown_timeout=deadline + 1,
        )
        await runner.setup()
        checkout.backend.start()
        collect_garbage_less()
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise Failure(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        log.info(
            "The API is at http://%s:%d/v1/decisions.",
            f"[{host}]" if ":" in host else host,
            runner.addresses[0][1],
        )
        await stopping.wait()
        await runner.cleanup()
        await asyncio.to_thread(checkout.backend.stop)
        log.info("Stopped.")

    asyncio.run(run())


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its bytes, which may hold the token or a card."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class _Routes:
    def __init__(self, checkout: Checkout, token: str) -> None:
        self._checkout, self._token, self._now = checkout, token.encode(), asyncio.get_running_loop().time
        metrics.WAITING.set_function(lambda: checkout.waiting)
        metrics.READY.set_function(lambda: not checkout.backend.obstacles())

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BYTES + 1, middlewares=[_refusing])
        app.router.add_post("/v1/decisions", self._decide)
        app.router.add_get("/v1/decisions/{id:.+}", self._look_up)
        app.router.add_post("/v1/labels", self._label)
        app.router.add_get("/openapi.json", self._describe)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._health)
        app.router.add_get("/metrics", self._metrics)
        return app

    def _admit(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="replace")
        if not (hmac.compare_digest(given, self._token) and scheme.lower() == "bearer"):
            raise Refusal(
                401, "unauthorized", "Send the header `Authorization: Bearer` with FRAUDLINE_API_TOKEN."
            )
        if self._checkout.waiting >= MAX_WAITING:
            reason = f"{MAX_WAITING:,} requests are waiting, so this one was not taken. Send it again."
            raise Refusal(429, "overloaded", reason)

    async def _body(self, request: web.Request) -> bytes:
        self._admit(request)
        try:
            if (request.content_length or 0) <= MAX_BYTES:
                async with asyncio.timeout(_BODY_SECONDS):
                    if len(body := await request.read()) <= MAX_BYTES:
                        return body
        except web.HTTPRequestEntityTooLarge:
            pass
        except TimeoutError, ConnectionError:
            raise Refusal(408, "too-slow", f"The whole body did not come within {_BODY_SECONDS} s.") from None
        except HttpProcessingError, web.RequestPayloadError:
            raise Refusal(400, "not-json", "The body is cut short or wrongly chunked.") from None
        raise Refusal(413, "too-large", f"The body is larger than the limit of {MAX_BYTES:,} bytes.")

    async def _decide(self, request: web.Request) -> web.Response:
        body, arrived = await self._body(request), self._now()
        answer = await self._checkout.decide(body, arrived)
        metrics.ANSWERS.labels("fallback" if isinstance(answer, Fallback) else answer.action).inc()
        metrics.SECONDS.observe(self._now() - arrived)
        return _json(answer)

    async def _label(self, request: web.Request) -> web.Response:
        return _json(await self._checkout.label(await self._body(request), self._now()), 202)

    async def _look_up(self, request: web.Request) -> web.Response:
        self._admit(request)
        try:
            id_ = text_of(request.match_info["id"].encode(errors="replace").decode()) or ""
        except ValueError as error:
            raise Refusal(404, "not-found", f"That is no id: {error}.") from None
        return _json(await self._checkout.stored(id_, self._now()))

    async def _describe(self, _request: web.Request) -> web.Response:
        reader = self._checkout.backend.reader
        return _json(describe_api(reader.profile if reader else None))

    async def _health(self, request: web.Request) -> web.Response:
        obstacles = self._checkout.backend.obstacles()
        ok = not (obstacles and request.path == "/readyz")
        return _json({"ok": ok, "problems": obstacles}, 200 if ok else 503)

    async def _metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every refusal is a `Problem`."""
    headers: dict[str, str] = {}
    try:
        return await handler(request)
    except Rejected as reject:
        refusal = Refusal(_STATUS.get(reject.cause, 422), reject.cause, reject.reason)
    except Refusal as raised:
        refusal = raised
    except web.HTTPMethodNotAllowed as error:
        refusal = Refusal(405, "no-route", f"This address takes {error.headers['Allow']}.")
        headers["Allow"] = error.headers["Allow"]
    except web.HTTPNotFound:
        refusal = Refusal(404, "no-route", "There is no such address. /openapi.json lists them.")
    metrics.REFUSALS.labels(refusal.problem.cause).inc()
    response = _json(refusal.problem, refusal.status)
    response.headers.update(headers | _HEADERS.get(refusal.status, {}))
    return response


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(content), status=status, content_type="application/json")
