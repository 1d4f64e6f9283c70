"""What a FILE names: a table with perhaps its identities beside it, or an archive."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from features.profile import Profile
from ingest.archive.address import archive_at
from ingest.files.formats import Format
from ingest.files.locations import Location, find

if TYPE_CHECKING:
    from ingest.archive.past import Past


@dataclass(frozen=True)
class Sources:
    transactions: Location | Format
    identities: Location | Format | None
    archive: Past | None = None


def open_archive(path: Path, profile: Profile | None = None) -> Past | None:
    if not (address := archive_at(path)):
        return None
    from ingest.archive.past import Past  # Few commands need Delta Lake.

    return Past(address, profile)


def find_sources(path: Path, identity: Path | None, profile: Profile | None = None) -> Sources:
    if past := open_archive(path, profile):
        beside = past.identities() if past.profile.identity else None
        return Sources(past.transactions(), find(identity, "identity")[0] if identity else beside, past)
    location, twin = find(path)
    return Sources(location, find(identity, "identity")[0] if identity else twin)
