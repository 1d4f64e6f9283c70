"""Who is working on which case. A hold only advises, so it is kept in memory."""

import threading
import time
from collections.abc import Callable

HOLD_SECONDS = 300
"""After the case was last on its analyst's screen."""
_SKIP_SECONDS = 1800


class Holds:
    """An analyst holds at most one case."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._lock = now, threading.RLock()
        self._held: dict[str, tuple[int, float]] = {}
        self._skipped: dict[tuple[str, int], float] = {}

    def holders(self) -> dict[int, str]:
        with self._lock:
            self._held = {analyst: own for analyst, own in self._held.items() if own[1] > self._now()}
            return {case: analyst for analyst, (case, _) in self._held.items()}

    def hold(self, analyst: str, case: int, renewing: bool = False) -> str | None:
        """Returns who has it. A page that is still open does not take its analyst from another case."""
        with self._lock:
            holder = self.holders().get(case)
            is_elsewhere = renewing and holder is None and analyst in self._held
            if not analyst or is_elsewhere:
                return holder
            if holder in (None, analyst):
                self._held[analyst] = case, self._now() + HOLD_SECONDS
            elif not renewing:
                self._held.pop(analyst, None)
            return holder or analyst

    def take_next(
        self, analyst: str, skipping: int, first_except: Callable[[set[int]], int | None]
    ) -> int | None:
        """Holds the first case that nobody has. Those that the analyst has skipped lately come last."""
        with self._lock:
            self._skipped = {key: until for key, until in self._skipped.items() if until > self._now()}
            self._held.pop(analyst, None)
            taken, skipped = (
                {skipping, *self.holders()},
                {case for who, case in self._skipped if who == analyst},
            )
            if not (case := first_except(taken | skipped)):
                self._skipped = {key: until for key, until in self._skipped.items() if key[0] != analyst}
                case = first_except(taken)
            self._skipped[analyst, skipping] = self._now() + _SKIP_SECONDS
            if case:
                self.hold(analyst, case)
            return case

    def release(self, analyst: str) -> None:
        with self._lock:
            self._held.pop(analyst, None)
