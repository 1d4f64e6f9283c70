"""Protobuf messages, each read with the schema that wrote it."""

import base64
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict

from ingest.messages.fields import Document
from ingest.messages.logical_types import BY_NAME, Convert, for_record, scaled, shortest_float

_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda own: own.ToDatetime(UTC),
    "google.protobuf.Struct": MessageToDict,
    "google.type.Date": lambda own: date(own.year, own.month, own.day) if own.day and own.year else None,
    "google.type.Decimal": lambda own: own.value,
    "confluent.type.Decimal": lambda own: scaled(own.value, own.scale),
}


def reader(
    text: str, references: Mapping[str, str], is_amount: Callable[[str], bool]
) -> Callable[[bytes], Document]:
    """Each schema is a serialized file descriptor in base64. A well-known one must have been imported."""
    pool = descriptor_pool.DescriptorPool()

    @cache
    def add(name: str) -> Any:
        if written := references.get(name, text if name == "default" else None):
            file = FileDescriptorProto.FromString(base64.b64decode(written, validate=True))
        else:
            file = FileDescriptorProto.FromString(
                descriptor_pool.Default().FindFileByName(name).serialized_pb
            )
        file.name = name
        for dependency in file.dependency:
            add(dependency)
        return pool.AddSerializedFile(file.SerializeToString())

    @cache
    def as_document(kind: Any) -> Callable[[Any], Document]:
        names = {field: field.name for field in kind.fields}
        # Proto3 does not send a zero, unless the field is optional.
        zeros = {
            own.name: own.default_value for own in kind.fields if not (own.has_presence or own.is_repeated)
        }
        convert = for_record({field.name: for_field(field) for field in kind.fields}) or (lambda own: own)
        return lambda message: convert(zeros | {names[own]: value for own, value in message.ListFields()})  # type: ignore[return-value]

    def for_field(field: Any) -> Convert | None:
        kind = field.message_type
        if kind and kind.GetOptions().map_entry:
            inner = for_field(kind.fields_by_name["value"]) or (lambda value: value)
            return lambda entries: {str(key): inner(entries[key]) for key in entries}
        if field.is_repeated:
            return lambda _: []  # No column is a list.
        if field.enum_type:
            labels = {value.number: value.name for value in field.enum_type.values}
            return lambda number: labels.get(number, number)
        if not kind:
            return for_scalar(field, field.type)
        if kind.file.name == "google/protobuf/wrappers.proto":
            inner = for_scalar(field, kind.fields[0].type) or (lambda value: value)
            return lambda wrapper: inner(wrapper.value)
        return _WELL_KNOWN.get(kind.full_name) or (lambda message: as_document(kind)(message))

    def for_scalar(field: Any, kind: int) -> Convert | None:
        if kind == FieldDescriptor.TYPE_FLOAT and is_amount(field.name):
            return shortest_float
        # Connect's converter names a field's logical type among its options.
        named = re.search(rb"io\.debezium\.time\.[A-Za-z]+", field.GetOptions().SerializeToString())
        return BY_NAME.get(named[0].decode()) if named else None

    @cache
    def for_place(indexes: tuple[int, ...]) -> tuple[Callable[[bytes], Any], Callable[[Any], Document]]:
        inner, name = FileDescriptorProto.FromString(file.serialized_pb).message_type, file.package
        for index in indexes:
            inner, name = inner[index].nested_type, f"{name}.{inner[index].name}"
        kind = pool.FindMessageTypeByName(name.lstrip("."))
        return message_factory.GetMessageClass(kind).FromString, as_document(kind)

    def read(payload: bytes) -> Document:
        indexes, start = _indexes(payload) if payload[0] else ((0,), 1)
        parse, document = for_place(indexes)
        return document(parse(payload[start:]))

    file = add("default")
    return read


def _indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """The path to the message's type in its file, and where the message starts.

    The path and its length are zigzag varints, and a lone 0 stands for the first type.
    """
    numbers, at = list[int](), 0
    while not numbers or len(numbers) <= numbers[0]:
        size = 1 + (payload[at] >> 7)
        numbers.append((payload[at] & 127 | (payload[at + 1] << 7 if size > 1 else 0)) >> 1)
        at += size
    return tuple(numbers[1:]), at
