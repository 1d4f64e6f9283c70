"""What the scores and alerts topics carry. docs/events.md describes each field."""

import msgspec


class Listed(msgspec.Struct, frozen=True, gc=False):
    """The block or allow entry that decided a transaction."""

    entry: str
    action: str
    key: str
    reason: str


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    id: int | str
    score: float
    flagged: bool
    revision: int
    model: str
    listed: Listed | None = None


class Reason(msgspec.Struct, gc=False):
    feature: str
    value: float | str | None
    weight: float
    """What the feature added to the log-odds of fraud."""
    text: str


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


class Alert(Score, kw_only=True, omit_defaults=True):
    amount: float
    time: int | float | str
    client: Client
    threshold: float
    expected_loss: float
    history: ClientHistory
    reasons: list[Reason]
    links: list[Link]
    fields: dict[str, str]
    """The values of the key parts and shown columns that are not missing."""
