"""A date and time as people, spreadsheets, databases and Java write it, in seconds since 1970."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from features.values import MISSING

DateOrder = Literal["dmy", "mdy", "ymd"]
"""Where the day, month and year stand in a date such as 01/02/24."""

SERIAL_START = datetime(1899, 12, 30)
"""A spreadsheet's day 0."""
SERIAL_DATES = range(32874, 58441)
"""Its days from 1990 to 2060."""

_EPOCH = datetime(1970, 1, 1)
_EXPECTED = "expected a date and time such as 2018-04-01 13:30:00. State another form with time_pattern"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_HOURS_AHEAD = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
    "MSK": 3,
    "SAST": 2,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
}
"""CST and IST are left out, since each stands for several zones."""

_SHORT_DATE = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?![\d.])")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_TIME_AND_ZONE = (
    r"(?:[ T,]+(?P<hour>\d\d?)(?:[: ](?P<minute>\d\d?)(?:[: ](?P<second>\d\d?(?:[.,]\d+)?))?)?"
    r"\s?(?P<half>[AP]M(?![a-z]))?)?"
    r" ?(?:(?:UTC|GMT)?(?P<offset>[-+]\d\d?)(?::?(?P<offset_minutes>\d\d))?)?"
    r" ?\[?(?P<zone>[A-Z]+(?:/[\w/+-]+)?)?\]?"
)
_FORMS = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?" + date + _TIME_AND_ZONE, re.IGNORECASE)
    for date in (
        r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
        r"(?P<year>\d{4})[-/. ](?P<month>\d\d?)[-/. ](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<day>\d\d?)[- /]{_MONTH}[- /](?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]
_PACKED = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class EitherOrder(ValueError):
    def __init__(self) -> None:
        super().__init__(
            'in which the day or the month may come first. Set date_order = "dmy" or "mdy" in the profile'
        )


@dataclass(frozen=True)
class Dates:
    order: DateOrder | None = None
    pattern: str | None = None
    """For `strptime`. It is tried before the usual forms."""
    zone: str = "UTC"
    """That of a time which names none."""

    def read(self, value: object) -> float:
        """NaN if it is missing. Raises ValueError."""
        value = value.strip() if isinstance(value, str) else value
        if value is None or value != value or (isinstance(value, str) and _is_missing(value)):
            return math.nan
        try:
            moment = self._moment(value)
            if moment.tzinfo is None and self.zone == "UTC":
                return (moment - _EPOCH).total_seconds()
            return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.zone))).timestamp()
        except _Explained, EitherOrder:
            raise
        except ValueError, TypeError, OverflowError:
            raise ValueError(_EXPECTED) from None

    def _moment(self, value: object) -> datetime:
        if isinstance(value, list) and 3 <= len(value) <= 7:  # Jackson's, which may end with nanoseconds.
            return datetime(*value[:6]) + timedelta(microseconds=sum(value[6:]) / 1000)
        text = str(value)
        if self.pattern:
            with suppress(ValueError):
                return datetime.strptime(text, self.pattern)
        if text[4:5] == "-":
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        if re.fullmatch(r"\d+(\.\d+)?([eE]\+?\d+)?", text):
            return _from_number(text.removesuffix(".0"))
        for form in _FORMS if len(text) < 100 else ():
            if parts := form.fullmatch(text):
                return self._from_parts(parts.groupdict())
        return datetime.fromisoformat(text)

    def _from_parts(self, parts: dict[str, str]) -> datetime:
        year, month, day = self._short_date(parts) if "first" in parts else _long_date(parts)
        hour = int(parts["hour"] or 0)
        if parts["half"] and hour <= 12:
            hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
        second, fraction = divmod(float((parts["second"] or "0").replace(",", ".")), 1)
        year += 0 if year >= 100 else 2000 if year < 50 else 1900
        moment = datetime(year, month, day, hour, int(parts["minute"] or 0), int(second))
        return (moment + timedelta(seconds=fraction)).replace(tzinfo=self._zone_of(moment, parts))

    def _short_date(self, parts: dict[str, str]) -> tuple[int, int, int]:
        first, middle, last = int(parts["first"]), int(parts["month"]), int(parts["year"])
        if self.order == "ymd" and last < 100:
            return first, middle, last
        order = self.order or ("dmy" if parts["mark"] == "." or first == middle else _shown(first, middle))
        if order not in ("dmy", "mdy"):
            raise EitherOrder
        day, month = (first, middle) if order == "dmy" else (middle, first)
        if month > 12:
            raise _Explained(f'which is no date in the order "{order}" (date_order)')
        return last, month, day

    def _zone_of(self, moment: datetime, parts: dict[str, str]) -> tzinfo | None:
        if offset := parts["offset"]:
            minutes = int(offset[0] + (parts["offset_minutes"] or "0"))
            return timezone(timedelta(hours=int(offset), minutes=minutes))
        if not (name := parts["zone"]):
            return None
        for own in (moment.replace(tzinfo=ZoneInfo(self.zone), fold=fold) for fold in (0, 1)):
            if own.tzname() == name:
                return timezone(own.utcoffset() or timedelta())
        if name.upper() in _HOURS_AHEAD:
            return timezone(timedelta(hours=_HOURS_AHEAD[name.upper()]))
        with suppress(LookupError, OSError):
            return ZoneInfo(name)
        raise _Explained('whose zone is unknown or one of several. Set time_zone, such as "America/Chicago"')


class _Explained(ValueError):
    """Its text says more than that a date was expected."""


def _is_missing(text: str) -> bool:
    return text in MISSING or text.startswith("0000-00-00")  # MySQL's date that is missing.


def _long_date(parts: dict[str, str]) -> tuple[int, int, int]:
    month = parts["month"].lower()
    return int(parts["year"]), _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(parts["day"])


def _from_number(text: str) -> datetime:
    """From 1990 to 2100, a number's size tells whether it counts days, seconds or parts of a second."""
    number = float(text)
    if int(number) in SERIAL_DATES:
        return SERIAL_START + timedelta(milliseconds=round(number * 86_400_000))
    for per_second in (1, 1e3, 1e6, 1e9):
        if 6.3e8 <= number / per_second <= 4.11e9:
            return datetime.fromtimestamp(number / per_second, UTC)
    return datetime.strptime(text, _PACKED.get(len(text), ""))


def _shown(first: int, middle: int) -> DateOrder | None:
    return "dmy" if first > 12 else "mdy" if middle > 12 else None


def short_dates(values: Iterable[object]) -> set[tuple[str, ...]]:
    """The three parts of each date of the form 01/02/2024 or 1-2-24."""
    return {found.groups() for value in values if (found := _SHORT_DATE.match(str(value)))}


def order_among(dates: set[tuple[str, ...]]) -> DateOrder | None:
    """The order that most of these `short_dates` show, if any shows one."""
    shown = [order for first, middle, _ in dates if (order := _shown(int(first), int(middle)))]
    return max(sorted(set(shown)), key=shown.count) if shown else None


def year_may_be_first(dates: set[tuple[str, ...]]) -> bool:
    """As in 24/03/13 and 24/03/14, where the last part changes more than the first."""
    firsts, middles, lasts = ({date[at] for date in dates} for at in range(3))
    could_be_days = all(len(part) == 2 and int(part) <= 31 for part in firsts | lasts)
    return len(firsts) < len(lasts) and could_be_days and all(int(part) <= 12 for part in middles)
