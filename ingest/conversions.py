"""What becomes of a text as it is read: a secret is hashed or gives up a part, and a date becomes seconds."""

import math
import re
from collections.abc import Callable
from functools import partial

from features.clock import Clock
from features.dates import SERIAL_DATES
from features.expressions.checker import Reading
from features.expressions.functions import FUNCTIONS, network
from features.profile import Profile, Schema
from features.values import conceal, is_concealed

_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")


def conversion(
    profile: Profile, clock: Clock, schema: Schema, column: str
) -> Callable[[str], str | None] | None:
    """For a text column of the schema. It raises ValueError for a text that cannot be right."""
    if not (reading := schema.readings.get(column)):
        return conceal if column in profile.secret else None
    if reading.function == "text":
        return None
    if reading.function == "timestamp":
        return partial(_seconds, clock)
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
    if not is_number or (clock.dated and _PACKED_DATE.fullmatch(text)):
        seconds = clock.dates.read(text)
    elif not clock.dated:
        seconds = clock.read(text)
    elif 0 < abs(number := float(text)) < 1e6 and clock.format in ("spreadsheet", "datetime"):
        seconds = clock.read(text) if int(number) in SERIAL_DATES else Clock("spreadsheet").seconds(number)
    else:
        seconds = number / next((unit for unit in (1e9, 1e6, 1e3) if abs(number) > 1e7 * unit), 1)
    return None if math.isnan(seconds) else repr(seconds)
