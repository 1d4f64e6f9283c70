"""Which of a file's columns hold a transaction's amount and its currency."""

import re
from collections.abc import Sequence

import numpy as np

from ingest.currencies import currencies_among, currency_column
from ingest.drafting import names
from ingest.drafting.samples import ColumnSample
from ingest.drafting.toml_text import quoted
from ingest.notations import CURRENCY_CODES

_HAS_DIGITS = re.compile(r"\W*\d").match
_CONVERTED = f"converted|{CURRENCY_CODES.lower()}"


def rank_as_amount(column: ColumnSample, columns: Sequence[ColumnSample]) -> tuple[object, ...]:
    """Where the amounts are in several currencies, a column that has them in one comes first."""
    named = column.called(names.AMOUNT), column.called(names.MONEY)
    able = (
        named[0]
        or (named[1] and column.mostly(_HAS_DIGITS))
        or (column.numbers is not None and not column.whole)
    )
    return (
        able,
        *named,
        not column.called(f"{names.OUTCOME}|{names.BALANCE}|tax|tip|avg|average|mean|prev\\w*"),
        column.numbers is not None,
        None not in column.values,
        column.called(_CONVERTED) or len(_currencies(column, columns)[1]) <= 1,
    )


def currency_lines(amount: ColumnSample, columns: Sequence[ColumnSample]) -> str:
    """Only the user knows the rates. Without them a payment in another currency is refused, not misread."""
    column, codes = _currencies(amount, columns)
    if len(codes) > 1 and amount.called(_CONVERTED):
        return "\ncurrency = false  # The amount seems to be in one currency already."
    if not column or not codes:
        return ""
    wanted = f"Add a rate for {', '.join(map(quoted, codes[1:20])) or 'any other currency'}."
    return f"\ncurrency = {quoted(column)}\nrates = {{ {quoted(codes[0])} = 1 }}  # {wanted}"


def _currencies(amount: ColumnSample, columns: Sequence[ColumnSample]) -> tuple[str | None, list[str]]:
    """The column and its values, the most frequent first."""
    name = currency_column(amount.name, (column.name for column in columns))
    for column in (column for column in columns if column.name == name):
        values = (column.values[at] for at in np.argsort(-np.bincount(column.codes), kind="stable"))
        return name, currencies_among(values)
    return None, []
