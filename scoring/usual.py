"""What is usual for a source among honest payments, to stand beside an odd value in a reason."""

from collections.abc import Callable

import msgspec


class Usual(msgspec.Struct, frozen=True, array_like=True):
    missing: float
    """The share of payments that lack it."""
    typical: float | str | None = None
    """The median, or the commonest category."""
    low: float | None = None
    high: float | None = None
    """The 1st and the 99th percentile."""

    def beside(self, value: float | str | None, show: Callable[[float], str], counts: bool) -> str:
        """The end of a reason."""
        if value is None:
            return f", as for {self.missing:.0%} of payments" if self.missing >= 0.005 else ", which is rare"
        if isinstance(self.typical, float) and isinstance(value, float):
            if self.high is not None and value > self.high:
                return f"; 99% of payments see {show(self.high)} or {'fewer' if counts else 'less'}"
            if self.low is not None and value < self.low:
                return f"; 99% of payments see {show(self.low)} or more"
        if self.typical is None:
            return ""
        typical = self.typical if isinstance(self.typical, str) else show(self.typical)
        return (
            ", as usual"
            if typical == (value if isinstance(value, str) else show(value))
            else f"; the usual is {typical}"
        )
