"""The days that a page of figures or an export covers."""

from collections.abc import Mapping
from dataclasses import dataclass

from features.clock import DAY, Clock
from features.errors import BadInput

_DATES = Clock("datetime")
_EVER = 10**7


@dataclass(frozen=True)
class Period:
    """Days since 1970, in UTC. Both count."""

    first: int = -_EVER
    last: int = _EVER

    @classmethod
    def read(cls, query: Mapping[str, str]) -> Period:
        typed = [query.get(name, "").strip() for name in ("from", "to")]
        try:
            first, last = (
                _DATES.day(text) if text else ever for text, ever in zip(typed, (-_EVER, _EVER), strict=True)
            )
        except BadInput:
            raise BadInput("A period takes dates such as 2024-06-15.") from None
        if first > last:
            raise BadInput("The period ends before it begins.")
        return cls(first, last)

    @property
    def given(self) -> dict[str, str]:
        """As an address holds it."""
        ends = {"from": self.first, "to": self.last}
        return {name: _DATES.day_text(day) for name, day in ends.items() if abs(day) != _EVER}

    def test(self, seconds: str) -> str:
        """A condition on an expression in epoch seconds."""
        return f"{seconds} >= {self.first * DAY} AND {seconds} < {(self.last + 1) * DAY}"
