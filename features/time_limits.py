"""Which times can be right, given the training rows, the stream so far and today's date.

Seconds sent for milliseconds land in 1970, and the reverse lands centuries ahead. A mistyped year lands
closer, and shows only against the stream's own time. A profile's `time_range` replaces all of this.
"""

import math
from dataclasses import dataclass, replace

from features.clock import DAY
from features.profile import Profile
from features.rows import Doubles

JUMP = 360.0 * DAY
"""How much further the stream's time may move than the wall clock did. A mistyped year is just past it."""
_FAR = 20 * 365.0 * DAY
_FUTURE = 90.0 * DAY
"""Room for a wrong clock, and for a label that is sent before it falls due."""


@dataclass(frozen=True)
class TimeLimits:
    earliest: float = -math.inf
    latest: float = math.inf
    reach: float = math.inf
    """How far the next transaction may go. Each one that passes lets the following go `jump` beyond it."""
    reach_once_begun: float = math.inf
    jump: float = math.inf
    dated: bool = False

    def outliers(self, times: Doubles, sent: Doubles) -> list[int]:
        """The places of the times that cannot be right, in a batch that came in this order."""
        reach, furthest, found = self.reach, self.reach_once_begun, []
        if not len(times) or self.earliest <= times.min() <= times.max() <= min(furthest, self.latest):
            return []
        for row, time in enumerate(times.tolist()):
            # Live traffic is right, however old all that came before it.
            if self.earliest <= time <= self.latest and (time <= reach or self._is_live(time, sent[row])):
                reach = furthest = max(furthest, time + self.jump)
            else:
                found.append(row)
        return found

    def allow_report(self, time: float) -> bool:
        return self.earliest <= time <= self.latest

    def _is_live(self, time: float, sent: float) -> bool:
        return self.dated and -DAY <= sent - time <= 30 * DAY

    def after(self, stream_time: float, idle: float) -> TimeLimits:
        """For a stream that reached `stream_time` so many seconds ago."""
        reach = max(self.reach_once_begun, stream_time + max(idle, 0) + self.jump)
        untrained = self.dated and self.earliest == -math.inf
        earliest = stream_time - _FAR if untrained else self.earliest
        return replace(self, earliest=earliest, reach=reach, reach_once_begun=reach)


def time_limits(
    profile: Profile, trained: tuple[float, float] | None, now: float, jump: float = JUMP
) -> TimeLimits:
    """For a file, or a stream that has not begun. `trained` is the span of the model's training rows."""
    if profile.time_range:
        return TimeLimits()
    dated = profile.clock.dated
    if not trained:  # The first transaction then tells where the stream stands.
        return TimeLimits(-math.inf, now + _FUTURE if dated else math.inf, math.inf, -math.inf, jump, dated)
    first, last = trained
    # Made-up data may lie in the future, and then today says nothing.
    if dated and last <= now + DAY:
        return TimeLimits(first - _FAR, now + _FUTURE, math.inf, last + jump, jump, dated)
    return TimeLimits(first - _FAR, math.inf, last + max(_FAR, jump), last + jump, jump, dated)
