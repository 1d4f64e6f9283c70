import json
import random
from datetime import UTC

import numpy as np
import pytest

from features.labels import Report
from features.profile import load_profile
from features.values import conceal
from ingest.files import delimited
from ingest.files.labels import read_labels
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from tests.ingest.shop import FORMS, IDENTITIES, ROWS, json_lines, profile, save, text, zipped

SHOP = profile()


def plain(rows):
    words = [[rows.vocabulary.get(token) for token in row] for row in rows.tokens.tolist()]
    return rows.ids, rows.time.tolist(), rows.amount.tolist(), rows.numbers.tobytes(), words


def chunks(file, profile=SHOP, size=16):
    found = file.chunks(profile.schema(file.columns), size)
    return [(*plain(chunk.rows), chunk.is_fraud.tobytes()) for chunk in found]


def everything(file):
    sent = [
        [column.tolist() for column in (m.ids, m.time, m.keys, m.transactions, m.identities)]
        for m in file.messages(size=16)
    ]
    return file.count, file.columns, file.labelled, file.times.tolist(), file.notices, chunks(file), sent


@pytest.fixture
def clean(tmp_path):
    return TransactionFile(
        save(tmp_path / "t.csv", text(ROWS)), SHOP, save(tmp_path / "i.csv", text(IDENTITIES))
    )


def test_a_clean_file_gives_its_values(clean):
    (chunk,) = clean.chunks(SHOP.schema(clean.columns))
    rows = chunk.rows

    def words(column):
        return [rows.vocabulary.get(token) for token in rows.token(column).tolist()]

    assert rows.ids == [str(row["order_id"]) for row in ROWS]
    assert rows.time.tolist() == [row["paid_at"].replace(tzinfo=UTC).timestamp() for row in ROWS]
    assert rows.amount.tolist() == [row["amount"] for row in ROWS]
    assert chunk.is_fraud.tolist() == [row["fraud"] for row in ROWS]
    assert words("customer") == [row["customer"] and f"{row['customer']:.0f}" for row in ROWS]
    assert words("gift") == [{True: "T", False: "F", None: None}[row["gift"]] for row in ROWS]
    assert words("shop.terminal") == [row["shop.terminal"] for row in ROWS]
    assert words("device")[:4] == ["SM-G9", None, None, "iOS"]
    np.testing.assert_array_equal(rows.number("V2"), np.array([row["V2"] for row in ROWS], np.float32))
    np.testing.assert_array_equal(rows.number("id_01")[:4], [np.nan, np.nan, np.nan, -5.5])
    assert clean.columns[-2:] == ("V2", "V10")
    assert clean.notices == []


@pytest.mark.parametrize("block", [delimited.BLOCK, 700])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(form, block, clean, tmp_path, monkeypatch):
    expected = everything(clean)
    monkeypatch.setattr(delimited, "BLOCK", block)
    identity = save(tmp_path / "identity" / form, FORMS[form](IDENTITIES))
    assert everything(TransactionFile(save(tmp_path / form, FORMS[form](ROWS)), SHOP, identity)) == expected


def test_merged_identities_read_as_separate_ones(clean, tmp_path):
    by_id = {row["order_id"]: row for row in IDENTITIES}
    merged = [row | by_id.get(row["order_id"], {"id_01": None, "device": None}) for row in ROWS]
    file = TransactionFile(save(tmp_path / "merged.csv", text(merged)), SHOP)
    assert (file.columns, chunks(file)) == (clean.columns, chunks(clean))
    assert json.loads(next(file.messages()).transactions[0])["device"] == "SM-G9"


KAGGLE = {
    "sample_submission.csv": "order_id,fraud\n1,0.5\n",
    "test_identity.csv": text([IDENTITIES[1]]),
    "test_transaction.csv": text(ROWS[3:5]),
    "train_identity.csv": text(IDENTITIES),
    "train_transaction.csv": text(ROWS),
}


def test_kaggles_zip_and_folder_give_the_training_pair(clean, tmp_path):
    for name, content in KAGGLE.items():
        save(tmp_path / "folder" / name, content)
        save(tmp_path / "zips" / f"{name}.zip", zipped({name: content}))
    for path in tmp_path / "folder", tmp_path / "zips", save(tmp_path / "all.zip", zipped(KAGGLE)):
        assert everything(TransactionFile(path, SHOP)) == everything(clean)


def test_a_file_named_inside_a_zip_brings_its_own_identities(tmp_path):
    file = TransactionFile(save(tmp_path / "all.zip", zipped(KAGGLE)) / "test_transaction.csv", SHOP)
    (sent,) = file.messages()
    assert sent.identities.tolist() == [b'{"order_id":1003,"device":"iOS","id_01":-5.5}', None]


def test_an_exported_folder_reads_back(clean, tmp_path):
    folder = tmp_path / "export"
    save(folder / "transactions.jsonl", json_lines(ROWS))
    save(folder / "identities.jsonl", json_lines(IDENTITIES))
    save(folder / "labels.jsonl", json_lines([{"order_id": 1000, "fraud": 1}]))
    assert everything(TransactionFile(folder, SHOP)) == everything(clean)
    assert read_labels(folder, SHOP) == {"1000": [Report(True)]}


def test_an_export_with_no_identities_or_labels_reads_back(tmp_path):
    for name, content in {"transactions": json_lines(ROWS), "identities": "", "labels": ""}.items():
        save(tmp_path / f"{name}.jsonl", content)
    assert TransactionFile(tmp_path, SHOP).count == len(ROWS)


def test_ties_keep_the_files_order(tmp_path):
    rows = [ROWS[0] | {"order_id": f"o{at}", "paid_at": ROWS[at % 2]["paid_at"]} for at in range(40)]
    file = TransactionFile(save(tmp_path / "ties.csv", text(rows)), SHOP)
    expected = [f"o{at}" for at in [*range(0, 40, 2), *range(1, 40, 2)]]
    assert [id_ for chunk in file.chunks(SHOP.schema(), 7) for id_ in chunk.rows.ids] == expected
    assert [id_ for sent in file.messages(size=7) for id_ in sent.ids] == expected


def test_an_ordered_file_is_handed_on_before_its_end_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 300)
    path = save(tmp_path / "t.csv", text([*ROWS[:-1], ROWS[-1] | {"V2": "wrong"}]))
    file = TransactionFile(path, SHOP)
    assert next(file.chunks(SHOP.schema(["V2"]), 5)).rows.ids[-1] == "1004"
    assert next(file.messages(size=5)).ids[-1] == "1004"


def replayed(file, profile):
    """The rows that a worker makes of the file's messages."""
    schema = profile.schema(file.columns)
    (sent,) = file.messages(size=file.count)
    rows = Decoder(profile, schema).transactions(sent.transactions.tolist()).rows
    late = Decoder(profile, profile.identity_schema).identities([m for m in sent.identities if m]).rows
    rows.join([at for at, message in enumerate(sent.identities) if message], late)
    return plain(rows)


def test_messages_decode_to_the_files_rows(clean):
    assert replayed(clean, SHOP) == chunks(clean, size=100)[0][:-1]


def test_full_width_messages_decode_to_the_files_rows(made_up):
    ieee = load_profile()
    file = TransactionFile(made_up, ieee)
    assert replayed(file, ieee) == chunks(file, ieee, file.count)[0][:-1]


@pytest.mark.parametrize("time_format", ["seconds", "epoch_ms"])
def test_any_number_survives_its_message(time_format, tmp_path):
    chance = random.Random(3)
    numbers = [
        -0.0,
        1e15,
        5e-324,
        100.0,
        *(chance.uniform(-1, 1) * 10 ** chance.randint(-20, 14) for _ in range(300)),
    ]
    rows = [
        ROWS[0] | {"order_id": f"0{at}", "paid_at": 1700000001 + at * 7, "amount": n, "V2": n}
        for at, n in enumerate(numbers)
    ]
    own = profile(time_format=time_format)
    file = TransactionFile(save(tmp_path / "t.csv", text(rows)), own)
    expected = chunks(file, own, file.count)[0][:-1]
    assert expected[2] == numbers
    assert replayed(file, own) == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_cutting_columns_out_of_a_large_block_changes_nothing(ending, made_up, tmp_path):
    ieee = load_profile()
    lines = (made_up / "train_transaction.csv").read_text().splitlines()
    large = save(tmp_path / "large.csv", ending.join([*lines, ""]))
    assert large.stat().st_size > 2 << 20
    few, every = (
        next(file.chunks(ieee.schema(columns), 10**6)).rows
        for file in [TransactionFile(large, ieee)]
        for columns in (file.columns[::-5], file.columns)
    )
    for name in few.schema.numbers:
        np.testing.assert_array_equal(few.number(name), every.number(name))
    for name in few.schema.texts:
        np.testing.assert_array_equal(few.token(name), every.token(name))


def test_messages_hold_neither_the_label_nor_ignored_nor_missing_values(clean):
    (sent,) = clean.messages(since=clean.times[10])
    assert sent.ids[0] == "1010"
    assert sent.keys.tolist() == [b"%d" % (row["customer"] or row["order_id"]) for row in ROWS[10:]]
    for message, row in zip(sent.transactions, ROWS[10:], strict=True):
        assert json.loads(message).keys() == {k for k, v in row.items() if v is not None} - {"fraud", "note"}


def test_a_secret_is_concealed_in_rows_and_keys_but_sent_to_the_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "k" * 32)
    own, card = profile(secret=["customer"]), "4111111111111111111"
    file = TransactionFile(save(tmp_path / "t.csv", text([ROWS[0] | {"customer": card}])), own)
    (chunk,), (sent,) = file.chunks(own.schema()), file.messages()
    assert card not in chunk.rows.vocabulary.values()
    assert sent.keys.tolist() == [conceal(card).encode()]
    assert json.loads(sent.transactions[0])["customer"] == card
    assert replayed(file, own) == chunks(file, own)[0][:-1]


def test_the_bundles_spelling_is_adopted(tmp_path):
    file = TransactionFile(save(tmp_path / "t.csv", text([ROWS[0] | {"risk score": 7}])), SHOP)
    file.require(["Risk_Score"])
    assert next(file.chunks(SHOP.schema(["Risk_Score"]))).rows.number("Risk_Score") == [7]
    assert json.loads(next(file.messages()).transactions[0])["Risk_Score"] == 7


def test_what_is_left_out_is_said(tmp_path):
    path = save(tmp_path / "t.csv", text([row | {"email": "a@example.com"} for row in ROWS]))
    strays = [row | {"order_id": row["order_id"] + 6, "screen": 5} for row in IDENTITIES]
    file = TransactionFile(path, SHOP, save(tmp_path / "i.csv", text(strays)))
    assert not {"email", "screen"} & {*file.columns}
    assert b"example.com" not in next(file.messages()).transactions[0]
    for notice, words in zip(file.notices, ["as text: email", "2 of 20 identities", ": screen"], strict=True):
        assert words in notice


def test_a_file_without_identities_or_labels_can_be_scored(tmp_path):
    unlabelled = [{k: v for k, v in row.items() if k != "fraud"} for row in ROWS]
    file = TransactionFile(save(tmp_path / "t.csv", text(unlabelled)), SHOP)
    file.require(["id_01", "V2"])
    (chunk,) = file.chunks(SHOP.schema())
    assert not file.labelled
    assert np.isnan(chunk.is_fraud).all() and np.isnan(chunk.rows.number("id_01")).all()
    assert "No identities" in file.notices[0] and "id_01" in file.notices[0]


def test_labels_are_read_with_their_source_and_time(tmp_path):
    lines = [
        "Order ID;FRAUD;Source;reported_at",
        "7;1;Chargeback;1970-01-02",
        "7;0;verdict;",
        "8;1;;",
        "8;0;;",
    ]
    reports = read_labels(save(tmp_path / "labels.csv", "\n".join(lines)), SHOP)
    assert reports == {
        "7": [Report(True, 86400, "chargeback"), Report(False, None, "verdict")],
        "8": [Report(False)],
    }


def test_an_ignored_identity_column_that_makes_a_link_is_joined_to_its_own_place(tmp_path):
    linked = profile(links=[["id_01"]], numeric=["id_01"], ignored=["note", "id_01"])
    files = save(tmp_path / "t.csv", text(ROWS)), linked, save(tmp_path / "i.csv", text(IDENTITIES))
    (chunk,) = TransactionFile(*files).chunks(linked.schema())
    assert chunk.rows.number("id_01")[3] == -5.5
    np.testing.assert_array_equal(chunk.rows.number("amount"), np.float32([row["amount"] for row in ROWS]))
