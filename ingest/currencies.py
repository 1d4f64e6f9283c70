"""Amounts in several currencies, brought into one by the profile's rates."""

import math
import re
from collections.abc import Iterable

import numpy as np

from features.profile import Profile
from features.rows import Doubles, Rows
from ingest.spellings import fold

NO_RATE = "which has no rate. Add it to rates in the profile"
_CURRENCY = re.compile(
    r"(?!is[^o]|has|same)(.*?)(currency|ccy|^curr?|w(ä|ae)hrung|devise|moneda)(iso)?(code|id|name)?"
)
_OF_THE_PAYMENT = re.compile(r"|transaction|trans|txn?|payment|order|purchase|original|local|iso")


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
    own = fold(amount).replace("amount", "")[:5]
    found = {name: parts[1] for name in columns if (parts := _CURRENCY.fullmatch(fold(name)))}

    def fit(name: str) -> tuple[object, ...]:
        return bool(own) and own in found[name], bool(_OF_THE_PAYMENT.fullmatch(found[name])), -len(name)

    return max(found, key=fit, default=None)


def currencies_among(values: Iterable[str | None]) -> list[str]:
    """A column such as foreign_currency may say only yes or no."""
    codes = (value.upper() for value in values if value)
    return [code for code in dict.fromkeys(codes) if code not in ("0", "1", "T", "F", "Y", "N", "YES", "NO")]
