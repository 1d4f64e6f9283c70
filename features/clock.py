"""Event time. Inside the program it is always seconds; users see it in their own column's form."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from features.dates import SERIAL_DATES, SERIAL_START, Dates
from features.errors import BadInput
from features.values import number_of

HOUR = 3600
DAY = 86400
GRACE = 30 * DAY
"""How long past their need things are kept, for a partition or a worker that lags."""

TimeFormat = Literal["seconds", "hours", "days", "epoch", "epoch_ms", "spreadsheet", "datetime"]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_EPOCH = date(1970, 1, 1)
_SERIAL_EPOCH = (_EPOCH - SERIAL_START.date()).days
_LONG_UNITS = {"hours": HOUR, "days": DAY}


def like_serial_dates(numbers: NDArray[np.float64]) -> bool:
    """Whether all could be a spreadsheet's days from 1990 to 2060. As seconds they span under 8 hours."""
    return bool(np.nanmin(numbers) >= SERIAL_DATES.start and np.nanmax(numbers) < SERIAL_DATES.stop)


def duration(text: str) -> float:
    """Seconds in "7d", "12h", "10m" and the like."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|[smhdw])|0", text.strip().lower()):
        return float(match[1]) * _UNITS[match[2]] if match[1] else 0.0
    raise BadInput(f'"{text}" is not a duration. Write a number and a unit, such as 7d, 12h, 10m or 30s.')


def describe_span(seconds: float) -> str:
    """A length of time in its largest fitting unit: "9 days", "1 hour"."""
    unit, size = "second", 1
    for larger in (("minute", 60), ("hour", HOUR), ("day", DAY)):
        unit, size = larger if seconds >= larger[1] else (unit, size)
    count = round(seconds / size)
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Clock:
    format: TimeFormat
    dates: Dates = field(default_factory=Dates)

    @property
    def dated(self) -> bool:
        """Whether second 0 is the start of 1970, and not of whatever the file counts from."""
        return self.format not in ("seconds", *_LONG_UNITS)

    def read(self, value: object) -> float:
        """Seconds, or NaN if missing. A dated clock takes a written date too. Raises ValueError."""
        if self.format == "datetime":
            return self.dates.read(value)
        try:
            return self.seconds(number_of(value))
        except ValueError:
            if not self.dated:
                raise
            return self.dates.read(value)

    def seconds[Numbers: (float, NDArray[np.float64])](self, numbers: Numbers) -> Numbers:
        """For the formats that are numbers."""
        if self.format == "spreadsheet":
            # To the millisecond, since a day's decimals seldom hit a whole second exactly.
            return ((numbers - _SERIAL_EPOCH) * (1000 * DAY) + 0.5) // 1 / 1000
        if self.format in _LONG_UNITS:
            return (numbers * (1000 * _LONG_UNITS[self.format]) + 0.5) // 1 / 1000
        return numbers / (1000 if self.format == "epoch_ms" else 1)

    def write(self, seconds: float) -> int | float | str:
        """The value that `read` turns into these seconds."""
        if self.format == "datetime":
            return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
        if self.format == "spreadsheet":
            return seconds / DAY + _SERIAL_EPOCH
        number = float(seconds) / _LONG_UNITS.get(self.format, 1)
        number = round(number * 1000, 3) if self.format == "epoch_ms" else number
        return int(number) if number.is_integer() else number

    def day(self, text: str) -> int:
        """The day number that a DAY option names. Day d holds the seconds from d * DAY up to the next."""
        try:
            return (date.fromisoformat(text) - _EPOCH).days if self.dated else int(text)
        except ValueError:
            expected = "a date such as 2018-06-15" if self.dated else "a day number such as 90"
            raise BadInput(f'"{text}" is not a day. With this time column, write {expected}.') from None

    def day_text(self, day: int) -> str:
        """A day as the user would type it."""
        return str(date.fromordinal(_EPOCH.toordinal() + day)) if self.dated else str(day)

    def describe(self, seconds: float) -> str:
        """A moment for people: "day 91 14:05:09" or "2018-06-15 14:05:09"."""
        day, rest = divmod(int(seconds), DAY)
        prefix = "" if self.dated else "day "
        return f"{prefix}{self.day_text(day)} {rest // HOUR:02}:{rest // 60 % 60:02}:{rest % 60:02}"
