"""Starting a contender in a namespace of its own, and reading what it costs."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_END

from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.settings import INPUTS, Settings
from stream.state.keys import RedisKeys
from stream.state.namespace import Namespace
from stream.tools.reset import reset
from tests.waiting import wait_for

PEERS_PYTHON = ".cache/peers/bin/python"
FRAUDLINE = [sys.executable, "-m", "fraudline"]
# A child's peak memory starts at its parent's, so the parent must be a small process.
_TIMER = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


@contextmanager
def namespace(inputs: Settings | None = None):
    """A fresh namespace, which may read another's input topics. It is cleared afterwards."""
    shared = {f"{topic}_topic": inputs.topic(topic) for topic in INPUTS} if inputs else {}
    settings = Settings(namespace=f"b{uuid.uuid4().hex[:4]}", **shared)
    ensure_topics(settings)
    try:
        yield settings
    finally:
        # A peer may stay in its group for a while after its end, and then the group is left behind.
        admin = kafka.admin(settings)
        admin.delete_consumer_groups([settings.group_id])[settings.group_id].exception()
        space = Namespace(settings.model_copy(update={"group": "nobody"}))
        space.redis.delete(RedisKeys(settings.namespace).named("workers"))
        reset(space)


def environment(settings: Settings, **more):
    given = settings.model_dump(exclude_none=True)
    return os.environ | {f"FRAUDLINE_{name.upper()}": str(value) for name, value in given.items()} | more


class Contender:
    def __init__(self, command, settings: Settings, bundle, **env):
        self.command, self.settings, self._bundle, self._env = command, settings, bundle, env

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.log = Path(self._folder.name, "log")
        with self.log.open("wb") as log:
            env = environment(
                self.settings, BUNDLE=str(self._bundle), OMP_NUM_THREADS="1", TMPDIR=self._folder.name
            )
            self.process = psutil.Popen(
                self.command, env=env | self._env, stdout=log, stderr=subprocess.STDOUT
            )
        self._reader = kafka.consumer(self.settings)
        self._scores = kafka.partitions(self._reader, [self.settings.topic("scores")])
        return self

    def __exit__(self, *_):
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        if psutil.wait_procs([self.process], 10)[1]:
            self.process.kill()
        self._reader.close()
        self._folder.cleanup()

    def wait(self, condition, what, seconds=600):
        def alive_and():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_for(alive_and, what, seconds)

    def says(self, words):
        self.wait(lambda: words in self.log.read_text(), f'"{words}"')

    def cpu(self):
        return sum(self.process.cpu_times()[:2])

    def scored(self):
        return sum(kafka.offsets_at(self._reader, self._scores, OFFSET_END).values())

    def metric(self, name):
        """A worker's metric, by its one label."""
        address = re.search(r"(http://\S+)/healthz", self.log.read_text())[1]
        with urllib.request.urlopen(f"{address}/metrics") as page:
            found = re.findall(rf'^fraudline_{name}(?:{{\w+="(.*)"}})? (\S+)$', page.read().decode(), re.M)
        return {label: float(value) for label, value in found}


def worker(settings, bundle):
    return Contender([*FRAUDLINE, "serve", "--bundle", str(bundle)], settings, bundle)


def timed(command, env=None):
    """Seconds, CPU seconds and peak megabytes of a command."""
    done = subprocess.run([sys.executable, "-c", _TIMER, *map(str, command)], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    seconds, cpu, peak = map(float, done.stdout.split())
    return seconds, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10)


def spread(values, digits=1):
    """The median, with the least and the greatest."""
    low, middle, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
