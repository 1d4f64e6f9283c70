"""What becomes of a text as it is read: a secret is hashed or gives up a part, and a date becomes seconds."""

from collections.abc import Callable
from functools import partial

from features.clock import Clock
from features.expressions.functions import FUNCTIONS
from features.profile import Profile
from features.values import conceal, is_concealed, number_of
from ingest.files.notations import plain_date

_ISO = Clock("datetime")


def conversion(profile: Profile, column: str) -> Callable[[str], str | None] | None:
    """For a text column of the schema. It raises ValueError for a text that cannot be right."""
    if not (reading := profile.definitions.readings.get(column)):
        return conceal if column in profile.secret else None
    if reading.function == "timestamp":
        return partial(_seconds, profile.clock)
    cut = FUNCTIONS[reading.function].call
    return lambda text: None if is_concealed(text) else cut(text, *reading.arguments)


def _seconds(clock: Clock, text: str) -> str:
    """A number is in the unit of the transactions' own time."""
    if text.removeprefix("-").replace(".", "", 1).isdigit():
        return repr(clock.seconds(number_of(text)))
    try:
        return repr(_ISO.read(text))
    except ValueError:
        return repr(_ISO.read(plain_date(text)))
