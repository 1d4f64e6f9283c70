"""Numbers and dates as people and spreadsheets write them, turned into what a program would write."""

import re
from collections.abc import Iterable
from typing import Literal

from features.values import number_of

DecimalMark = Literal[".", ",", None]
"""A decimal mark, or None where nothing tells which it is."""

_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_POINT = re.compile(r"[-+]?(\d*\.\d+|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+(\.\d+)?)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(\d*,\d+|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+(,\d+)?)([eE][-+]?\d+)?")
_GROUPING = re.compile(r"[.,' \xa0\u202f]")
_PLAIN_COMMA = re.compile(r"\s*-?\d+,\d+\s*")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = r"(?:[ T,]+(?P<hour>\d\d?)(?P<rest>:\d\d[-+:.,\d]*Z?))?(?: (?:UTC|GMT))?"
_DATES = [
    re.compile(date + _CLOCK, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        rf"(?P<day>\d\d?)[- ](?P<month>{'|'.join(_MONTHS)})[a-z]*[- ](?P<year>\d{{4}})",
    )
]
_EITHER_DATE = re.compile(r"\d\d?[-/]\d\d?[-/]\d{2,4}\b")


def mark_of(text: str) -> DecimalMark:
    """The decimal mark that this cell shows beyond doubt."""
    if _EITHER.fullmatch(text):
        return None
    if "." in text and _POINT.fullmatch(text):
        return "."
    return "," if "," in text and _COMMA.fullmatch(text) else None


def plain_number(value: object, mark: DecimalMark) -> object:
    """A number as people write it, "1.234,5", as a program does. Raises ValueError if it can be two."""
    if not isinstance(value, str):
        return value
    text = value.strip().replace("\u2212", "-")
    if either := _EITHER.fullmatch(text):
        if either[1] != mark:
            whole, part = text.replace(either[1], ""), text.replace(",", ".")
            raise ValueError(f"which can be {whole} or {part}. Save numbers without thousands separators")
        return text.replace(",", ".")
    for decimal, pattern in ((".", _POINT), (",", _COMMA)):
        if pattern.fullmatch(text):
            whole, found, part = text.partition(decimal)
            return _GROUPING.sub("", whole) + ("." if found else "") + part
    return text


def any_number(value: object) -> float:
    """One reading of a number, for callers that ask only whether it is one."""
    return number_of(plain_number(value, "," if "," in str(value) else "."))


def mark_among(values: Iterable[object], usual: DecimalMark) -> DecimalMark:
    """The decimal mark of these values, unless they disagree with each other or with their table's."""
    marks = {usual, *(mark_of(value.strip()) for value in values if isinstance(value, str))} - {None}
    return marks.pop() if len(marks) == 1 else None


def plain_text(value: object, mark: DecimalMark) -> object:
    """A number in a text column has the table's decimal mark too: "315,0" is the key 315."""
    commas = mark == "," and isinstance(value, str) and _PLAIN_COMMA.fullmatch(value)
    return str(value).replace(",", ".") if commas else value


def plain_date(value: object) -> object:
    """A date with one reading, "31.1.2024 9:05", in ISO 8601. Raises ValueError for the kind with two."""
    if not isinstance(value, str) or (len(value) == 19 and value[4] == value[7] == "-"):
        return value
    if _EITHER_DATE.match(text := value.strip()):
        raise ValueError("a form in which day or month may come first. Save dates as 2018-04-01 13:30:00")
    for pattern in _DATES:
        if parts := pattern.fullmatch(text):
            month = parts["month"].lower()
            month = str(_MONTHS.index(month) + 1) if month in _MONTHS else month
            clock = f" {parts['hour']:0>2}{parts['rest']}" if parts["hour"] else ""
            return f"{parts['year']}-{month:0>2}-{parts['day']:0>2}{clock}"
    return value
