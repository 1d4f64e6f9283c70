"""Strangers stay apart: guests, long codes, and codes that a spreadsheet has rounded."""

import json

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from features.catalog import Catalog, fingerprint
from features.errors import BadInput
from features.keys import Keys, key_of, subject
from features.labels import LabelFeed
from features.profile import Profile, load_profile
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.layout import ORIGIN, transactions_table, with_columns
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from ingest.messages.tabulating import Tabulator
from scoring.backtest import Backtest
from scoring.records import Waiting, from_waiting
from tests.features.payments import PROFILE as PAYMENTS
from tests.features.payments import features_of, rows_of
from tests.ingest.shop import json_lines, save, text
from tests.ingest.test_drafting import drafted, handbook_rows

PROFILE = Profile(
    id="id",
    time="time",
    amount="amount",
    label="fraud",
    partition_key="card",
    client=("card",),
    links=(("seller",), ("till",)),
    numeric=("card",),
    coded=("seller",),
)
SCHEMA = PROFILE.schema()
COLUMNS = "card", "seller", "till"
STARTS = [2**24, 10**9, 10**15 + 1, 2**63 - 1, 10**29, 10**45]


def payments(codes, columns=COLUMNS):
    return [
        {"id": at, "time": at, "amount": 5} | dict.fromkeys(COLUMNS, 1) | dict.fromkeys(columns, code)
        for at, code in enumerate(codes)
    ]


def from_file(path):
    (chunk,) = TransactionFile(path, PROFILE).chunks(SCHEMA)
    return chunk.rows


def from_messages(messages, learnt=False):
    decoder = Decoder(PROFILE, SCHEMA)
    if learnt:
        decoder.transactions([json.dumps(row).encode() for row in payments(range(50))])
    decoded = decoder.transactions(messages)
    assert not decoded.rejects
    return decoded.rows


def parquet(rows, folder):
    long = any(isinstance(row["card"], int) and row["card"] >= 2**63 for row in rows)
    schema = pa.schema(
        (name, pa.decimal256(60) if long and name in COLUMNS else pa.int64()) for name in rows[0]
    )
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows, schema), folder / "t.parquet")
    return from_file(folder / "t.parquet")


def replayed(rows, folder):
    (sent,) = TransactionFile(save(folder / "t.csv", text(rows)), PROFILE).messages()
    assert sent.keys.tolist() == [b"%d" % (row["card"] or row["id"]) for row in rows]
    return from_messages(sent.transactions.tolist())


def archived(rows, folder):
    decoded = Tabulator(PROFILE, True, ()).decode([json.dumps(row).encode() for row in rows]).rows
    (archive := Archive(Address(str(folder / "archive")))).claim("test", PROFILE)
    origins = dict.fromkeys(ORIGIN, range(len(rows)))
    archive["transactions"].append(with_columns(transactions_table(PROFILE, decoded), **origins))
    return from_file(folder / "archive")


WAYS = {
    "CSV": lambda rows, folder: from_file(save(folder / "t.csv", text(rows))),
    "CSV with semicolons": lambda rows, folder: from_file(save(folder / "t.csv", text(rows, delimiter=";"))),
    "JSON Lines": lambda rows, folder: from_file(save(folder / "t.jsonl", json_lines(rows))),
    "Parquet": parquet,
    "messages": lambda rows, _: from_messages([json.dumps(row).encode() for row in rows]),
    "messages in a known order": lambda rows, _: from_messages([json.dumps(r).encode() for r in rows], True),
    "messages of text": lambda rows, _: from_messages(
        [
            json.dumps({name: str(value) for name, value in row.items() if value is not None}).encode()
            for row in rows
        ]
    ),
    "replay": replayed,
    "export": archived,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("start", STARTS)
def test_neighbouring_long_codes_stay_apart(start, way, tmp_path):
    codes = [start, start + 1, 7, start, None]
    rows, keys = WAYS[way](payments(codes), tmp_path), Keys(PROFILE)
    fields = keys.fields(rows)
    assert fields == [dict.fromkeys(COLUMNS, str(code)) if code else {} for code in codes]
    for column in Catalog(PROFILE, SCHEMA).read(observed(rows)).codes.T.tolist():
        assert [column.index(code) for code in column] == [0, 1, 2, 0, 4]
    listed = [[key_of(PROFILE, name, own) for name in PROFILE.keys] for own in fields[:4]]
    assert listed == keys.of(rows)[:4].tolist()


def observed(rows):
    return Backtest(Catalog(PROFILE, SCHEMA), LabelFeed(None)).observe(rows, np.zeros(len(rows), np.float32))


@pytest.mark.parametrize("code", [12345678, 1234567891])
def test_a_reason_gives_every_digit_of_a_code(code):
    rows, catalog = from_messages([json.dumps(payments([code])[0]).encode()]), Catalog(PROFILE, SCHEMA)
    value = catalog.value(catalog.read(observed(rows)), rows.vocabulary, 0, "seller")
    assert catalog.family_of["seller"].describe("seller", value, {}) == f"seller is {code}"


def test_short_codes_keep_the_hashes_that_stored_state_has():
    profile = load_profile()
    assert fingerprint(profile) == "43ff3f96df7b912d"
    assert key_of(profile, "client", {"card1": "16777215", "day-D1": "3"}) == 3997831032923735865


def test_an_identity_stored_without_long_codes_still_opens():
    stored = msgspec.msgpack.encode([b"", ["phone"]])
    rows = from_waiting([msgspec.msgpack.decode(stored, type=Waiting)], PAYMENTS.identity_schema)
    assert list(rows.vocabulary.values()) == ["phone"]


@pytest.mark.parametrize("column", ["id", *COLUMNS])
@pytest.mark.parametrize("code", ["4.00012E+15", "4,00012E+15", "1.23457e+11", "4E+18", 4.00012e15])
def test_a_code_that_a_spreadsheet_rounded_is_refused(code, column, tmp_path):
    rows, cause = payments([3, code], [column]), f"{column} is .* a spreadsheet has rounded"
    with pytest.raises(BadInput, match=f"line 2: {cause}"):
        from_file(save(tmp_path / "t.jsonl", json_lines(rows)))
    if isinstance(code, str):
        with pytest.raises(BadInput, match=f"line 3: {cause}"):
            from_file(save(tmp_path / "t.csv", text(rows)))
    decoded = Decoder(PROFILE, SCHEMA).transactions([json.dumps(row).encode() for row in rows])
    assert decoded.kept == [0] and "a spreadsheet has rounded" in decoded.rejects[1].reason


def test_a_code_with_an_e_in_it_is_kept(tmp_path):
    codes = ["12E45", "1E15", "12E+45", "1e+05"]
    rows = from_file(save(tmp_path / "t.csv", text(payments(codes, ["till"]))))
    assert [fields["till"] for fields in Keys(PROFILE).fields(rows)] == codes


@pytest.mark.parametrize("digits", [10, 19, 30])
def test_a_draft_has_long_codes_as_text(digits, tmp_path):
    rows = [row | {"seller_code": 10 ** (digits - 1) + at % 250} for at, row in enumerate(handbook_rows())]
    profile = drafted(save(tmp_path / "t.csv", text(rows)))
    assert (profile.categorical, profile.coded) == (("seller_code",), ())


def test_a_draft_names_a_rounded_id(tmp_path):
    rows = [row | {"TRANSACTION_ID": "4.00012E+15"} for row in handbook_rows()]
    with pytest.raises(BadInput, match=r"TRANSACTION_ID .* a spreadsheet has rounded"):
        drafted(save(tmp_path / "t.csv", text(rows)))


def test_guests_share_no_history_and_no_known_fraud():
    rows = [{"time": 100 * at, "zip": 1, "age": 0, "fraud": 1} for at in range(5)]
    guests = features_of([row | {"card": None} for row in rows], LabelFeed(0))
    strangers = features_of([row | {"card": f"c{at}"} for at, row in enumerate(rows)], LabelFeed(0))
    assert guests.pop("derived:partial_client").all()
    assert guests["known:zip:frauds"][1:].tolist() == [1, 2, 3, 4]
    for name, values in guests.items():
        np.testing.assert_array_equal(values, strangers[name], name)


def test_a_guest_is_not_the_client_whose_number_is_its_id():
    keys = Keys(PAYMENTS).of(rows_of([{"time": 0, "card": None}, {"time": 0, "card": 0}]))
    assert (keys[0, :2] != keys[1, :2]).all()


def test_guests_cannot_be_listed_together():
    with pytest.raises(BadInput, match="needs a value for card"):
        key_of(PAYMENTS, "client", {"zip": "1"})
    assert subject(PAYMENTS, "card", {}) == "a client with no card"
