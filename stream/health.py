"""Whether the worker is doing its job, as /healthz and /readyz report it."""

import time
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

    def faults(self) -> list[str]:
        """What waiting will not cure."""
        faults = []
        if (idle := time.monotonic() - self.progressed) > STALLED_AFTER:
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
            *filter(None, [self.waiting_for]),
        ]
