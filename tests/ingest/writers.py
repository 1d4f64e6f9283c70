"""Flat rows as Confluent's serializers and Kafka Connect write them. Each column is optional."""

import json
import subprocess
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from tests.servers.apache_kafka import java

CONTEXT = SerializationContext("payments", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
_AVRO = {
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    datetime: {"type": "long", "logicalType": "timestamp-micros"},
    Decimal: {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
}
_PROTOBUF = {
    bool: "BOOL",
    int: "INT64",
    float: "DOUBLE",
    str: "STRING",
    Decimal: "STRING",
    datetime: "MESSAGE",
}
_CONNECT = {
    **{
        kind: {"type": name}
        for kind, name in {bool: "boolean", int: "int64", float: "double", str: "string"}.items()
    },
    datetime: {"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
    Decimal: {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
}


def kinds_of(rows):
    return {name: type(value) for row in rows for name, value in row.items() if value is not None}


def as_json(rows):
    return [json.dumps(row, default=str).encode() for row in rows]


def as_avro(rows, client, schema=None):
    fields = (
        [
            {"name": name, "type": ["null", _AVRO[kind]], "default": None}
            for name, kind in kinds_of(rows).items()
        ]
        if not schema
        else []
    )
    write = AvroSerializer(
        client, schema or json.dumps({"type": "record", "name": "Payment", "fields": fields}), conf=BY_TOPIC
    )
    return [write(row, CONTEXT) for row in rows]


def protobuf_class(rows):
    file = FileDescriptorProto(name="payment.proto", dependency=["google/protobuf/timestamp.proto"])
    fields = file.message_type.add(name="Payment").field
    for number, (name, kind) in enumerate(kinds_of(rows).items(), 1):
        of_time = ".google.protobuf.Timestamp" if kind is datetime else None
        fields.add(
            name=name,
            number=number,
            type=FieldDescriptorProto.Type.Value(f"TYPE_{_PROTOBUF[kind]}"),
            type_name=of_time,
        )
    return message_class("Payment", file)


def message_class(name, *files):
    """The files may import well-known ones, and earlier ones."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file):
        for needed in [own for own in file.dependency if own not in added]:
            add(
                FileDescriptorProto.FromString(descriptor_pool.Default().FindFileByName(needed).serialized_pb)
            )
        added.add(file.name)
        pool.AddSerializedFile(file.SerializeToString())

    for file in files:
        add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def as_protobuf(rows, client, kind=None):
    kind = kind or protobuf_class(rows)
    write = ProtobufSerializer(kind, client, BY_TOPIC)
    plain = ({name: str(own) if type(own) is Decimal else own for name, own in row.items()} for row in rows)
    return [write(kind(**row), CONTEXT) for row in plain]


def as_connect(rows):
    """Through Apache Kafka's own JsonConverter."""
    kinds = kinds_of(rows)
    schema = {
        "type": "struct",
        "fields": [_CONNECT[kind] | {"field": name, "optional": True} for name, kind in kinds.items()],
    }
    head = f'{{"schema": {json.dumps(schema)}, "payload": '

    def number(value):
        return (
            f"{value:.2f}"
            if type(value) is Decimal
            else str(round(value.timestamp() * 1000))
            if type(value) is datetime
            else json.dumps(value)
        )

    payloads = (", ".join(f'"{name}": {number(row.get(name))}' for name in kinds) for row in rows)
    given = "".join(f"{head}{{{payload}}}}}\n" for payload in payloads).encode()
    program = java(str(Path(__file__).with_name("WriteConnect.java")))
    return subprocess.run(program, input=given, capture_output=True, check=True).stdout.splitlines()
