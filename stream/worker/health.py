"""Whether the worker is doing its job, as /healthz and /readyz report it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

STALLED_AFTER = 60.0
REJECT_RUN = 1000
"""So many rejected transactions in a row mean a broken producer, and not a few bad messages."""


@dataclass
class Health:
    progressed: float = field(default_factory=time.monotonic)
    """When the loop last finished a turn, be it a batch, an idle check or a retry."""
    rejected_in_a_row: int = 0
    waiting_for: str | None = "The worker is starting."
    outages: dict[str, str] = field(default_factory=dict)
    """By the part of the worker that met them."""

    _long_task: str | None = None

    @contextmanager
    def long_task(self, what: str) -> Iterator[None]:
        """For work that grows with the state. A restart would only begin it again, so it is no stall."""
        self._long_task = what
        try:
            yield
        finally:
            self.progressed, self._long_task = time.monotonic(), None

    def faults(self) -> list[str]:
        """What waiting will not cure."""
        faults = []
        if (idle := time.monotonic() - self.progressed) > STALLED_AFTER and not self._long_task:
            faults.append(f"The worker has made no progress for {idle:.0f} s.")
        if self.rejected_in_a_row >= REJECT_RUN:
            faults.append(
                f"The last {self.rejected_in_a_row:,} transactions were all rejected. "
                "See `fraudline dead-letters summary`."
            )
        return faults

    def obstacles(self) -> list[str]:
        """Everything that keeps the worker from scoring now."""
        return [
            *self.faults(),
            *dict.fromkeys(list(self.outages.values())),
            *filter(None, [self._long_task or self.waiting_for]),
        ]
