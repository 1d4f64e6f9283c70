"""What the pages and the background jobs share, and the loop that keeps a job going through outages."""

import logging
import sqlite3
import threading
from collections.abc import Callable

import msgspec
from confluent_kafka import KafkaException

from features.clock import Clock
from features.errors import Failure
from features.profile import Profile
from review.holds import Holds
from review.store.database import Database, fact, set_fact
from review.tasks import Tasks
from stream.errors import OUTAGES
from stream.settings import Settings
from stream.state.namespace import Namespace

log = logging.getLogger(__name__)


class Desk:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.namespace = Namespace(settings)
        self.stopping, self.holds, self.tasks = threading.Event(), Holds(), Tasks()
        self.troubles: dict[str, str] = {}
        """What is not working, and why. Every page shows it."""
        with database.read() as db:
            stored = fact(db, "profile")
        self.profile = msgspec.json.decode(stored, type=Profile) if stored else None

    @property
    def clock(self) -> Clock:
        return self.profile.clock if self.profile else Clock("seconds")

    @property
    def is_dated(self) -> bool:
        return self.clock.dated

    def follow_profile(self, working: Callable[[], None]) -> None:
        """Keep a copy of the workers' profile, so that labels can be written while Redis is down."""
        while not self.stopping.is_set():
            profile = self.namespace.profile()
            if profile is not None and profile != self.profile:
                with self.database.write() as db:
                    set_fact(db, "profile", msgspec.json.encode(profile))
                self.profile = profile
            self.namespace.note_desk(self.database.path)
            working()
            self.stopping.wait(2 if profile else 0.5)

    def keep_running(self, job: Callable[[Callable[[], None]], None], trouble: str) -> threading.Thread:
        """Run the job in a thread, again after each failure. It calls its argument whenever all is well."""

        def working() -> None:
            if self.troubles.pop(trouble, None) is not None:
                log.warning("Recovered from: %s", trouble)

        def run() -> None:
            while not self.stopping.is_set():
                try:
                    job(working)
                except Exception as error:
                    if self.stopping.is_set():
                        return
                    cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
                    if trouble not in self.troubles:
                        foreseen = isinstance(error, (Failure, sqlite3.Error, *OUTAGES))
                        log.warning("%s %s", trouble, cause, exc_info=not foreseen)
                    self.troubles[trouble] = cause
                    self.stopping.wait(1)

        # A client that is waiting for a dead server must not hold up the exit.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread
