"""Work that takes longer than a page may, such as a backtest. The page asks again until it is done."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from features.errors import Failure
from stream.errors import OUTAGES, describe_outage

log = logging.getLogger(__name__)

_KEPT_SECONDS, _PATIENCE = 120, 0.3
_REST = 10
"""A result is fresh for so many times as long as it took."""


@dataclass
class Task:
    """With neither a result nor a failure, it is still running."""

    result: object = None
    failure: str = ""
    stale_at: float = math.inf
    ended: threading.Event = field(default_factory=threading.Event)


class Tasks:
    """They run one at a time."""

    def __init__(self) -> None:
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._tasks: dict[Hashable, Task] = {}

    def get(self, key: Hashable, work: Callable[[], object]) -> Task:
        """Starts the work, unless this key's is running or is fresh. The last result stands meanwhile."""
        with self._lock:
            now = time.monotonic()
            self._tasks = {
                own: task for own, task in self._tasks.items() if now < task.stale_at + _KEPT_SECONDS
            }
            if (last := self._tasks.get(key, Task(stale_at=0))).stale_at > now:
                return replace(last)
            task = self._tasks[key] = Task(last.result, last.failure)
        # A daemon, so that it does not hold up the desk's exit.
        threading.Thread(target=self._run, args=(task, work), daemon=True).start()
        task.ended.wait(_PATIENCE)
        return replace(task)

    def _run(self, task: Task, work: Callable[[], object]) -> None:
        began = time.monotonic()
        try:
            with self._turn:
                task.result, task.failure = work(), ""
        except OUTAGES as error:
            task.failure = describe_outage(error)[1]
        except Failure as error:
            task.failure = str(error)
        except Exception:
            log.exception("A task failed.")
            task.failure = "The desk failed at this. Its log has the cause."
        task.stale_at = time.monotonic() + _REST * (time.monotonic() - began)
        task.ended.set()
