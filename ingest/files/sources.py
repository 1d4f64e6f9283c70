"""What a FILE names: a table with perhaps its identities beside it, or an archive."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from features.profile import Profile
from ingest.archive.address import archive_at
from ingest.files.formats import Format
from ingest.files.locations import Files, Found, find, paths_of

if TYPE_CHECKING:
    from ingest.archive.past import Past


@dataclass(frozen=True)
class Sources:
    transactions: Found | Format
    identities: Found | Format | None
    archive: Past | None = None


def open_archive(files: Files, profile: Profile | None = None) -> Past | None:
    first, *others = paths_of(files)
    if others or not (address := archive_at(first)):
        return None
    from ingest.archive.past import Past  # Few commands need Delta Lake.

    return Past(address, profile)


def find_sources(files: Files, identity: Path | None, profile: Profile | None = None) -> Sources:
    if past := open_archive(files, profile):
        beside = past.identities() if past.profile.identity else None
        return Sources(past.transactions(), find(identity, "identity")[0] if identity else beside, past)
    transactions, twin = find(files)
    return Sources(transactions, find(identity, "identity")[0] if identity else twin)
