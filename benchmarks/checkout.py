"""The API beside a FastAPI service, on a fixed schedule of requests; and what 100 rules cost a worker."""

import asyncio
import gc
import os
import re
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice, product
from statistics import median

import numpy as np
import pandas as pd

from benchmarks import backlog, signals, workload
from benchmarks.running import FRAUDLINE, PEERS_PYTHON, Contender, namespace, spread, table, worker
from scoring.bundle import load_bundle
from scoring.rules.rule_set import Rule, RuleSet
from stream.embedded.process import LOOPBACK, free_ports

RATES = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 1000, 1400, 2000)
P99 = 50
WARM_UP, SECONDS = 1, 5
_CONNECTIONS = 200
_HEAD = b"POST /v1/decisions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer bench\r\nContent-Length: %d\r\n\r\n"


class _Caller(asyncio.Protocol):
    """One kept connection. A client library would take more CPU than the services that it measures."""

    def __init__(self, answered):
        self._answered, self._read, self.request = answered, b"", None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._read += data
        head, found, body = self._read.partition(b"\r\n\r\n")
        if found and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            self._read = b""
            self._answered(self, head.startswith(b"HTTP/1.1 200") and b'"fallback"' not in body)


async def _delays(port, bodies, rate):
    """Milliseconds from when each request was due. One that got no decision takes for ever."""
    loop, idle, delays = asyncio.get_running_loop(), asyncio.Queue(), {}

    def answered(caller, decided):
        delays[caller.request] = (
            1000 * (time.perf_counter() - began - caller.request / rate) if decided else 1e9
        )
        idle.put_nowait(caller)

    callers = [
        (await loop.create_connection(lambda: _Caller(answered), LOOPBACK, port))[1]
        for _ in range(_CONNECTIONS)
    ]
    for caller in callers:
        idle.put_nowait(caller)
    began = time.perf_counter()
    for number, body in enumerate(bodies):
        if (early := began + number / rate - time.perf_counter()) > 0:
            await asyncio.sleep(early)
        while (caller := await idle.get()).transport.is_closing():
            idle.put_nowait((await loop.create_connection(lambda: _Caller(answered), LOOPBACK, port))[1])
        caller.request = number
        caller.transport.write(_HEAD % len(body) + body)
    while len(delays) < len(bodies):
        await asyncio.sleep(0.01)
    for caller in callers:
        caller.transport.close()
    return [delays[number] for number in range(WARM_UP * rate, len(bodies))]


@contextmanager
def _ours(settings, bundle, port):
    with worker(settings, bundle) as scoring:
        scoring.says("Assigned")
        with Contender(
            [*FRAUDLINE, "api", "--port", str(port)], settings, bundle, FRAUDLINE_API_TOKEN="bench"
        ) as api:
            api.says("Ready")
            api.says("The API is at")
            yield


@contextmanager
def _peer(settings, bundle, port):
    command = [PEERS_PYTHON, "-m", "benchmarks.peers.fast_api"]
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            stack.enter_context(Contender(command, settings, bundle, PORT=str(port))).says("startup complete")
        yield


def _climb(service, bundle, bodies):
    """By rate, p50 and p99, until it has fallen behind at two rates in a row."""
    (port,), found, unsent = free_ports(1), {}, iter(bodies)
    with namespace() as settings, service(settings, bundle, port):
        # This reaches every process, and warms each.
        asyncio.run(_delays(port, list(islice(unsent, 600)), 200))
        for rate in RATES:
            delays = asyncio.run(_delays(port, list(islice(unsent, (WARM_UP + SECONDS) * rate)), rate))
            found[rate] = np.percentile(delays, [50, 99])
            if len(found) > 1 and all(p50 > 2 * P99 for p50, _ in list(found.values())[-2:]):
                return found
    return found


def _warm_broker(bundle, bodies):
    """A new JVM spends its first minute compiling, on the cores that the services need."""
    (port,) = free_ports(1)
    with namespace() as settings, _ours(settings, bundle, port):
        asyncio.run(_delays(port, bodies[:30_000], 500))


def api(folder, repeats):
    bundle = signals.bundles(folder)[0]
    bodies = [event.transaction for event in signals.events(pd.read_csv(signals.attacks()))]
    gc.freeze()
    _warm_broker(bundle, bodies)
    services = {"fraudline api": _ours, "FastAPI": _peer}
    turns = [{name: _climb(own, bundle, bodies) for name, own in services.items()} for _ in range(repeats)]
    lines = []
    for name in services:
        runs = [turn[name] for turn in turns]
        held = [max([0, *(rate for rate, (_, p99) in run.items() if p99 <= P99)]) for run in runs]
        lines.append([name, spread(held, 0)])
        for rate, which in product((100, 1000), (0, 1)):
            delays = [run[rate][which] for run in runs if rate in run]
            lines[-1].append(spread(delays) if len(delays) == repeats else "falls behind")
    header = [
        f"Requests a second at a p99 of {P99} ms",
        "p50 at 100",
        "p99 at 100",
        "p50 at 1,000",
        "p99 at 1,000",
    ]
    table("Decisions over HTTP, in milliseconds", ["Service", *header], lines)


def hundred_rules(frame, columns):
    """Each asks for a number's far tail, a category or an amount, and something of the past or the score."""
    others = [
        "ProductCD IN ('C', 'S')",
        "TransactionAmt > 150",
        "card4 <> 'visa'",
        "P_emaildomain LIKE '%.com'",
    ]
    past = ['"history:client:transactions" < 3', "score > 0.2", '"known:client:frauds" IS NULL']
    parts = zip(
        range(100), cycle(columns), cycle(others), cycle(past), cycle(("review", "decline")), strict=False
    )
    return RuleSet(
        tuple(
            Rule(
                f"rule {n}",
                f"{column} > {frame[column].quantile(0.999 + n / 10**5):g} AND {other} AND {third}",
                action,
            )
            for n, column, other, third, action in parts
        )
    )


def rules(rows, bundle, count, repeats):
    manifest = load_bundle(bundle).manifest
    frame = pd.read_csv(next(workload.wide().glob("train_transaction.csv*")), low_memory=False)
    numbers = [name for name in frame.select_dtypes("number") if re.fullmatch(r"[CDV]\d+", name)]
    read, unread = (
        [name for name in numbers if (name in manifest.columns) == wanted] for wanted in (True, False)
    )
    rule_set = hundred_rules(frame, read[:20] + unread[:10])
    with namespace() as inputs:
        workload.fill(inputs, workload.events(rows, count))
        turns = [
            [backlog.fraudline(inputs, count, bundle, own) for own in (None, rule_set)]
            for _ in range(repeats)
        ]
    lines = [
        [
            name,
            spread([run.cpu for run in runs]),
            f"{median(run.stages['decide'] for run in runs):.1f}",
            f"{runs[0].flagged:.1%}",
        ]
        for name, runs in zip(("No rules", "100 rules on 30 numbers"), zip(*turns, strict=True), strict=True)
    ]
    table(f"Draining {count:,} transactions", ["", "CPU µs", "Of which deciding", "Flagged"], lines)
