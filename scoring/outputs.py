"""What the scores and alerts topics carry. docs/events.md describes each field."""

from collections.abc import Sequence
from typing import Literal, get_args

import msgspec

Action = Literal["approve", "review", "decline"]
ACTIONS: tuple[Action, ...] = get_args(Action)
"""From the mildest to the strictest. In arrays, an action is its place here."""
_RULE = "rule:"


class Listed(msgspec.Struct, frozen=True, gc=False):
    """The block or allow entry that decided a transaction."""

    entry: str
    action: str
    key: str
    reason: str


class _Decided(msgspec.Struct, omit_defaults=True, gc=False):
    id: int | str
    score: float | None
    """None where there is no model."""
    flagged: bool
    revision: int
    model: str
    listed: Listed | None = None


class Score(_Decided):
    action: Action | None = None
    rules: Sequence[str] | None = None
    """Only a message of the first release lacks these two."""
    rule_set: str = ""


class Reason(msgspec.Struct, gc=False):
    feature: str
    value: float | str | None
    weight: float
    """What the feature added to the log-odds of fraud."""
    text: str

    @classmethod
    def of_rule(cls, name: str, values: str) -> Reason:
        return cls(_RULE + name, None, 0.0, f'rule "{name}": {values}')

    @property
    def is_rule(self) -> bool:
        return self.feature.startswith(_RULE)


class Client(msgspec.Struct, gc=False):
    key: str
    text: str
    partial: bool
    """A part of the key is missing, so it may not tell one person."""


class ClientHistory(msgspec.Struct, gc=False):
    """The client's transactions before this one."""

    transactions: int
    mean_amount: float | None
    seconds_since_first: float | None
    seconds_since_latest: float | None


class Link(msgspec.Struct, gc=False):
    """Confirmed frauds that share one of the profile's keys with the transaction."""

    key: str
    frauds: int
    latest_id: int | str
    text: str


class Match(msgspec.Struct, gc=False):
    """A rule that matched, with the values that it read."""

    rule: str
    action: Action
    shadow: bool
    values: dict[str, float | str | None]


class Alert(_Decided, kw_only=True, omit_defaults=True):
    amount: float
    time: int | float | str
    client: Client
    threshold: float | None
    expected_loss: float | None
    history: ClientHistory
    reasons: list[Reason]
    links: list[Link]
    fields: dict[str, str]
    """The values of the key parts and shown columns that are not missing."""
    action: Action | None = None
    rules: Sequence[str] | None = None
    rule_set: str = ""
    """As in a score."""
    matches: list[Match] = []
