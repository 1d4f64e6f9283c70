"""Charges the batch thread's time to named stages. A stage inside another counts only for itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prometheus_client import Counter

from stream.worker import metrics


@cache
def _counters(stage: str) -> tuple[Counter, Counter]:
    return metrics.STAGE_SECONDS.labels(stage), metrics.STAGE_CPU_SECONDS.labels(stage)


class _Stopwatch:
    def __init__(self) -> None:
        self._stage: str | None = None
        self._since = 0.0, 0.0

    def switch(self, stage: str | None) -> str | None:
        """Returns the stage that was running."""
        before, now = self._stage, (time.perf_counter(), time.thread_time())
        if before:
            seconds, cpu_seconds = _counters(before)
            seconds.inc(now[0] - self._since[0])
            cpu_seconds.inc(now[1] - self._since[1])
        self._stage, self._since = stage, now
        return before


_stopwatch = _Stopwatch()


@contextmanager
def stage(name: str) -> Iterator[None]:
    outer = _stopwatch.switch(name)
    try:
        yield
    finally:
        _stopwatch.switch(outer)
