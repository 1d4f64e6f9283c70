"""Messages as producers really send them, and those that cannot be right."""

import codecs
import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.labels import Report
from features.profile import load_profile
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from ingest.messages.json_format import MAX_BYTES, MAX_DEPTH
from tests.ingest import shop

PROFILE = load_profile()
SCHEMA = PROFILE.schema(["V1", "V2", "M1", "M2", "M3"])
DECODER = Decoder(PROFILE, SCHEMA)
CLEAN = {
    "TransactionID": 3000001,
    "TransactionDT": 86400,
    "TransactionAmt": 68.5,
    "card1": 9633,
    "addr1": 315,
    "D1": 0,
    "V1": -0.25,
    "ProductCD": "W",
    "M1": "T",
    "M2": "F",
    "id_01": -5,
    "id_12": "Found",
    "DeviceInfo": "Café phone",
}
ABSENT = ["V2", "M3", "dist1", "P_emaildomain", "id_02"]
CARD = "4111111111111111"
ORDER = {"order_id": "A-1", "paid_at": "2024-01-01T00:00:05Z", "amount": 20, "customer": CARD}


def sent(base=CLEAN, without=(), **changes):
    return json.dumps(
        {name: value for name, value in (base | changes).items() if name not in without}
    ).encode()


def read(decoder, message):
    """The one row as a dict of what is not missing."""
    decoded = decoder.transactions([message])
    assert {at: reject.reason for at, reject in decoded.rejects.items()} == {}
    rows = decoded.rows
    numbers = dict(zip(rows.schema.numbers, rows.numbers[0].tolist(), strict=True))
    texts = dict(zip(rows.schema.texts, rows.tokens[0].tolist(), strict=True))
    return (
        {decoder.profile.id: rows.ids[0], decoder.profile.time: rows.time[0]}
        | {name: number for name, number in numbers.items() if not math.isnan(number)}
        | {name: rows.vocabulary[token] for name, token in texts.items() if token}
    )


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


ODD = {
    "clean": sent(),
    "keys reversed": sent(dict(reversed(CLEAN.items()))),
    "keys sorted, indented": json.dumps(CLEAN, sort_keys=True, indent=2).encode() + b"\r\n",
    "null": sent(**dict.fromkeys(ABSENT)),
    "bare NaN": sent(**dict.fromkeys(ABSENT, math.nan)),
    "NaN as text": sent(**dict.fromkeys(ABSENT, "NaN")),
    "csv.DictReader": sent({name: str(value) for name, value in CLEAN.items()} | dict.fromkeys(ABSENT, "")),
    "pandas floats": sent({name: float(v) if isinstance(v, int) else v for name, v in CLEAN.items()}),
    "pandas floats as text": sent(TransactionID="3000001.0", card1="9633.0", TransactionDT="86400.0"),
    "exponents": sent().replace(b"68.5", b"6.85E1"),
    "spaces around": sent(ProductCD=" W ", TransactionAmt=" 68.5"),
    "booleans": sent(M1=True, M2=False),
    "booleans as text": sent(M1="true", M2="False"),
    "hyphens": sent().replace(b'"id_', b'"id-'),
    "hyphens beside empty underscores": sent(**{"id-01": -5, "id_01": None}),
    "unknown fields": sent(trace={"hops": [1, {"a": None}]}, isFraud=1, note="{[" * 100),
    "as deep as allowed": sent(trace=nested(MAX_DEPTH - 1)),
    "as large as allowed": sent().ljust(MAX_BYTES),
    "raw UTF-8": json.dumps(CLEAN, ensure_ascii=False).encode(),
    "decomposed accents": sent(DeviceInfo="Cafe\u0301 phone"),
    "byte-order mark": codecs.BOM_UTF8 + sent(),
}


@pytest.fixture(params=["first message", "key order learnt"])
def decoder(request):
    """A decoder takes another way once it knows its producer."""
    decoder = Decoder(PROFILE, SCHEMA)
    if request.param == "key order learnt":
        decoder.transactions([sent(**dict.fromkeys(ABSENT))] * 100)
        assert decoder.transactions.__self__._order.reader
    return decoder


@pytest.mark.parametrize("form", ODD)
def test_an_odd_message_reads_as_the_clean_one(decoder, form):
    assert read(decoder, ODD[form]) == CLEAN | {"TransactionID": "3000001"}


@pytest.mark.parametrize("text", [": NaN, ", 'a": NaN', '{"a":NaN}'])
def test_a_bare_nan_leaves_text_that_looks_like_one_alone(decoder, text):
    assert read(decoder, sent(DeviceInfo=text, dist1=math.nan))["DeviceInfo"] == text.strip()


def test_an_unseen_category_is_kept():
    assert read(DECODER, sent(ProductCD="never seen"))["ProductCD"] == "never seen"


BAD = {
    "tombstone": (None, "tombstone", "no value"),
    "empty": (b"", "not-json", "not JSON"),
    "cut short": (sent()[:50], "not-json", "not JSON"),
    "two objects": (sent() + sent(), "not-json", "not JSON"),
    "Python's repr": (repr(CLEAN).encode(), "not-json", "not JSON"),
    "Avro": (b"\0\0\0\0\x07\xc2\x9a\xee\x02", "no-registry", "FRAUDLINE_REGISTRY"),
    "Latin-1": (json.dumps(CLEAN, ensure_ascii=False).encode("latin-1"), "not-json", "UTF-8"),
    "half a character": (sent(DeviceInfo="\ud83d"), "not-json", "UTF-8"),
    "a list": (b"[" + sent() + b"]", "not-json", "not an object"),
    "too large": (sent().ljust(MAX_BYTES + 1), "too-large", "262,144"),
    "too deep": (sent(trace=nested(MAX_DEPTH)), "too-deep", "32"),
    "far too deep": (b'{"a":' * 20_000 + b"1" + b"}" * 20_000, "too-deep", "32"),
    "no id": (sent(without=["TransactionID"]), "missing-field", "TransactionID"),
    "blank id": (sent(TransactionID=" "), "missing-field", "TransactionID"),
    "no time": (sent(TransactionDT=None), "missing-field", "TransactionDT"),
    "no amount": (sent(TransactionAmt=math.nan), "missing-field", "TransactionAmt"),
    "inexact id": (sent(TransactionID=2**70), "bad-value", "TransactionID"),
    "long id": (sent(TransactionID="x" * 201), "bad-value", "TransactionID"),
    "true as id": (sent(TransactionID=True), "bad-value", "TransactionID"),
    "true as time": (sent(TransactionDT=True), "bad-value", "TransactionDT"),
    "false as amount": (sent(TransactionAmt=False), "bad-value", "TransactionAmt"),
    "words as amount": (sent(TransactionAmt="free"), "bad-value", 'TransactionAmt is "free"'),
    "either comma": (sent(TransactionAmt="68,500"), "bad-value", "can be 68500 or 68.500"),
    "bare Infinity": (sent(V1=-math.inf), "bad-value", "V1"),
    "inf as text": (sent(V1="inf"), "bad-value", "V1"),
    "past 64 bits": (sent().replace(b"-0.25", b"1e999"), "bad-value", "V1"),
    "past 32 bits": (sent(V1=1e300), "bad-value", "V1"),
    "past the limit": (sent(V1=1e16), "bad-value", "V1"),
    "a list as a number": (sent(card1=[9633]), "bad-value", "card1 is a list"),
    "an object as a category": (sent(ProductCD={"code": "W"}), "bad-value", "ProductCD is an object"),
    "long text": (sent(DeviceInfo="x" * 1001), "bad-value", "DeviceInfo"),
    "negative time": (sent(TransactionDT=-1), "bad-time", "TransactionDT"),
    "milliseconds": (sent(TransactionDT=1.7e12), "bad-time", "TransactionDT"),
}


@pytest.mark.parametrize("form", BAD)
def test_a_bad_message_is_set_aside_alone_with_its_field_and_cause(decoder, form):
    message, cause, words = BAD[form]
    decoded = decoder.transactions([sent(TransactionID=1, V1=1), message, sent(TransactionID=2, V1=2)])
    assert (decoded.kept, decoded.rows.ids, list(decoded.rows.number("V1"))) == ([0, 2], ["1", "2"], [1, 2])
    assert decoded.rejects[1].cause == cause
    assert words in decoded.rejects[1].reason


@pytest.mark.parametrize(
    ("fields", "report"),
    [
        ({"isFraud": 1}, Report(True)),
        ({"isFraud": "0", "source": "", "reported_at": None}, Report(False)),
        (
            {"isFraud": True, "source": "Chargeback", "reported_at": "90000"},
            Report(True, 90000, "chargeback"),
        ),
    ],
)
def test_a_label_reads_in_any_spelling(fields, report):
    assert DECODER.label(sent(fields, TransactionID="7.0")) == ("7", report)


@pytest.mark.parametrize(
    ("field", "value"),
    [("isFraud", 2), ("isFraud", None), ("TransactionID", ""), ("reported_at", -5), ("source", ["a"])],
)
def test_a_bad_label_names_its_field(field, value):
    with pytest.raises(Rejected, match=field):
        DECODER.label(sent({"TransactionID": 7, "isFraud": 1, field: value}))


@pytest.fixture
def shop_decoder(monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "a key of sixteen letters")
    profile = shop.profile(secret=["customer"])
    return Decoder(profile, profile.schema(["shop.size.m2"]))


def test_a_dotted_name_reads_nested_and_flat_fields_alike(shop_decoder):
    flat = read(shop_decoder, sent(ORDER, **{"shop.terminal": "t1", "shop.size.m2": 40}))
    assert (flat["shop.terminal"], flat["shop.size.m2"], flat["paid_at"]) == ("t1", 40, 1704067205)
    assert read(shop_decoder, sent(ORDER, shop={"terminal": "t1", "size": {"m2": "40"}})) == flat
    assert "shop.terminal" not in read(shop_decoder, sent(ORDER, shop=None))
    (reject,) = shop_decoder.transactions([sent(ORDER, shop={"size": {"m2": "big"}})]).rejects.values()
    assert 'shop.size.m2 is "big"' in reject.reason


def test_a_secret_is_hashed_and_never_quoted(shop_decoder):
    hashed = read(shop_decoder, sent(ORDER))["customer"]
    assert hashed.startswith("#") and CARD not in hashed
    assert read(shop_decoder, sent(ORDER, customer=int(CARD)))["customer"] == hashed
    values = [CARD * 100, [CARD], {CARD: CARD}]
    bad = [*(sent(ORDER, customer=value) for value in values), sent(ORDER)[:-2], sent(ORDER) + b"\xff"]
    rejects = shop_decoder.transactions(bad).rejects
    assert len(rejects) == len(bad)
    assert not any(CARD[:6] in reject.reason for reject in rejects.values())


def assert_read_or_rejected(decoder, messages):
    for decode in decoder.transactions, decoder.identities:
        decoded = decode(messages)
        assert sorted([*decoded.kept, *decoded.rejects]) == list(range(len(messages)))
        assert not np.isinf(decoded.rows.numbers).any()
        # What goes on to Redis and Kafka must be encodable.
        "".join([*decoded.rows.ids, *decoded.rows.vocabulary.values()]).encode()
        assert all(len(reject.reason.encode()) < 400 for reject in decoded.rejects.values())
    paid = decoder.transactions(messages).rows
    assert np.isfinite(paid.time).all() and np.isfinite(paid.amount).all()
    for message in messages:
        try:
            assert decoder.label(message)[0]
        except Rejected as reject:
            assert reject.reason


_TEXTS = st.text(st.characters()) | st.sampled_from(
    ["inf", "-nan", "1e999", "T", "\ud800", "0001-01-01T00:00+14:00"]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([10**400, -(2**63)]) | st.floats() | _TEXTS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.just("terminal") | _TEXTS, inner, max_size=2)
    ),
    max_leaves=3,
)
_FIELDS = st.sampled_from([*CLEAN, *ORDER, "shop", "id-01", "isFraud", "fraud", "source", "reported_at"])


@settings(max_examples=300)
@given(st.dictionaries(_FIELDS, _VALUES, min_size=1, max_size=2))
def test_any_value_in_any_field_is_read_or_rejected(changes):
    message = sent(CLEAN | ORDER | {"isFraud": 1, "fraud": 1} | changes)
    for decoder in DECODER, Decoder(shop.profile(), shop.profile().schema()):
        assert_read_or_rejected(decoder, [message, sent()])


def test_any_bytes_are_read_or_rejected():
    chance, messages = random.Random(4), []
    pieces = [
        b"NaN",
        b"-Infinity",
        b"\\ud800",
        b"\\u0000",
        b"e999",
        b"9" * 5000,
        b"[",
        b"}",
        b'"',
        b"\xff",
        b"",
    ]
    for _ in range(5000):
        message = bytearray(sent(isFraud=1))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(message))
            message[at : at + chance.randrange(4)] = chance.choice([*pieces, chance.randbytes(2)])
        messages.append(bytes(message))
    assert_read_or_rejected(DECODER, messages)
    assert 100 < len(DECODER.transactions(messages).kept) < 4900
