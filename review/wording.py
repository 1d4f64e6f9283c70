"""The product's terms in an analyst's words."""

import re

from features.definitions import SINCE
from features.labels import CHARGEBACK

_DAY_PART = re.compile(rf"\b{SINCE}\w+ (-?[\d.]+)")


def score_text(score: float | None) -> str:
    return f"{score:.3f}" if score is not None and score >= 0 else "none"


def in_plain_words(text: str) -> str:
    """A key's part such as "day-D1 12" is the day from which a column counts."""
    return _DAY_PART.sub(r"first seen on day \1", text)


def part_name(part: str) -> str:
    return f"first seen on day (by {part.removeprefix(SINCE)})" if part.startswith(SINCE) else part


def strength(weight: float) -> str:
    """Of a reason. A weight of 1 nearly triples the odds of fraud."""
    if weight < 0:
        return "lowers it"
    return "strong" if weight >= 1 else "moderate" if weight >= 0.3 else "slight"


def report_text(fraud: bool, source: str | None) -> str:
    if not fraud:
        return "Reported honest"
    return "Charged back" if source == CHARGEBACK else "Reported as fraud"
