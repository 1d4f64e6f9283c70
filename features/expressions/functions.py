"""The functions that an expression may call. Each gives a missing value for a missing argument."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.clock import DAY, HOUR
from features.expressions.tree import Kind

Doubles = NDArray[np.float64]

_EARTH_KM = 6371.0088
_MONDAY = 4 * DAY
"""1 January 1970 was a Thursday."""


@dataclass(frozen=True)
class Function:
    """One of numbers takes arrays. One of a text takes one text, and then numbers that are written out."""

    call: Callable[..., Any]
    takes: tuple[Kind, ...]
    gives: Kind = "number"
    optional: int = 0
    """So many of its last arguments may be left out."""
    repeats: bool = False
    """Whether it takes any number of further arguments."""


def distance(lat: Doubles, long: Doubles, other_lat: Doubles, other_long: Doubles) -> Doubles:
    """Kilometres on a great circle, by the haversine formula."""
    north, other_north, east = np.radians(lat), np.radians(other_lat), np.radians(other_long - long)
    half = (
        np.sin((other_north - north) / 2) ** 2 + np.cos(north) * np.cos(other_north) * np.sin(east / 2) ** 2
    )
    km: Doubles = 2 * _EARTH_KM * np.arcsin(np.sqrt(half.clip(0, 1)))
    return km


def rounded(numbers: Doubles, decimals: Doubles | float = 0.0) -> Doubles:
    """Halves go away from zero, as in SQL."""
    scale = 10.0 ** np.trunc(decimals)
    result: Doubles = np.copysign(np.floor(np.abs(numbers) * scale + 0.5), numbers) / scale
    return result


def domain(email: str) -> str | None:
    return email.rpartition("@")[2].lower() if "@" in email else None


def network(address: str, bits: float | None = None) -> str | None:
    """By default the first 24 bits of an IPv4 address, and the first 48 of an IPv6 one."""
    try:
        ip = ipaddress.ip_address(int(address) if address.isdigit() else address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        length = (24 if ip.version == 4 else 48) if bits is None else min(int(bits), ip.max_prefixlen)
        spare = ip.max_prefixlen - length
        return f"{type(ip)(int(ip) >> spare << spare)}/{length}"
    except ValueError:
        return None


def prefix(text: str, count: float) -> str:
    """A card number's spaces and hyphens do not count."""
    return (re.sub("[ -]", "", text) if re.fullmatch(r"[\d -]{13,}", text) else text)[: int(count)]


FUNCTIONS = {
    "abs": Function(np.abs, ("number",)),
    "floor": Function(np.floor, ("number",)),
    "ceil": Function(np.ceil, ("number",)),
    "round": Function(rounded, ("number", "number"), optional=1),
    "ln": Function(np.log, ("number",)),
    "sqrt": Function(np.sqrt, ("number",)),
    "least": Function(lambda *numbers: reduce(np.fmin, numbers), ("number", "number"), repeats=True),
    "greatest": Function(lambda *numbers: reduce(np.fmax, numbers), ("number", "number"), repeats=True),
    "distance": Function(distance, ("number",) * 4),
    "timestamp": Function(lambda time: time, ("time",), "time"),
    "hour": Function(lambda time: time % DAY // HOUR, ("time",)),
    "weekday": Function(lambda time: (time - _MONDAY) // DAY % 7 + 1, ("time",)),
    "lower": Function(str.lower, ("text",), "text"),
    "upper": Function(str.upper, ("text",), "text"),
    "length": Function(len, ("text",)),
    "domain": Function(domain, ("text",), "text"),
    "network": Function(network, ("text", "number"), "text", optional=1),
    "prefix": Function(prefix, ("text", "number"), "text"),
}
"""`least` and `greatest` pass over what is missing. `coalesce` and `nullif` are forms of CASE."""

LONGEST_OF_A_SECRET = {"domain": 0, "prefix": 8, "network": 48}
"""The parts that may be cut from a secret before it is hashed, each with the limit of its second argument."""
