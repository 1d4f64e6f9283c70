"""Amounts in several currencies, brought into one by the profile's rates."""

import math
import re
from collections.abc import Iterable

import numpy as np

from features.profile import Profile
from features.rows import Doubles, Rows
from ingest.spellings import fold

NO_RATE = "which has no rate. Add it to rates in the profile"
_CURRENCY = r"(currency|ccy|curr?|w(ä|ae)hrung|devise|moneda)(code|id|iso)?"
_OF_THE_PAYMENT = r"transaction|trans|txn?|payment|order|purchase|original|local"


def rate_of(profile: Profile, code: str | None) -> float:
    """NaN if the profile has none. Where it knows only one currency, a payment need not name it."""
    rates = {own.upper(): rate for own, rate in profile.rates.items()}
    if code is None and len(rates) == 1:
        return next(iter(rates.values()))
    return rates.get((code or "").upper(), math.nan)


def convert(profile: Profile, rows: Rows) -> Doubles:
    """Changes the amounts in place, and returns them. One is NaN if its currency has no rate."""
    if profile.currency_column:
        tokens, places = np.unique(rows.token(profile.currency_column), return_inverse=True)
        rates = [rate_of(profile, rows.vocabulary.get(token)) for token in tokens.tolist()]
        rows.number(profile.amount)[:] = rows.amount[:] = rows.amount * np.array(rates)[places]
    return rows.amount


def currency_column(amount: str, columns: Iterable[str]) -> str | None:
    """The one that, by its name, says in which currency the amount is."""
    own = re.escape(fold(amount).removesuffix("amount"))
    found = (name for name in columns if re.fullmatch(f"({own}|{_OF_THE_PAYMENT})?{_CURRENCY}", fold(name)))
    return max(found, key=lambda name: (bool(re.match(own, fold(name))), -len(name)), default=None)
