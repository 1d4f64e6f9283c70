"""Which times can be right, given the training rows, the stream so far and today's date.

Seconds sent for milliseconds land in 1970, and the reverse lands centuries ahead. A mistyped year lands
closer, and shows only against the stream's own time. A profile's `time_range` replaces all of this.
"""

import math
from dataclasses import dataclass, replace

from features.clock import DAY
from features.profile import Profile
from features.rows import Doubles

Span = tuple[float, float]

JUMP = 360.0 * DAY
"""How much further the stream's time may move than the wall clock did. A mistyped year is just past it."""
_FAR = 20 * 365.0 * DAY
_TODAY = -30.0 * DAY, 1.0 * DAY


@dataclass(frozen=True)
class TimeLimits:
    earliest: float = -math.inf
    latest: float = math.inf
    """For the next transaction. Each one that passes lets the following go `jump` beyond it."""
    jump: float = math.inf
    once_begun: float = math.inf
    """What `latest` falls back to with the stream's first transaction."""
    today: Span = (math.inf, math.inf)
    """Live traffic is right, however old all that came before it."""

    def outliers(self, times: Doubles) -> list[int]:
        """The places of the times that cannot be right, in a batch that came in this order."""
        latest = self.latest
        if not len(times) or self.earliest <= times.min() <= times.max() <= min(latest, self.once_begun):
            return []
        found, reached = [], self.once_begun
        for row, time in enumerate(times.tolist()):
            if self.earliest <= time <= latest or self.today[0] <= time <= self.today[1]:
                latest = reached = max(reached, time + self.jump)
            else:
                found.append(row)
        return found

    def after(self, stream_time: float, idle: float) -> "TimeLimits":
        """For a stream that reached `stream_time` so many seconds ago."""
        latest = max(self.once_begun, stream_time + max(idle, 0) + self.jump)
        return replace(self, latest=latest, once_begun=latest)


def time_limits(profile: Profile, trained: Span | None, now: float, jump: float = JUMP) -> TimeLimits:
    """For a file, or a stream that has not begun. `trained` is the span of the model's training rows."""
    if profile.time_range or not trained:
        return TimeLimits()
    first, last = trained
    if profile.time_format == "seconds":
        return TimeLimits(first - _FAR, last + max(_FAR, jump), jump, last + jump)
    today = now + _TODAY[0], now + _TODAY[1]
    return TimeLimits(first - _FAR, max(last, now) + jump, jump, last + jump, today)
