"""A starter rule as the draft of a profile proposes it. Its limit comes later, from the file's traffic."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Starter:
    name: str
    why: str
    signal: str
    """The rule matches where this passes the limit."""
    keys: str
    """What its signal is counted by, such as "devices"."""
    provided: str | None = None
    """A further condition."""
    action: Literal["review", "decline"] = "review"
    at_hub: bool = False
    """Whether its key is one that many payers share, whose honest rushes look much like attacks."""
