"""Counts what a worker scores into the drift window, and shows the window's readings as metrics."""

import logging
import threading
from collections import deque

import numpy as np

from features.observed import Values
from features.rows import Doubles
from scoring.drift import WINDOW, Binner, Reading
from scoring.scorer import Scored, Scorer
from stream.state.drift import BLOCK, add_blocks, read_window
from stream.state.namespace import Namespace
from stream.worker import metrics

log = logging.getLogger(__name__)


class DriftWatch:
    """`add` only holds on to a batch. `flush` counts on another thread, and at most one window each time.

    So the cost is the same at any batch size, and stops growing once a worker fills a window a second.
    """

    def __init__(self, scorer: Scorer, namespace: Namespace) -> None:
        self._manifest, self._namespace = scorer.manifest, namespace
        self._binner = Binner(reference, scorer.catalog) if (reference := scorer.manifest.reference) else None
        self._lock = threading.Lock()
        self._held: deque[tuple[Values, Doubles]] = deque()
        self._rows = 0
        self._rest: list[np.ndarray] = []
        """The cells of the rows that did not fill a block."""
        self._named: set[str] | None = None

    def add(self, scored: Scored) -> None:
        with self._lock:
            self._held.append((scored.values, scored.decisions.scores))
            self._rows += len(scored.decisions.scores)
            while self._rows > WINDOW and self._rows - len(self._held[0][1]) >= WINDOW:
                self._rows -= len(self._held.popleft()[1])

    def flush(self) -> None:
        """Adds the full blocks to the window, and puts its readings in the metrics. Raises Redis's errors."""
        if self._named is None:
            self._named = set()
            for gauge in (metrics.DRIFT, metrics.DRIFTED):
                gauge.clear()
        if not self._binner:
            return
        if blocks := self._count(self._binner):
            add_blocks(self._namespace, self._manifest.id, blocks)
        # An idle worker looks again only to see a finding clear, which other workers' traffic may do.
        if blocks or self._named:
            self._report(read_window(self._namespace, self._manifest).readings, self._named)

    def _count(self, binner: Binner) -> list[bytes]:
        with self._lock:
            if self._rows + sum(rest.shape[1] for rest in self._rest) < BLOCK:
                return []
            held, self._held, self._rows = self._held, deque(), 0
        numbers, codes, scores = (
            np.concatenate(parts)[-WINDOW:]
            for parts in zip(*((values.numbers, values.codes, own) for values, own in held), strict=True)
        )
        marks = np.hstack([*self._rest, binner.of(Values(numbers, codes), scores)]).view(np.uint8)
        whole = marks.shape[1] // BLOCK * BLOCK
        self._rest = [marks[:, whole:].astype(np.bool_)]
        counts = marks[:, :whole].reshape(len(marks), -1, BLOCK).sum(axis=2, dtype=np.uint8)
        return [block.tobytes() for block in counts.T]

    def _report(self, readings: list[Reading], named: set[str]) -> None:
        drifted = [reading for reading in readings if reading.drifted]
        metrics.DRIFTED.clear()
        for reading in drifted:
            metrics.DRIFTED.labels(reading.column, reading.check).set(1)
        for reading in readings:
            metrics.DRIFT.labels(reading.column, reading.check).set(reading.live)
        self._named = {reading.column for reading in drifted}
        if new := sorted(self._named - named):
            log.warning("Drift in %s. See `fraudline model drift`.", ", ".join(new))
