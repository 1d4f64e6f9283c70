"""The same payment gives the same row in every format and envelope."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from ingest.messages.decoder import Decoder
from ingest.messages.fields import PassedOver
from stream.clients.registry import open_registry
from stream.settings import Settings
from tests.ingest import shop
from tests.ingest.test_files import plain
from tests.ingest.writers import as_avro, as_json, as_protobuf, message_class
from tests.servers.registry import RegistryServer

PROFILE = shop.profile(derived={"age": "paid_at - born"})
PAID_AT = datetime(2024, 5, 1, 10, 0, 5, tzinfo=UTC)
PAYMENT = {
    "order_id": "a",
    "paid_at": "2024-05-01T10:00:05Z",
    "amount": 20.5,
    "customer": 7,
    "channel": "web",
}
PAYMENT |= {"born": "1969-12-30", "V2": 0}


@pytest.fixture
def server():
    with RegistryServer() as server:
        yield server


def decode(messages, server=None, profile=PROFILE):
    registry = server and open_registry(Settings(registry=server.url))
    return Decoder(profile, profile.schema(["V2", "channel"]), registry).transactions(messages)


def assert_reads_as(payment, messages, server=None, profile=PROFILE):
    decoded = decode(messages, server, profile)
    assert decoded.rejects == {}
    assert plain(decoded.rows) == plain(decode(as_json([payment] * len(messages))).rows)


def struct(**fields):
    return {"type": "struct", "fields": [{"field": name, **own} for name, own in fields.items()]}


ROW = struct(
    paid_at={"name": "io.debezium.time.MicroTimestamp"},
    born={"name": "io.debezium.time.Date"},
    amount={"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
    customer={"name": "io.debezium.data.VariableScaleDecimal"},
)
ENCODED = PAYMENT | {
    "paid_at": 1714557605000000,
    "born": -2,
    "amount": "CAI=",
    "customer": {"scale": 0, "value": "Bw=="},
}
FORMS = {
    "no decimals": {"schema": struct(), "payload": PAYMENT},
    "no schema": {"payload": PAYMENT, "schema": None},
    "decimals and times": {"schema": ROW, "payload": ENCODED},
    "decimals as numbers": {"schema": ROW, "payload": ENCODED | {"amount": 20.5}},
    "insert": {"before": None, "after": PAYMENT, "op": "c"},
    "snapshot": {"schema": struct(after=ROW), "payload": {"after": ENCODED, "source": {}, "op": "r"}},
    "unions": PAYMENT | {"channel": {"string": "web"}, "AMOUNT": {"double": 20.5}, "amount": None},
    "source first": {"source": {}, "op": "c", "after": {"db.payments.Value": PAYMENT}},
    "own scale": PAYMENT | {"amount": {"scale": 2, "value": "CAI="}, "__op": "c", "__deleted": "false"},
    "infinity": {
        "schema": struct(until=ROW["fields"][0] | {"field": "until"}),
        "payload": PAYMENT | {"until": 2**63 - 1},
    },
    "money": PAYMENT | {"amount": "$20.50", "gift": "\\N"},
    "milliseconds": PAYMENT | {"paid_at": 1714557605000},
    "Jackson": PAYMENT | {"paid_at": [2024, 5, 1, 10, 0, 5]},
    "own fields": {"op": "c", "after": "lunch", **PAYMENT},
}


@pytest.mark.parametrize("frame", [b"", b"\0\0\0\0\x07"])
@pytest.mark.parametrize("form", FORMS)
def test_json_in_an_envelope_needs_no_registry(form, frame):
    assert_reads_as(PAYMENT, [frame + json.dumps(FORMS[form]).encode(), *as_json([PAYMENT])])


def test_a_decimal_with_no_schema_needs_its_scale():
    messages = as_json([PAYMENT | {"amount": "CAI="}])
    assert "give its scale under decimals" in decode(messages).rejects[0].reason
    stated = shop.profile(derived=PROFILE.derived, decimals={"amount": 2})
    assert_reads_as(PAYMENT, messages + as_json([PAYMENT, PAYMENT | {"amount": "20.5"}]), profile=stated)
    assert decode(as_json([PAYMENT | {"amount": "1234"}])).rows.amount.tolist() == [1234]


def test_updates_and_deletes_are_passed_over_but_a_labels_update_counts():
    changes = [
        {"before": PAYMENT, "after": PAYMENT, "op": "u"},
        {"before": PAYMENT, "after": None, "op": "d"},
    ]
    rejects = decode(as_json([*changes, PAYMENT | {"__op": "u"}, PAYMENT | {"__deleted": "true"}])).rejects
    assert [(type(own), own.cause) for own in rejects.values()] == [
        (PassedOver, "update"),
        (PassedOver, "delete"),
    ] * 2
    (update,) = as_json([{"after": {"order_id": 1, "fraud": "yes"}, "op": "u"}])
    assert Decoder(PROFILE, PROFILE.schema()).label(update)[1].fraud


def test_a_profile_that_reaches_into_the_envelope_still_does():
    own = shop.profile(id="after.order_id", time="after.paid_at", amount="after.amount")
    assert decode(as_json([FORMS["insert"]]), profile=own).rows.ids == ["a"]


@pytest.mark.parametrize("write", [as_avro, as_protobuf])
def test_a_schema_evolves(write, server):
    typed = PAYMENT | {"paid_at": PAID_AT, "amount": Decimal("20.50")}
    older = {name: value for name, value in typed.items() if name != "channel"}
    newer = {"tip": 1.5} | dict(reversed(typed.items()))
    assert_reads_as(PAYMENT | {"channel": None}, write([older], server.client()), server)
    assert_reads_as(PAYMENT, write([typed], server.client()) + write([newer], server.client()) * 2, server)
    assert len(server.schemas) == server.asked == 3


def test_debezium_in_avro_with_a_referenced_row(server):
    kinds = {"order_id": "string", "amount": "float", "customer": "int", "channel": "string", "V2": "int"}
    kinds["paid_at"] = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    kinds["born"] = ["null", {"type": "int", "connect.name": "io.debezium.time.Date"}]
    row = {"type": "record", "name": "db.Value", "fields": [{"name": n, "type": t} for n, t in kinds.items()]}
    (client := server.client()).register_schema("row", Schema(json.dumps(row), "AVRO"))
    fields = [{"name": name, "type": ["null", "db.Value"]} for name in ("before", "after")]
    envelope = {"type": "record", "name": "Envelope", "fields": [*fields, {"name": "op", "type": "string"}]}
    schema = Schema(json.dumps(envelope), "AVRO", [SchemaReference("db.Value", "row", 1)])
    after = ENCODED | {"amount": 68.95, "customer": 7}
    insert, update = as_avro([{"before": None, "after": after, "op": op} for op in "cu"], client, schema)
    assert_reads_as(PAYMENT | {"amount": 68.95}, [insert], server)
    assert decode([update], server).rejects[0].cause == "update"


SHARED = """name: "shared.proto" syntax: "proto3"
message_type { name: "Shop" field { name: "terminal" number: 1 type: TYPE_STRING } }"""
EVENTS = """name: "events.proto" package: "pay" syntax: "proto3"
dependency: ["shared.proto", "google/protobuf/wrappers.proto"]
dependency: ["google/type/date.proto", "confluent/type/decimal.proto"]
enum_type { name: "Channel" value { name: "app" number: 0 } value { name: "web" number: 1 } }
message_type { name: "Other" }
message_type { name: "Outer" nested_type { name: "Payment"
  field { name: "orderId" number: 1 type: TYPE_STRING }
  field { name: "paid_at" number: 2 type: TYPE_INT64 }
  field { name: "amount" number: 3 type_name: ".confluent.type.Decimal" }
  field { name: "customer" number: 4 type_name: ".google.protobuf.Int64Value" }
  field { name: "channel" number: 5 type_name: ".pay.Channel" }
  field { name: "born" number: 6 type_name: ".google.type.Date" }
  field { name: "V2" number: 7 type: TYPE_INT32 }
  field { name: "shop" number: 8 type_name: ".Shop" }
  field { name: "tags" number: 9 type: TYPE_BYTES label: LABEL_REPEATED }
} }"""


def test_protobufs_zeros_enums_and_nested_types(server):
    files = (text_format.Parse(text, FileDescriptorProto()) for text in (SHARED, EVENTS))
    row = {
        "orderId": "a",
        "paid_at": 1714557605000,
        "amount": {"value": b"\x08\x02", "scale": 2},
        "tags": [b"x"],
    }
    row |= {
        "customer": {"value": 7},
        "born": {"year": 1969, "month": 12, "day": 30},
        "shop": {"terminal": "t"},
    }
    messages = as_protobuf([row], server.client(), message_class("pay.Outer.Payment", *files))
    assert_reads_as(PAYMENT | {"channel": "app", "shop.terminal": "t"}, messages, server)


@pytest.mark.parametrize("write", [as_avro, as_protobuf])
def test_bytes_that_do_not_fit_are_set_aside_alone(write, server, monkeypatch):
    monkeypatch.setattr("stream.clients.registry._DOUBT", 0.01)
    (good,) = write([PAYMENT], server.client())
    decoded = decode([good[:-3], good[:5] + b"\xff" * 40, b"\0\0\0\0\x63" + good[5:], good[:4], good], server)
    causes = [reject.cause for reject in decoded.rejects.values()]
    assert (causes, decoded.kept) == (["not-its-schema", "not-its-schema", "unknown-schema", "not-json"], [4])
    server.is_down = True
    assert decode([b"\0\xff\xff\xff\xffjunk"], server).rejects[0].cause == "not-json"
    assert "FRAUDLINE_REGISTRY" in decode([good]).rejects[0].reason


def test_a_record_that_holds_itself_cannot_exhaust_the_stack(server):
    schema = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}
    (short,) = as_avro([{"next": None}], server.client(), json.dumps(schema))
    rejects = decode([short[:5] + b"\x02" * depth + b"\0" for depth in (1900, 200_000)], server).rejects
    assert rejects.keys() == {0, 1}
