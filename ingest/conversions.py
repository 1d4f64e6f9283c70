"""What becomes of a text as it is read: a secret is hashed or gives up a part, and a date becomes seconds."""

import math
import re
from collections.abc import Callable
from functools import partial

from features.clock import Clock
from features.expressions.checker import Reading
from features.expressions.functions import FUNCTIONS, network
from features.profile import Profile, Schema
from features.values import conceal, is_concealed, number_of
from ingest.files.notations import plain_date

_ZERO_DATE = "0000-00-00"
"""How MySQL writes a date that is missing."""
_ISO = Clock("datetime")
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def conversion(profile: Profile, schema: Schema, column: str) -> Callable[[str], str | None] | None:
    """For a text column of the schema. It raises ValueError for a text that cannot be right."""
    if not (reading := schema.readings.get(column)):
        return conceal if column in profile.secret else None
    if reading.function == "text":
        return None
    if reading.function == "timestamp":
        return partial(_seconds, profile.clock)
    return partial(_part_of_secret, reading)


def _part_of_secret(reading: Reading, text: str) -> str | None:
    """It never gives the last four characters of a text, or the last byte of an IPv4 address."""
    if is_concealed(text):
        return None
    arguments = reading.arguments
    if reading.function == "prefix":
        arguments = (min(*arguments, max(len(text) - 4, 0)),)
    elif arguments and "." in (network(text) or ""):
        arguments = (min(*arguments, 24),)
    part: str | None = FUNCTIONS[reading.function].call(text, *arguments)
    return part


def _seconds(clock: Clock, text: str) -> str | None:
    """A number counts from the transactions' own start. If that is 1970, its size tells its unit."""
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    if is_number and (clock.format == "seconds" or not _PACKED_DATE.fullmatch(text)):
        number = number_of(text)
        if clock.format == "seconds" or (clock.format == "spreadsheet" and abs(number) < 1e6):
            return repr(clock.seconds(number))
        return repr(number / (1e6 if abs(number) > 1e13 else 1e3 if abs(number) > 1e10 else 1))
    seconds = read_date(text)
    return None if math.isnan(seconds) else repr(seconds)


def read_date(value: object) -> float:
    """A date as people write it, in seconds, or NaN if it is missing. Raises ValueError."""
    if str(value).startswith(_ZERO_DATE):
        return math.nan
    try:
        return _ISO.read(value)
    except ValueError:
        return _ISO.read(plain_date(value))
