"""A small picture of some payments: their clients on the left, and the values that those use on the right."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from review.payments import Payment

MOST = 10
"""On each side."""


@dataclass(frozen=True)
class Dot:
    column: str
    """Empty for a client."""
    value: str
    label: str
    payments: int
    frauds: int


@dataclass(frozen=True)
class Picture:
    clients: list[Dot]
    values: list[Dot]
    lines: list[tuple[int, int, bool]]
    """The places of a client and a value, and whether a confirmed fraud joins them."""
    more_clients: int


def picture_of(payments: Sequence[Payment], columns: Sequence[str]) -> Picture:
    """Those with confirmed fraud come first, and then the values that most clients share."""
    by_client, by_value = defaultdict(list), defaultdict(list)
    for payment in (payment for payment in payments if payment.client):
        by_client[payment.client].append(payment)
    clients = [_dot("", key, _label(own), own) for key, own in by_client.items()]
    clients = sorted(clients, key=lambda dot: (-bool(dot.frauds), -dot.payments))[:MOST]
    for payment in (payment for dot in clients for payment in by_client[dot.value]):
        for column in (column for column in columns if column in payment.fields):
            by_value[column, payment.fields[column]].append(payment)
    sharing = Counter({pair: len({payment.client for payment in own}) for pair, own in by_value.items()})
    pairs = [pair for pair, count in sharing.most_common(MOST) if count > 1 or len(clients) == 1]
    places = {dot.value: at for at, dot in enumerate(clients)}
    lines: dict[tuple[int, int], bool] = defaultdict(bool)
    for at, pair in enumerate(pairs):
        for payment in by_value[pair]:
            lines[places[payment.client], at] |= payment.is_fraud
    values = [_dot(*pair, " ".join(pair), by_value[pair]) for pair in pairs]
    drawn = sorted(((*ends, fraud) for ends, fraud in lines.items()), key=lambda line: line[2])
    return Picture(clients, values, drawn, len(by_client) - len(clients))


def _label(payments: list[Payment]) -> str:
    """A guest is a client with one payment, and nothing else to tell it by."""
    text = payments[0].client_text
    return f"guest of {payments[0].id}" if text.startswith("a missing") and len(payments) == 1 else text


def _dot(column: str, value: str, label: str, payments: list[Payment]) -> Dot:
    return Dot(column, value, label, len(payments), sum(payment.is_fraud for payment in payments))
