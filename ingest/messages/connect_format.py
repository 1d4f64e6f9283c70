"""Kafka Connect's JSON, with a schema beside each payload, and Debezium's change events."""

from functools import lru_cache
from typing import Any

import msgspec

from ingest.messages.fields import Document, PassedOver
from ingest.messages.json_format import parse
from ingest.messages.logical_types import Convert, by_name, for_record

_CHANGES = {"c": None, "r": None, "u": "update", "d": "delete", "t": "truncate", "m": "message"}
"""Debezium's operations. An insert and a snapshot's read change nothing that was there."""
FLAT_MARKS = "__op", "__deleted"
"""What is left of an envelope after Debezium's ExtractNewRecordState."""


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: msgspec.Raw
    payload: msgspec.Raw


_decode = msgspec.json.Decoder(_WithSchema).decode


def payload_of(message: bytes) -> bytes | Document:
    """It is parsed only if the schema has decimals or times. Any other message comes back as it is."""
    try:
        envelope = _decode(message)
    except ValueError, RecursionError:
        return message
    payload = bytes(envelope.payload)
    if payload == b"null":
        raise PassedOver("delete")
    if convert := _for_schema(bytes(envelope.schema)):
        convert(document := parse(payload))
        return document
    return payload


@lru_cache(maxsize=64)
def _for_schema(schema: bytes) -> Convert | None:
    return _for_type(msgspec.json.decode(schema) or {})


def _for_type(schema: dict[str, Any]) -> Convert | None:
    named = by_name(schema.get("name"), schema.get("parameters", {}))
    return named or for_record({field["field"]: _for_type(field) for field in schema.get("fields", ())})


def refuse_change(operation: object, deleted: object) -> None:
    """Given the values of FLAT_MARKS. Raises PassedOver."""
    if operation in ("u", "d") or deleted in (True, "true"):
        raise PassedOver("update" if operation == "u" else "delete")


def row_of(document: Document, takes_updates: bool) -> Document:
    """The row that a change event adds. Any other document comes back as it is. Raises PassedOver."""
    operation, after = document.get("op"), document.get("after")
    if type(operation) is not str or operation not in _CHANGES:
        return document
    if not (type(after) is dict or (after is None and document.keys() & {"before", "after", "message"})):
        return document
    if (change := _CHANGES[operation]) and not (change == "update" and takes_updates):
        raise PassedOver(change)
    if after and len(after) == 1 and next(iter(after)).endswith("Value"):  # Avro's JSON form names its type.
        (after,) = after.values()
    return after if type(after) is dict else document
