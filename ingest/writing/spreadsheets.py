"""Users' text in a CSV file."""

import re

_CHANGED_AS_A_NUMBER = re.compile(r"0\d+|\d{16,}|[\d.]+[eE][-+]?\d+|\d{1,4}[-/]\d\d?([-/]\d{1,4})?|\d+\.\d+")


def as_code(text: str) -> str:
    """An id for a cell. A spreadsheet would drop its zeros, round it, or take it for a date."""
    return f"'{text}" if _CHANGED_AS_A_NUMBER.fullmatch(text) else text


def as_cell(text: str) -> str:
    """Text for a cell that no spreadsheet will run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text
