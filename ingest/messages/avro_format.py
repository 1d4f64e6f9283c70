"""Avro records, each read with the schema that wrote it."""

import io
import json
from collections.abc import Callable, Iterable
from typing import Any

import fastavro

from ingest.messages.fields import Document
from ingest.messages.logical_types import AVRO_TIMES, Convert, by_name, for_record, shortest_float

_LONGEST_RECURSIVE = 2000
"""Bytes. Each can open another level of a record that holds itself, and the library has no limit of depth."""


def reader(
    text: str, references: Iterable[str], is_amount: Callable[[str], bool]
) -> Callable[[bytes], Document]:
    named: dict[str, Any] = {}
    types = _Types(is_amount)
    for schema in map(json.loads, (*references, text)):
        convert, parsed = types.convert(schema), fastavro.parse_schema(schema, named)

    def read(payload: bytes) -> Document:
        if types.is_recursive and len(payload) > _LONGEST_RECURSIVE:
            raise ValueError(f"a record that can hold itself may have at most {_LONGEST_RECURSIVE:,} bytes")
        record = fastavro.schemaless_reader(stream := io.BytesIO(payload), parsed, None)
        if type(record) is not dict or stream.tell() < len(payload):
            raise ValueError("it is not one record")
        if convert:
            convert(record)
        return record

    return read


class _Types:
    """The library knows Avro's own logical types, and not those of Kafka Connect."""

    def __init__(self, is_amount: Callable[[str], bool]) -> None:
        self._is_amount, self.is_recursive = is_amount, False
        self._records: dict[str, Convert | None] = {}
        self._open: list[str] = []

    def convert(self, schema: Any, field: str = "") -> Convert | None:
        if isinstance(schema, list):
            branches = [self.convert(own, field) for own in schema if own != "null"]
            return branches[0] if len(branches) == 1 else None
        if isinstance(schema, str):
            name = schema.rpartition(".")[2]
            self.is_recursive |= name in self._open
            return shortest_float if schema == "float" and self._is_amount(field) else self._records.get(name)
        own = by_name(schema.get("connect.name"), schema.get("connect.parameters", {}))
        if schema.get("logicalType") in AVRO_TIMES:  # The library would fail on a time past the year 9999.
            own = AVRO_TIMES[schema.pop("logicalType")]
        if "fields" not in schema:
            self.convert(schema.get("items") or schema.get("values") or "null")
            return own or self.convert(schema["type"], field)
        self._open.append(schema["name"].rpartition(".")[2])
        fields = {inner["name"]: self.convert(inner["type"], inner["name"]) for inner in schema["fields"]}
        self._records[self._open.pop()] = convert = own or for_record(fields)
        return convert
