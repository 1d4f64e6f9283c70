"""From produce to score on a fixed schedule, beside a bare echo; and a worker's start and idle cost."""

import sys
import time

import numpy as np
from confluent_kafka import TopicPartition

from benchmarks import workload
from benchmarks.running import FRAUDLINE, Contender, namespace, spread, table, timed, worker
from stream.clients import kafka

RATES = (100, 1000, 4000)
WARM_UP, SECONDS = 2, 10


def delays(settings, traffic, rate):
    """Milliseconds from when each transaction was due to be sent, so that a stall counts in full."""
    producer, reader = kafka.producer(settings, **{"linger.ms": 0}), kafka.consumer(settings)
    reader.assign(
        [TopicPartition(*where, 0) for where in kafka.partitions(reader, [settings.topic("scores")])]
    )
    place = {event.id.encode(): number for number, event in enumerate(traffic)}
    came, sent, began = {}, 0, time.perf_counter() + 0.5
    while len(came) < len(traffic):
        assert time.perf_counter() < began + 120, "the contender stopped answering"
        while sent < len(traffic) and began + sent / rate <= time.perf_counter():
            workload.send(producer, settings, traffic[sent])
            sent += 1
        for message in reader.consume(1, 0.001):
            for each in (message, *reader.consume(1000, 0)):
                came.setdefault(place[each.key()], time.perf_counter())
    reader.close()
    return np.array(
        [1000 * (came[number] - began - number / rate) for number in range(WARM_UP * rate, len(traffic))]
    )


def compare(rows, bundle, repeats):
    lines = []
    for rate in RATES:
        traffic = list(workload.events(rows, (WARM_UP + SECONDS) * rate))
        echo, ours = [], []
        for _ in range(repeats):
            with (
                namespace() as settings,
                Contender([sys.executable, "-m", "benchmarks.peers.bare", "echo"], settings, bundle),
            ):
                echo.append(np.percentile(delays(settings, traffic, rate), [50, 99]))
            with namespace() as settings, worker(settings, bundle) as running:
                running.says("Assigned")
                ours.append(np.percentile(delays(settings, traffic, rate), [50, 99]))
        columns = [spread(column) for runs in (echo, ours) for column in np.array(runs).T]
        lines.append(
            [f"{rate:,}", *columns, f"{np.median(ours, axis=0)[1] - np.median(echo, axis=0)[1]:.1f}"]
        )
    header = [
        "Events a second",
        "Echo p50",
        "Echo p99",
        "fraudline p50",
        "fraudline p99",
        "p99 over the echo's",
    ]
    table("Latency in milliseconds", header, lines)


def start_and_idle(bundle, repeats):
    typer, helped = (
        [timed(command)[0] for _ in range(9)]
        for command in ([sys.executable, "-c", "import typer"], [*FRAUDLINE, "--help"])
    )
    starts, idle = [], []
    for _ in range(repeats):
        with namespace() as settings:
            began = time.perf_counter()
            with worker(settings, bundle) as running:
                running.says("Serving model")
                starts.append(time.perf_counter() - began)
                time.sleep(3)
                cpu = running.cpu()
                time.sleep(SECONDS)
                idle.append(100 * (running.cpu() - cpu) / SECONDS)
    lines = [
        [
            "`--help`, against `import typer`",
            f"{spread(helped, 3)} s, {np.median(helped) / np.median(typer):.1f} times",
        ],
        ["A worker's start, before the group join", f"{spread(starts)} s"],
        ["An idle worker", f"{spread(idle)}% of a core"],
    ]
    table("Start and idle", ["What", "Cost"], lines)
