"""What the topics hold now, as an archive that is gone afterwards. It joins more than memory would hold."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from features.errors import BadInput
from features.profile import Profile
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from stream.archive.follower import Follower
from stream.clients.kafka import reach
from stream.settings import Topic
from stream.state.namespace import Namespace


@contextmanager
def scratch_archive(
    namespace: Namespace, profile: Profile, topics: Collection[Topic], folder: Path | None = None
) -> Iterator[tuple[Archive, Follower]]:
    """It keeps the ignored columns too. The follower has done its work, and holds the tallies."""
    settings = namespace.settings
    existing = reach(settings)[1].topics  # Reading a missing topic could make the broker create it.
    for name in sorted(set(map(settings.topic, topics)) - set(existing)):
        raise BadInput(f"There is no topic {name}. Check the namespace's name, and that it has been served.")
    letters: list[Topic] = ["dead-letters"] if settings.topic("dead-letters") in existing else []
    with tempfile.TemporaryDirectory(prefix="fraudline-", dir=folder) as scratch:
        (archive := Archive(Address(scratch))).claim(settings.namespace, profile)
        with closing(Follower(namespace, archive, [*topics, *letters], profile.ignored)) as follower:
            follower.catch_up()
        yield archive, follower
