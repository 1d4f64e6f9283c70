"""The Faust app: an agent on the input topics, the timers, and the health and metrics pages."""

import asyncio
import logging
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterable
from typing import Any

import faust
from mode import CrashingSupervisor
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from features.errors import Failure
from scoring.bundle import Bundle
from stream.settings import INPUTS, Settings
from stream.worker import metrics
from stream.worker.health import Health
from stream.worker.loop import Worker
from stream.worker.maintenance import Maintenance
from stream.worker.merge import Batch
from stream.worker.positions import Start
from stream.worker.transport import AsFetched, BatchBoot, BatchTransport, Delivery

log = logging.getLogger(__name__)


def serve(settings: Settings, bundle: Bundle | None, start: Start) -> None:
    """Runs until SIGTERM or Ctrl-C, and finishes its batch first.

    Unless the bundle has a model, it follows the promoted one.
    """
    # A batch gives up the interpreter at every read and write, and must not wait 5 ms each time for a timer.
    sys.setswitchinterval(0.0002)
    worker = Worker(settings, bundle, start)
    with tempfile.TemporaryDirectory(prefix="fraudline-") as folder:
        asyncio.run(_run(worker, settings, folder))


class _App(faust.App):
    BootStrategy = BatchBoot
    logger = logging.getLogger("faust")


async def _run(worker: Worker, settings: Settings, folder: str) -> None:
    host, port = settings.http_host, _claim_port(settings.http_host, settings.http_port)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    app = _App(
        settings.group_id,
        datadir=folder,
        web_bind=host,
        web_port=port,
        web_router_enabled=False,
        web_tables_enabled=False,
        agent_supervisor=CrashingSupervisor,
    )
    transport = app.transport = BatchTransport(app)
    maintenance = Maintenance(worker, url)
    failures: list[Failure] = []

    def stop() -> None:
        transport.stopping = True

    @app.agent(app.topic(*map(settings.topic, INPUTS), schema=AsFetched(), acks=False))
    async def score(deliveries: AsyncIterable[Delivery]) -> None:
        async for delivery in deliveries:
            try:
                following = await transport.run(worker.turn, delivery.batch)
            except Failure as failure:
                failures.append(failure)
                following = Batch()
                stop()
            delivery.following.set_result(following)

    @app.timer(1.0)  # type: ignore[untyped-decorator]
    async def heartbeat() -> None:
        await asyncio.to_thread(maintenance.heartbeat)

    @app.timer(1.0)  # type: ignore[untyped-decorator]
    async def maintain() -> None:
        await asyncio.to_thread(maintenance.maintain)

    _add_pages(app, worker.health)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await app.start()
    log.info("Health and metrics are at %s/healthz, /readyz and /metrics.", url)
    await app.wait(transport.drained.wait())
    await transport.run(worker.consumer.close)
    await app.stop()
    maintenance.leave()
    if failures:
        raise failures[0]
    if not transport.drained.is_set():
        raise Failure(f"The worker crashed: {app.crash_reason!r}. Nothing is lost: start it again.")
    log.info("Stopped.")


def _claim_port(host: str, port: int) -> int:
    try:
        with socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise Failure(
            f"Cannot listen on {host} port {port} for health and metrics: {error.strerror}."
        ) from None


def _add_pages(app: faust.App, health: Health) -> None:
    metrics.HEALTHY.set_function(lambda: not health.faults())
    metrics.READY.set_function(lambda: not health.obstacles())

    def answer(view: Any, failing: list[str]) -> Any:
        return view.json({"ok": not failing, "problems": health.obstacles()}, status=503 if failing else 200)

    @app.page("/healthz")
    async def healthz(view: Any, _request: Any) -> Any:
        return answer(view, health.faults())

    @app.page("/readyz")
    async def readyz(view: Any, _request: Any) -> Any:
        return answer(view, health.obstacles())

    @app.page("/metrics")
    async def prometheus(view: Any, _request: Any) -> Any:
        return view.bytes(generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
