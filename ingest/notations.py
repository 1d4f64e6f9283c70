"""Numbers as people and spreadsheets write them, turned into what a program would write."""

import re
from collections.abc import Iterable
from typing import Literal

from features.values import number_of

DecimalMark = Literal[".", ",", None]
"""A decimal mark, or None where nothing tells which it is."""

_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_POINT = re.compile(r"[-+]?(\d*\.\d+|[1-9]\d{0,2}(,\d\d)*([,' \xa0\u202f]\d{3})+(\.\d+)?)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(\d*,\d+|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+(,\d+)?)([eE][-+]?\d+)?")
_GROUPING = re.compile(r"[.,' \xa0\u202f]")
_PLAIN_COMMA = re.compile(r"\s*-?\d+,\d+\s*")

CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|BRL|MXN|ZAR|AED|NGN"
)
_UNIT = (
    rf"[A-Z]{{0,2}}[$\xa3\xa5\u0e3f\u20a0-\u20cf]|(?<!\w)(?:{CURRENCY_CODES}|kr\.?|zł|Kč)(?!\w*[^\W\d]|\d+$)"
)
_MONEY = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?)(?P<before>{_UNIT})?\s*(?P<number>[-+]?[\d.,][\d.,'\s]{{0,30}}?)\s?"
    rf"(?P<after>{_UNIT})?(?(open)\))"
)


def without_unit(text: str) -> tuple[str, str | None]:
    """A sum of money as its number and its currency's sign. Accountants write -12.50 as ($12.50)."""
    parts = _MONEY.fullmatch(text) if len(text) < 50 else None
    if not parts or not ((unit := parts["before"] or parts["after"]) or parts["open"]):
        return text, None
    number = parts["number"]
    # Those who put these signs first write decimals with a point.
    if parts["before"] in ("$", "£", "¥") and "," in number and _EITHER.fullmatch(number):
        number = number.replace(",", "")
    return ("-" if parts["open"] else parts["sign"]) + number, unit


def mark_of(text: str) -> DecimalMark:
    """The decimal mark that this cell shows beyond doubt."""
    if _EITHER.fullmatch(text := without_unit(text)[0]):
        return None
    if "." in text and _POINT.fullmatch(text):
        return "."
    return "," if "," in text and _COMMA.fullmatch(text) else None


def plain_number(value: object, mark: DecimalMark) -> object:
    """A number as people write it, "1.234,5 €", as a program does. Raises ValueError if it can be two."""
    if not isinstance(value, str):
        return value
    text, unit = without_unit(value.strip().replace("\u2212", "-"))
    if either := _EITHER.fullmatch(text):
        if either[1] != mark or unit:
            whole, part = text.replace(either[1], ""), text.replace(",", ".")
            raise ValueError(f"which can be {whole} or {part}. Save numbers without thousands separators")
        return text.replace(",", ".")
    for decimal, pattern in ((".", _POINT), (",", _COMMA)):
        if pattern.fullmatch(text):
            whole, found, part = text.partition(decimal)
            return _GROUPING.sub("", whole) + ("." if found else "") + part
    return text


def read_number(value: object) -> float:
    """A value that stands alone, as in a message, where decimals follow a point. Raises ValueError."""
    try:
        return number_of(value)
    except ValueError:
        return number_of(plain_number(value, "."))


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
