"""Decimals and times whose meaning stands in a schema, as the plain values that JSON would hold."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from ingest.messages.fields import Document

Convert = Callable[[Any], object]
"""It is never given None. A value of another type than the schema states may make it raise anything."""

_EPOCH = datetime(1970, 1, 1)
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."
_LONGEST_DECIMAL = 100


def _plain(number: Decimal) -> object:
    """A long whole number may be a card's, and keeps its digits as text."""
    if abs(number.adjusted()) > _LONGEST_DECIMAL:
        raise ValueError(f"a decimal has over {_LONGEST_DECIMAL} digits")
    if number != number.to_integral_value():
        return float(number)
    return int(number) if abs(number) < 2**53 else str(int(number))


def scaled(value: object, scale: int) -> object:
    """From a whole number's bytes, which JSON holds as base64. What is a number already stays as it is."""
    if not isinstance(value, str | bytes):
        return value
    digits = base64.b64decode(value, validate=True) if isinstance(value, str) else value
    return _plain(Decimal(f"{int.from_bytes(digits, signed=True)}E{-scale}"))


def shortest_float(value: float) -> float:
    """A 32-bit 68.95 is 68.949997 in 64 bits."""
    return next(
        (
            near
            for digits in (6, 7, 8)
            if abs((near := float(f"{value:.{digits}g}")) - value) <= abs(value) / 2**24
        ),
        value,
    )


def _counting(microseconds: float, shown: Callable[[datetime], object] = lambda moment: moment) -> Convert:
    def convert(count: object) -> object:
        try:
            return (
                shown(_EPOCH + timedelta(microseconds=count * microseconds)) if type(count) is int else count
            )
        except OverflowError:  # A database's "infinity".
            return None

    return convert


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC)


AVRO_TIMES = {
    "date": _counting(86_400_000_000, datetime.date),
    "timestamp-millis": _counting(1000, _in_utc),
    "timestamp-micros": _counting(1, _in_utc),
    "timestamp-nanos": _counting(0.001, _in_utc),
    "local-timestamp-millis": _counting(1000),
    "local-timestamp-micros": _counting(1),
}
# Debezium's timestamps are a database's local times, so they get no zone.
BY_NAME: dict[str, Convert] = {
    _CONNECT + "Timestamp": _counting(1000, _in_utc),
    _CONNECT + "Date": _counting(86_400_000_000, datetime.date),
    _CONNECT + "Time": _counting(1000, datetime.time),
    _DEBEZIUM + "time.Timestamp": _counting(1000),
    _DEBEZIUM + "time.MicroTimestamp": _counting(1),
    _DEBEZIUM + "time.NanoTimestamp": _counting(0.001),
    _DEBEZIUM + "time.Date": _counting(86_400_000_000, datetime.date),
    _DEBEZIUM + "time.Time": _counting(1000, datetime.time),
    _DEBEZIUM + "time.MicroTime": _counting(1, datetime.time),
    _DEBEZIUM + "time.NanoTime": _counting(0.001, datetime.time),
    _DEBEZIUM + "data.VariableScaleDecimal": lambda parts: scaled(parts["value"], parts["scale"]),
}


def by_name(name: str | None, parameters: dict[str, str]) -> Convert | None:
    """For a type as Kafka Connect names it."""
    if name == _CONNECT + "Decimal":
        return lambda value: scaled(value, int(parameters["scale"]))
    return BY_NAME.get(name or "")


def for_record(fields: dict[str, Convert | None]) -> Convert | None:
    """One that converts these fields of a record in place, or None if there is nothing to convert."""
    needed = [(name, convert) for name, convert in fields.items() if convert]

    def convert_record(record: Document) -> Document:
        for name, convert in needed if type(record) is dict else ():
            if (value := record.get(name)) is not None:
                record[name] = convert(value)
        return record

    return convert_record if needed else None
