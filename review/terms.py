"""What the words of a search may mean: a value, an amount as the desk shows it, or a day."""

import re
from contextlib import suppress
from dataclasses import dataclass

from features.clock import Clock
from features.errors import BadInput

MOST_TERMS = 8
_AMOUNT = re.compile(r"-?(\d{1,3}(,\d{3}){1,4}|\d{1,15})(\.\d\d?)?", re.A)


@dataclass(frozen=True)
class Term:
    text: str
    amount: float | None = None
    day: int | None = None


def terms_of(search: str) -> list[Term]:
    """A day is a date, or such as "day 91"."""
    words = re.findall(r"(?i)\bday \d{1,6}\b|\S+", search)
    return list(map(_term, words[:MOST_TERMS]))


def _term(word: str) -> Term:
    if _AMOUNT.fullmatch(word):
        return Term(word, amount=float(word.replace(",", "")))
    if word.lower().startswith("day "):
        return Term(word, day=int(word[4:]))
    with suppress(BadInput):
        return Term(word, day=Clock("datetime").day(word))
    return Term(word)
