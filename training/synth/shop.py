"""A readable world of shop payments, with attacks that cross cards, and honest look-alikes."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from features.clock import DAY, HOUR

FIRST_ORDER = 70_000_001
_START, _DAYS = 1_709_251_200, 60
"""1 March 2024."""
_COUNTRIES = ("DE", "FR", "GB", "NL", "ES", "IT", "PL", "US", "BR", "NG")
_CATEGORIES = {"books": 18, "groceries": 35, "clothes": 60, "games": 25, "garden": 45, "electronics": 190}
"""With the median amount of each."""
_MERCHANTS, _ISSUERS = 90, 60
_GUEST = -1

Payments = NDArray[np.void]
_IDS = ("customer", "card", "device", "ip", "address")
_PAYMENT = np.dtype(
    [(name, "i8") for name in ("time", "signed_up", *_IDS, "country", "merchant", "cents", "fraud")]
)


class Shop:
    def __init__(self, rows: int, random: np.random.Generator) -> None:
        self._rows, self._random, self._next_id = rows, random, 1
        self._customers = self._strangers(max(rows // 7, 1))
        self._customers["customer"] = self._fresh(len(self._customers))
        self._customers["signed_up"] = random.integers(-400 * DAY, (_DAYS - 1) * DAY, len(self._customers))
        self._eagerness = random.gamma(1.2, size=len(self._customers))

    def payments(self) -> Payments:
        """In time order."""
        plots: list[tuple[float, int, Callable[[int], Payments]]] = [
            (0.012, 25, self._card_testing),
            (0.008, 12, self._one_device),
            (0.006, 4, self._takeover),
            (0.04, 40, self._flash_sale),
            (0.01, 30, self._kiosk),
            (0.02, 1, self._sign_up_and_buy),
        ]
        parts = []
        for share, usual, plot in plots:
            left = int(share * self._rows)
            while left:
                size = left if usual == 1 else min(left, int(self._random.integers(usual // 2, usual * 2)))
                parts.append(plot(size))
                left -= size
        left = self._rows - sum(map(len, parts))
        payments = np.concatenate([*parts, self._strangers(left // 12), self._regulars(left - left // 12)])
        return payments[payments["time"].argsort(kind="stable")]

    def _fresh(self, count: int) -> NDArray[np.int64]:
        """Cards, devices and the like that nobody has had."""
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)

    def _popular(self, choices: int, count: int) -> NDArray[np.int64]:
        return (choices * self._random.random(count) ** 2.5).astype(np.int64)

    def _shopping(self, payments: Payments, merchant: int | None = None) -> None:
        payments["merchant"] = self._popular(_MERCHANTS, len(payments)) if merchant is None else merchant
        medians = np.array(list(_CATEGORIES.values()))[payments["merchant"] % len(_CATEGORIES)]
        payments["cents"] = 100 * medians * self._random.lognormal(0, 0.7, len(payments))

    def _strangers(self, count: int) -> Payments:
        """Guests, each with a card, a device and an address that were never seen."""
        payments = np.zeros(count, _PAYMENT)
        for name in _IDS:
            payments[name] = _GUEST if name == "customer" else self._fresh(count)
        payments["country"] = self._popular(len(_COUNTRIES), count)
        daytime = (self._random.normal(15, 4.5, count) * HOUR).astype(np.int64) % DAY
        payments["time"] = self._random.integers(0, _DAYS, count) * DAY + daytime
        self._shopping(payments)
        return payments

    def _regulars(self, count: int, known_by: int = _DAYS * DAY) -> Payments:
        """Customers' payments. Now and then one has a new phone, sends a gift, or is away from home."""
        odds, elsewhere = (
            self._eagerness * (self._customers["signed_up"] <= known_by) + 1e-12,
            self._strangers(count),
        )
        payments = self._customers[self._random.choice(len(odds), count, p=odds / odds.sum())]
        days = self._random.integers((payments["signed_up"] // DAY + 1).clip(0, _DAYS - 1), _DAYS)
        payments["time"] = days * DAY + elsewhere["time"] % DAY
        for name, share in {
            "device": 0.04,
            "ip": 0.25,
            "address": 0.05,
            "country": 0.02,
            "card": 0.01,
        }.items():
            payments[name] = np.where(self._random.random(count) < share, elsewhere[name], payments[name])
        self._shopping(payments)
        return payments

    def _in_a_run(self, payments: Payments, gap: float, start: int | None = None) -> Payments:
        gaps = self._random.exponential(gap, len(payments)).cumsum().astype(np.int64)
        payments["time"] = (self._start() if start is None else start) + gaps
        return payments

    def _start(self) -> int:
        return int(self._random.integers(0, (_DAYS - 1) * DAY))

    def _with_new_accounts(self, payments: Payments, share: float) -> Payments:
        made = np.flatnonzero(self._random.random(len(payments)) < share)
        payments["customer"][made] = self._fresh(len(made))
        payments["signed_up"][made] = payments["time"][made] - self._random.integers(5, 1200, len(made))
        return payments

    def _sign_up_and_buy(self, count: int) -> Payments:
        return self._with_new_accounts(self._strangers(count), 1)

    def _flash_sale(self, count: int) -> Payments:
        start = self._start()
        buyers = np.concatenate([self._regulars(count - count // 5, start), self._strangers(count // 5)])
        self._shopping(buyers, int(self._random.integers(_MERCHANTS)))
        return self._in_a_run(self._random.permutation(buyers), 30, start)

    def _kiosk(self, count: int) -> Payments:
        """One device in a library, which many customers use."""
        start = self._start() // 2
        payments = self._in_a_run(self._regulars(count, start), 6 * HOUR, start)
        payments["device"], payments["ip"] = self._fresh(2)
        return payments

    def _card_testing(self, count: int) -> Payments:
        """A script tries stolen cards at one merchant, mostly with tiny amounts."""
        payments = self._with_new_accounts(self._in_a_run(self._strangers(count), 15), 0.3)
        self._shopping(payments, int(self._random.integers(_MERCHANTS)))
        if self._random.random() < 0.7:
            payments["cents"] = self._random.integers(50, 300, count)
        payments["ip"] = self._random.choice(self._fresh(1 + count // 4), count)
        payments["fraud"] = 1
        return payments

    def _one_device(self, count: int) -> Payments:
        """One thief shops with one stolen card after another."""
        payments = self._with_new_accounts(self._in_a_run(self._strangers(count), 240), 0.5)
        payments["device"], payments["fraud"] = self._fresh(1), 1
        return payments

    def _takeover(self, count: int) -> Payments:
        """A thief empties a customer's account from elsewhere, and has the goods sent there."""
        start = self._start()
        payments = self._in_a_run(self._regulars(1, start).repeat(count), 900, start)
        self._shopping(payments)
        payments["device"], payments["ip"], payments["address"] = self._fresh(3)
        payments["country"], payments["fraud"] = self._random.integers(len(_COUNTRIES)), 1
        payments["cents"] *= 3
        return payments


def as_table(payments: Payments, first_row: int) -> pa.Table:
    def text(numbers: NDArray[np.int64], absent: NDArray[np.bool_] | None = None) -> pa.Array:
        return pa.array(np.ascontiguousarray(numbers), mask=absent).cast(pa.string())

    def named(kind: str, numbers: NDArray[np.int64], absent: NDArray[np.bool_] | None = None) -> pa.Array:
        return pc.binary_join_element_wise(kind, text(numbers, absent), "-")

    def moments(seconds: NDArray[np.int64], absent: NDArray[np.bool_] | None = None) -> pa.Array:
        return pc.strftime(pa.array(seconds + _START, pa.timestamp("s"), mask=absent), "%Y-%m-%dT%H:%M:%SZ")

    guests, ip, merchant = (
        payments["customer"] == _GUEST,
        payments["ip"] * 40_503 % 2**24,
        payments["merchant"],
    )
    return pa.table(
        {
            "order_id": named("order", FIRST_ORDER + first_row + np.arange(len(payments))),
            "placed_at": moments(payments["time"]),
            "total": payments["cents"] / 100,
            "customer_id": named("customer", payments["customer"], guests),
            "signed_up_at": moments(payments["signed_up"], guests),
            "card_id": named("card", payments["card"]),
            "card_bin": 400_000 + payments["card"] % _ISSUERS * 1237,
            "device_id": named("device", payments["device"]),
            "ip": pc.binary_join_element_wise("10", text(ip >> 16), text(ip >> 8 & 255), text(ip & 255), "."),
            "country": pa.array(_COUNTRIES).take(payments["country"].copy()),
            "address_id": named("address", payments["address"]),
            "merchant_id": named("shop", merchant + 1),
            "category": pa.array(list(_CATEGORIES)).take(merchant % len(_CATEGORIES)),
            "is_fraud": payments["fraud"].copy(),
        }
    )
