"""A namespace's archive, by its settings."""

from features.errors import BadInput
from features.profile import Profile
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from scoring.rules.rulebook import Rulebook
from stream.settings import Settings
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.state.rules import Rules


def archive_of(settings: Settings) -> Archive | None:
    """None if FRAUDLINE_ARCHIVE is not set. Raises BadInput if it is another namespace's."""
    if not settings.archive:
        return None
    address = Address.of(settings.archive)
    if "://" in settings.archive and not address.is_on_s3:
        raise BadInput("FRAUDLINE_ARCHIVE must be a folder, or an address that starts with s3://.")
    (archive := Archive(address)).check_owner(settings.namespace, None)
    return archive


def required_archive(settings: Settings) -> Archive:
    if not (archive := archive_of(settings)):
        raise BadInput("Set FRAUDLINE_ARCHIVE to a folder, or to an address such as s3://bucket/fraud.")
    return archive


def served_profile(namespace: Namespace) -> Profile | None:
    """Workers note theirs, so the bundle is opened only before any has run."""
    if profile := namespace.profile():
        return profile
    return manifest.profile if (manifest := Models(namespace).served_manifest()) else None


def columns_of_rules(namespace: Namespace, profile: Profile) -> list[str]:
    """These are archived though the profile ignores them, or the rules could not be backtested."""
    return list(Rulebook(Rules(namespace).in_force(), profile, profile.schema()).columns)
