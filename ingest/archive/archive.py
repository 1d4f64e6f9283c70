"""An archive: its tables, the notes that say whose it is, and the search for an id or a client."""

import time
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from features.catalog import fingerprint
from features.errors import BadInput
from features.profile import Profile
from ingest.archive.address import NOTES, Address
from ingest.archive.index import BUCKET, Index
from ingest.archive.layout import BATCH, DAY_OF, FORMAT, KEY, Name
from ingest.archive.table import ArchiveTable, Overtaken, among


class Owner(msgspec.Struct, frozen=True):
    format: int
    namespace: str
    fingerprint: str
    profile: Profile


class _Format(msgspec.Struct):
    format: int


def persistently[Result](change: Callable[[], Result]) -> Result:
    """Makes a change again for as long as other writers come first."""
    while True:
        try:
            return change()
        except Overtaken:
            time.sleep(np.random.default_rng().uniform(0, 0.2))


class Archive:
    """Its methods raise ArchiveFailure if the storage fails."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._tables: dict[str, ArchiveTable] = {}

    def __getitem__(self, name: Name) -> ArchiveTable:
        return self._table(name)

    def _table(self, name: str, partition: str = DAY_OF) -> ArchiveTable:
        if name not in self._tables:
            self._tables[name] = ArchiveTable(self.address.table(name), partition)
        return self._tables[name]

    @property
    def index(self) -> Index:
        return Index(self._table("index", BUCKET), self.profile)

    def refreshed(self) -> Archive:
        """Each table is read again when it is next used."""
        self._tables.clear()
        vars(self).pop("profile", None)
        return self

    def notes(self, kind: str) -> list[dict[str, Any]]:
        """The oldest first, each with its epoch second "at" and its JSON "note"."""
        found = (note for note in self._table(NOTES).read().to_pylist() if note["kind"] == kind)
        return sorted(found, key=lambda note: note[BATCH])

    def add_note(self, kind: str, note: object) -> None:
        row = {DAY_OF: 0, KEY: 0, "at": time.time(), "kind": kind, "note": msgspec.json.encode(note).decode()}
        persistently(lambda: self._table(NOTES).append(pa.Table.from_pylist([row])))

    def owner(self) -> Owner | None:
        """Raises BadInput for a format that this version does not know."""
        if not (notes := self.notes("owner")):
            return None
        if (found := msgspec.json.decode(notes[-1]["note"], type=_Format).format) != FORMAT:
            raise BadInput(
                f"The archive {self.address.root} has format version {found}, and this fraudline reads "
                f"version {FORMAT}. Upgrade fraudline."
            )
        return msgspec.json.decode(notes[-1]["note"], type=Owner)

    @cached_property
    def profile(self) -> Profile:
        """The latest that its namespace served. Raises BadInput if there is no archive."""
        if not (owner := self.owner()):
            raise BadInput(f"There is no archive at {self.address.root}. `fraudline archive` makes one.")
        return owner.profile

    def check_owner(self, namespace: str, profile: Profile | None) -> None:
        if not (owner := self.owner()):
            return
        cure = "Name another place in FRAUDLINE_ARCHIVE."
        if owner.namespace != namespace:
            raise BadInput(f"The archive {self.address.root} is that of namespace {owner.namespace}. {cure}")
        if profile and owner.fingerprint != fingerprint(profile):
            raise BadInput(
                f"The archive {self.address.root} was kept with other keys or another secret key. {cure}"
            )

    def check_secret_key(self) -> None:
        if (owner := self.owner()) and owner.fingerprint != fingerprint(owner.profile):
            raise BadInput(f"FRAUDLINE_SECRET_KEY is not the one with which {self.address.root} was kept.")

    def claim(self, namespace: str, profile: Profile) -> None:
        """Makes it if need be. Raises BadInput if it is another namespace's, or holds other keys."""
        if not self.address.is_on_s3:
            try:
                Path(self.address.root).mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise BadInput(f"Cannot make the archive {self.address.root}: {error.strerror}.") from None
        self.check_owner(namespace, profile)
        if (own := Owner(FORMAT, namespace, fingerprint(profile), profile)) != self.owner():
            self.add_note("owner", own)
        self.profile = profile

    def days_with(self, column: str, hashes: Collection[int], name: Name = "transactions") -> list[int]:
        """Those on which a table may have these values of KEY or of CLIENT."""
        if self[name].version < 0:
            return []
        newer = self[name].read([DAY_OF], f"{BATCH} > {self.index.done(name)} AND {among(column, hashes)}")
        return sorted(self.index.days_with(hashes).union(newer[DAY_OF].to_pylist() if len(newer) else ()))

    def rows_with(
        self,
        column: str,
        hashes: Collection[int],
        columns: list[str] | None = None,
        name: Name = "transactions",
    ) -> pa.Table:
        """By KEY or by CLIENT, at a cost that hardly grows with the archive."""
        where = f"{among(DAY_OF, self.days_with(column, hashes, name))} AND {among(column, hashes)}"
        return self[name].read(columns, where)
