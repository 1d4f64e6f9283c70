"""One worker and its peers, each draining the same backlog in turn."""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from benchmarks import workload
from benchmarks.running import PEERS_PYTHON, Contender, environment, namespace, spread, table, worker
from scoring.bundle import load_bundle
from scoring.scorer import Scorer
from stream.state.namespace import Namespace
from stream.state.rules import Rules


@dataclass
class Run:
    rate: float
    cpu: float
    """Microseconds for each transaction, as are the stages."""
    redis: float = 0.0
    flagged: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)


def redis_cpu(settings):
    info = Namespace(settings).redis.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def floor(inputs, count):
    with namespace(inputs) as settings:
        command = [sys.executable, "-m", "benchmarks.peers.bare", "floor", str(count)]
        seconds, cpu = map(float, subprocess.check_output(command, env=environment(settings)).split())
    return Run(count / seconds, 1e6 * cpu / count)


@contextmanager
def _ruled(inputs, bundle, rule_set):
    with namespace(inputs) as settings:
        if rule_set:
            Rules(Namespace(settings)).push(Scorer(load_bundle(bundle), rule_set), "")
        yield settings


def fraudline(inputs, count, bundle, rule_set=None):
    """Timed from the group join, so that identities and labels, which go first, are paid for."""
    with _ruled(inputs, bundle, rule_set) as settings, worker(settings, bundle) as running:
        running.says("Assigned")
        began, cpu, redis = time.perf_counter(), running.cpu(), redis_cpu(settings)
        running.wait(lambda: running.scored() >= count, "every score")
        seconds, cpu, redis = time.perf_counter() - began, running.cpu() - cpu, redis_cpu(settings) - redis
        stages = {
            name: 1e6 * spent / count for name, spent in running.metric("stage_cpu_seconds_total").items()
        }
        return Run(
            count / seconds,
            1e6 * cpu / count,
            1e6 * redis / count,
            running.metric("alerts_total")[""] / count,
            stages,
        )


def peer(name, inputs, count, bundle):
    """Timed from its first score, to its last."""
    command = [PEERS_PYTHON, "-m", f"benchmarks.peers.{name}"]
    with namespace(inputs) as settings, Contender(command, settings, bundle) as running:
        first = running.wait(running.scored, "the first score")
        began, cpu, redis = time.perf_counter(), running.cpu(), redis_cpu(settings)
        running.wait(lambda: running.scored() >= count, "every score")
        done = count - first
        seconds, cpu, redis = time.perf_counter() - began, running.cpu() - cpu, redis_cpu(settings) - redis
        return Run(done / seconds, 1e6 * cpu / done, 1e6 * redis / done)


def compare(rows, model, bundle, count, repeats):
    with namespace() as inputs:
        workload.fill(inputs, workload.events(rows, count))
        runs = defaultdict(list)
        for _ in range(repeats):
            runs["floor"].append(floor(inputs, count))
            runs["fraudline"].append(fraudline(inputs, count, bundle))
            runs["Quix Streams"].append(peer("quix", inputs, count, bundle))
            runs["Faust"].append(peer("batched_faust", inputs, count, bundle))
        ours, bare = runs["fraudline"], median(run.cpu for run in runs["floor"])
        table(
            f"Draining {count:,} transactions with the {model} model ({ours[0].flagged:.1%} flagged)",
            [
                "Contender",
                "Events a second",
                "CPU µs",
                "Times the floor's CPU",
                "Redis CPU µs",
                "fraudline's rate is",
            ],
            [
                [
                    name,
                    spread([run.rate for run in own], 0),
                    spread([run.cpu for run in own]),
                    f"{median(run.cpu for run in own) / bare:.2f}",
                    f"{median(run.redis for run in own):.1f}",
                    f"{median(run.rate for run in ours) / median(run.rate for run in own):.2f} times",
                ]
                for name, own in runs.items()
            ],
        )
        stages = {name: median(run.stages[name] for run in ours) for name in ours[0].stages}
        stages["Kafka's threads and the rest"] = median(run.cpu for run in ours) - sum(stages.values())
        print("\nCPU µs by stage:", ", ".join(f"{name} {cost:.1f}" for name, cost in stages.items()))


def shapes(rows, bundle, count, repeats):
    costs = {}
    for shape in workload.SHAPES:
        size, times = (max(count, 1_000_000), 1) if shape == "new clients" else (count, repeats)
        with namespace() as inputs:
            workload.fill(inputs, workload.events(rows, size, shape))
            costs[f"{shape} ({size:,})"] = [fraudline(inputs, size, bundle).cpu for _ in range(times)]
    usual = median(next(iter(costs.values())))
    lines = [[shape, spread(own), f"{median(own) / usual:.2f}"] for shape, own in costs.items()]
    table("Other traffic", ["Traffic (events)", "CPU µs", "Times the usual"], lines)
