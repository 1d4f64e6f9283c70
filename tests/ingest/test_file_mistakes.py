import gzip

import pytest

from features.errors import BadInput
from ingest.files import delimited
from ingest.files.labels import read_labels
from ingest.files.transactions import TransactionFile
from tests.ingest.shop import FORMS, IDENTITIES, ROWS, json_lines, profile, save, text, zipped

SHOP = profile()
ONE_LINE = [row | {"note": None, "shop.terminal": "t1"} for row in ROWS]
CSV = text(ONE_LINE)
COMMAS = FORMS["decimal-commas.csv"]


def changed(**values):
    """The rows with other values on line 42 of a CSV file."""
    return [*ONE_LINE[:40], ONE_LINE[40] | values, *ONE_LINE[41:]]


def refusal(action):
    with pytest.raises(BadInput) as caught:
        action()
    return str(caught.value)


AT_OPENING = {
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "header only": (CSV.partition("\n")[0], "has a header but no rows"),
    "no header": (CSV.partition("\n")[2], "has no column order_id, paid_at, amount"),
    "other schema": (CSV.replace("amount", "sum"), "has no column amount. For other names, draft a profile"),
    "column twice": (CSV.replace("V10", "V2"), "has two columns named V2"),
    "two spellings": (CSV.replace("V10", "AMOUNT").replace("amount", "Amount"), "could both be amount"),
    "identities": (text(IDENTITIES), "holds identities"),
    "cut row": (CSV[:-12], "line 61 has"),
    "cut quote": (CSV + '1,"two', "line 62: a quote is never closed"),
    "cut gzip": (gzip.compress(CSV.encode())[:-30], "is cut short or damaged"),
    "cut zip": (zipped({"t.csv": CSV})[:-30], "is cut short or damaged"),
    "cut parquet": (FORMS["flat.parquet"](ROWS)[:-30], "is cut short or damaged"),
    "cut json": (json_lines(ROWS)[:-30], "line 60 is not one whole JSON object"),
    "json array": ('[{"order_id": 1}, 2]', "is a JSON array of other things"),
    "cut json array": ('[{"order_id": 1}', "is not whole JSON"),
    "endless line": (gzip.compress(b"a" * (3 << 20)), "line 1 is longer than 1 MB"),
    "spreadsheet": (zipped({"xl/workbook.xml": ""}), "cannot be read as a workbook"),
    "two tables": (zipped({"a.csv": CSV, "b.csv": CSV}), "/a.csv line 2. Each id may come only once"),
    "utf-16": (CSV.encode("utf-16"), "is not UTF-8 text"),
    "latin-1": (text(changed(channel="café")).encode("latin-1"), "line 42 is not UTF-8 text"),
    "extra field": (
        text(changed(V2="1|5")).replace("|", ","),
        "line 42 has 12 fields, but the header has 11",
    ),
    "repeated id": (text(changed(order_id=1003.0)), 'line 42: order_id is "1003.0", the same as on line 5'),
    "no id": (text(changed(order_id=None)), "line 42: order_id is empty"),
    "long id": (text(changed(order_id="1" * 201)), "expected at most 200 characters"),
    "inexact id": (json_lines(changed(order_id=1e17)), "line 41: order_id is 1e+17, expected text"),
    "no time": (text(changed(paid_at=None)), "line 42: paid_at is empty"),
    "either date": (
        text(changed(paid_at="01/02/2024")),
        'line 42: paid_at is "01/02/2024", in which the day or the month',
    ),
    "absurd time": (
        text(changed(paid_at="2200-01-01")),
        'line 42: paid_at is "2200-01-01", expected a time from',
    ),
    "no amount": (text(changed(amount=None)), "line 42: amount is empty"),
    "wordy amount": (text(changed(amount="free")), 'line 42: amount is "free", expected a number.'),
    "either comma": (text(changed(amount="1,234")), 'line 42: amount is "1,234", which can be 1234 or 1.234'),
    "either point": (
        COMMAS(changed(amount="1.234")),
        'line 42: amount is "1.234", which can be 1234 or 1.234',
    ),
    "both marks": (
        'order_id,paid_at,amount\n1,2024-01-01,1.234\n2,2024-01-01,"1,5"\n3,2024-01-01,2.5',
        "line 2: amount",
    ),
    "either year": (
        "order_id,paid_at,amount\n1,24/03/13,1\n2,24/03/14,1\n",
        "the year may come first or last",
    ),
    "either euro": (text(changed(amount="1.234 €")), "which can be 1234 or 1.234"),
    "no such day": (text(changed(paid_at="31.02.2024")), 'line 42: paid_at is "31.02.2024", expected a date'),
    "no clue to the mark": ("order_id;paid_at;amount\n1;2024-01-01;1.234\n", "line 2: amount is"),
    "odd label": (text(changed(fraud=2)), 'line 42: fraud is "2", expected 1 for fraud or 0'),
    "lines above": (
        "Title\n\n" + text([ROWS[0] | {"note": "a\nb"}, ONE_LINE[1] | {"fraud": 2}]),
        "line 6: fraud",
    ),
    "parquet value": (FORMS["flat.parquet"](changed(fraud=2)), "row 41: fraud"),
}
IN_READING = {
    "word": (text(changed(V2="high")), 'line 42: V2 is "high", expected a number'),
    "infinity": (text(changed(V2="inf")), "line 42: V2 is Infinity, expected a finite number"),
    "huge": (text(changed(V2=1e16)), "line 42: V2 is 1e+16, expected a finite number"),
    "list for a number": (json_lines(changed(V2=[1])), "line 41: V2 is [1], expected a number"),
    "list for a text": (json_lines(changed(channel=["a"])), 'line 41: channel is ["a"], expected text'),
}


@pytest.fixture(params=[delimited.BLOCK, 500])
def any_block(request, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", request.param)


@pytest.mark.parametrize("mistake", AT_OPENING)
def test_a_mistake_is_named_on_opening(mistake, tmp_path, any_block):
    content, words = AT_OPENING[mistake]
    path = save(tmp_path / "orders", content)
    message = refusal(lambda: TransactionFile(path, SHOP))
    assert message.startswith(str(path))
    assert words in message


@pytest.mark.parametrize("mistake", IN_READING)
def test_a_wrong_value_is_named_alike_for_chunks_and_messages(mistake, tmp_path, any_block):
    content, words = IN_READING[mistake]
    file = TransactionFile(save(tmp_path / "orders", content), SHOP)
    assert words in refusal(lambda: list(file.chunks(SHOP.schema(file.columns))))
    assert words in refusal(lambda: list(file.messages()))


def test_a_short_row_in_a_large_file_is_named(made_up, tmp_path):
    lines = (made_up / "train_transaction.csv").read_text().splitlines()
    lines[3000] = lines[3000].rsplit(",", 2)[0]
    path = save(tmp_path / "t.csv", "\n".join([*lines, ""]))
    own = profile(id="TransactionID", time="TransactionDT", time_format="seconds", amount="TransactionAmt")
    assert "line 3001 has 392 fields, but the header has 394. It stops at V337" in refusal(
        lambda: TransactionFile(path, own)
    )


def test_a_row_past_the_limit_is_refused(tmp_path):
    path = save(tmp_path / "t.csv", CSV + '1,"' + "x\n" * (11 << 20))
    assert "line 62: a row is longer than 16 MB" in refusal(lambda: TransactionFile(path, SHOP))


def test_paths_that_hold_no_table_are_named(tmp_path):
    assert "No such file" in refusal(lambda: TransactionFile(tmp_path / "absent.csv", SHOP))
    assert "holds no transaction table" in refusal(lambda: TransactionFile(tmp_path, SHOP))
    archive = save(tmp_path / "a.zip", zipped({"t.csv": CSV}))
    assert "does not hold u.csv. It holds t.csv" in refusal(lambda: TransactionFile(archive / "u.csv", SHOP))


def test_mistakes_with_identities_are_named(tmp_path):
    orders, late = save(tmp_path / "t.csv", CSV), save(tmp_path / "i.csv", text(IDENTITIES))
    assert "The files are swapped" in refusal(lambda: TransactionFile(late, SHOP, orders))
    assert "none of the columns" in refusal(lambda: TransactionFile(orders, SHOP, orders))
    save(late, text(IDENTITIES + IDENTITIES[:1]))
    assert 'i.csv line 22: order_id is "1000", the same as on line 2' in refusal(
        lambda: TransactionFile(orders, SHOP, late)
    )


def test_columns_that_a_bundle_needs_are_named(tmp_path):
    late = save(tmp_path / "i.csv", text(IDENTITIES).replace("id_01", "other"))
    file = TransactionFile(save(tmp_path / "t.csv", CSV), SHOP, late)
    assert "t.csv has no column V3, V4. The bundle needs" in refusal(lambda: file.require(["V2", "V3", "V4"]))
    assert "i.csv has no column id_01" in refusal(lambda: file.require(["id_01"]))


def test_no_error_shows_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "k" * 32)
    own, card = profile(secret=["customer"]), "4111111111111111"
    file = TransactionFile(save(tmp_path / "t.jsonl", json_lines(changed(customer=[card]))), own)
    assert "line 41: customer is not valid" in refusal(lambda: list(file.chunks(own.schema())))
    headless = save(tmp_path / "t.csv", f"1,{card},{card}\n2,{card},5\n")
    assert card not in refusal(lambda: TransactionFile(headless, own))


def test_a_file_of_labels_needs_a_label_on_every_row(tmp_path):
    path = save(tmp_path / "labels.csv", "order_id,fraud\n1,1\n2,\n")
    assert "line 3: fraud is empty" in refusal(lambda: read_labels(path, SHOP))
    assert "has no column fraud" in refusal(lambda: read_labels(save(path, "order_id,x\n1,1\n"), SHOP))
