"""The desk's SQLite file: its schema version, its namespace, and transactions from any thread."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from sqlite3 import Connection
from typing import Any

from features.errors import BadInput

SCHEMA_VERSION = 2
SCHEMA = Path(__file__).with_name("schema.sql").read_text("utf-8")
_APPLICATION = int.from_bytes(b"frdl")


def default_path(namespace: str) -> Path:
    return Path(f"{namespace}-review.sqlite")


class Database:
    def __init__(self, path: Path, namespace: str) -> None:
        """Makes the file if need be. Raises BadInput, and changes nothing, if it is not this namespace's."""
        self.path = path
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        # SQLite's own wait polls, so an analyst could lose every turn to a stream of alerts.
        self._turn = threading.Lock()
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)
            with closing(self._connect()) as db:
                self._prepare(db, namespace)
            # One connection writes, since another's write would empty its cache.
            self._writer = self._connect()
            self._writer.execute("PRAGMA cache_size = -200000")
            # A batch touches the same index pages as the last, so rarer checkpoints copy far fewer.
            self._writer.execute("PRAGMA wal_autocheckpoint = 40000")
        except (OSError, sqlite3.Error) as error:
            raise BadInput(f"Cannot use {path} as the desk's database: {error}.") from None

    def _prepare(self, db: Connection, namespace: str) -> None:
        if not one(db, "SELECT count(*) FROM sqlite_master"):
            db.executescript(f"BEGIN IMMEDIATE; {SCHEMA}")
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            set_fact(db, "namespace", namespace)
            db.commit()
        if one(db, "PRAGMA application_id") != _APPLICATION:
            fault = "belongs to another program"
        elif (version := one(db, "PRAGMA user_version")) not in (1, SCHEMA_VERSION):
            fault = f"has schema version {version}, and this fraudline reads version {SCHEMA_VERSION}"
        elif (owner := fact(db, "namespace")) != namespace:
            fault = f'holds the cases of namespace "{owner}", not "{namespace}"'
        else:
            db.execute("PRAGMA journal_mode = WAL")
            if version == 1:
                from review.store.migration import from_version_1  # It needs the modules that need this one.

                from_version_1(db)
            return
        raise BadInput(f"{self.path} {fault}. Name another file with --database.")

    def _connect(self) -> Connection:
        db = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA synchronous = FULL")
        return db

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One unchanging view of the data. It never waits for a writer."""
        try:
            db = self._idle.get_nowait()
        except Empty:
            db = self._connect()
        try:
            with db:
                db.execute("BEGIN")
                yield db
        finally:
            self._idle.put(db)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All of the block's changes are on disk when it ends, or none if it raises."""
        with self._turn, self._writer as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        with self._turn:
            self._writer.close()


def first(db: Connection, query: str, *values: object) -> sqlite3.Row | None:
    return next(db.execute(query, values), None)


def one(db: Connection, query: str, *values: object) -> Any:
    """The first value of the first row, or None."""
    return row[0] if (row := first(db, query, *values)) else None


def fact(db: Connection, name: str) -> Any:
    return one(db, "SELECT value FROM facts WHERE name = ?", name)


def set_fact(db: Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))
