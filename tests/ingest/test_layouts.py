"""Tables that lack an id or a client, come in parts, or hold several currencies."""

import gzip
import json
from datetime import datetime, timedelta
from io import BytesIO

import pandas as pd
import pytest

from features.errors import BadInput
from features.profile import load_profile, read_profile
from ingest.drafting.profile import draft
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from ingest.notations import read_number
from tests.ingest.shop import FORMS, ROWS, SETTINGS, json_lines, profile, save, text
from tests.ingest.test_drafting import drafted, handbook_rows, payments
from tests.ingest.test_files import SHOP, everything, plain


def rows_in(files, own):
    file = TransactionFile(files, own)
    (chunk,) = file.chunks(own.schema(file.columns))
    return chunk.rows


def as_messages(rows, own, schema):
    return Decoder(own, schema).transactions(json_lines(rows).encode().splitlines())


@pytest.fixture
def clean(tmp_path):
    return everything(TransactionFile(save(tmp_path / "t.csv", text(ROWS)), SHOP))


def test_parts_are_one_table(clean, tmp_path):
    first = save(tmp_path / "out" / "part-2.csv.gz", FORMS["packed.csv.gz"](ROWS[:20]))
    second = save(tmp_path / "out" / "part-10", FORMS["other-column-order.csv"](ROWS[20:]))
    for name in ("_SUCCESS", ".part-2.crc", "part-11.csv"):
        save(tmp_path / "out" / name, "")
    save(tmp_path / "out" / "README.txt", "Made on Monday")
    save(tmp_path / "out" / "part-12.csv.gz", gzip.compress(b""))
    for files in (tmp_path / "out", [first, second], tmp_path / "out" / "part-*[0z]"):
        assert everything(TransactionFile(files, SHOP)) == clean
    with pytest.raises(BadInput, match="look like one table twice"):
        TransactionFile([first, first], SHOP)
    with pytest.raises(BadInput, match="have different columns"):
        TransactionFile([first, save(tmp_path / "other.csv", "order_id,fraud\n1,1\n")], SHOP)


def test_what_a_folder_leaves_out_is_told(tmp_path):
    for name in ("transactions_2023.csv", "payments_2024.csv", "labels.csv"):
        save(tmp_path / name, text(ROWS))
    (notice,) = TransactionFile(tmp_path, SHOP).notices
    assert notice.startswith("Not read: payments_2024.csv. ")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(BadInput, match="is a Delta Lake table"):
        TransactionFile(tmp_path, SHOP)


def test_a_namespace_takes_one_file_of_numbered_rows(settings, command, tmp_path):
    toml = save(tmp_path / "p.toml", 'time = "t"\namount = "sum"\nlabel = "fraud"')
    first, second = (save(tmp_path / f"{time}.csv", f"t,sum\n{time},1\n") for time in (5, 6))
    assert "Backfilled 1" in command("backfill", first, "--profile", toml)
    assert "already seen" in command("backfill", first, "--profile", toml)
    for name in ("backfill", "replay"):
        with pytest.raises(BadInput, match="stand for another file's rows"):
            command(name, second, "--profile", toml)


@pytest.mark.parametrize("written", ["USD1234.50", "₹1,234.50", "1 234,50 zł", "US$ 1,234.50"])
def test_money_as_people_write_it(written):
    assert read_number(written) == 1234.5


def test_a_folder_gives_its_files_a_column(clean, tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "out", partition_cols=["channel"])
    assert everything(TransactionFile(tmp_path / "out", SHOP)) == clean


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_stated_encoding(encoding, clean, tmp_path):
    path = save(tmp_path / "saved.txt", text(ROWS, delimiter="\t").encode(encoding))
    assert everything(TransactionFile(path, profile(encoding=encoding))) == clean
    with pytest.raises(BadInput, match="set encoding in the profile"):
        TransactionFile(path, SHOP)


def test_a_workbooks_sheet_is_chosen_and_its_rounded_codes_are_refused(tmp_path):
    with pd.ExcelWriter(book := BytesIO()) as sheets:
        pd.DataFrame(ROWS).to_excel(sheets, sheet_name="March", startrow=2, index=False)
        pd.DataFrame([ROWS[0] | {"customer": 4000123456789010}]).to_excel(
            sheets, sheet_name="Cards", index=False
        )
    path = save(tmp_path / "book.xlsx", book.getvalue())
    assert TransactionFile(path / "March", SHOP).count == len(ROWS)
    with pytest.raises(BadInput, match=r"Cards line 2: customer .* a spreadsheet has rounded"):
        rows_in(path / "Cards", SHOP)


def test_rows_are_numbered_and_their_time_is_joined_in_files_and_messages(tmp_path):
    own = read_profile(
        'time = "at"\ntime_columns = ["Year", "Month", "Day", "Time"]\ntime_format = "datetime"\n'
        'time_zone = "Europe/Berlin"\namount = "Amount"\nlabel = "Fraud"',
        "",
    )
    written = [
        {"Year": 2024, "Month": 1, "Day": day, "Time": "01:00", "Amount": amount, "Fraud": fraud}
        for day, amount, fraud in [(2, "$1,234.50", "No"), (1, "$-7", "YES"), (3, "($1,000)", "f")]
    ]
    file = TransactionFile(save(tmp_path / "t.csv", text(written)), own)
    ((rows, is_fraud),) = ((own.rows, own.is_fraud) for own in file.chunks(own.schema(file.columns)))
    assert (rows.ids, rows.amount.tolist(), is_fraud.tolist()) == (
        ["2", "1", "3"],
        [-7, 1234.5, -1000],
        [1, 0, 0],
    )
    assert (rows.time[0], rows.schema.numbers) == (1704067200, ("Amount",))
    sent = [written[int(id_) - 1] | {"row_number": id_} for id_ in rows.ids]
    replayed = list(map(json.loads, next(file.messages()).transactions))
    for messages in (sent, replayed):
        assert plain(as_messages(messages, own, rows.schema).rows) == plain(rows)


MIXED = [
    row | {"amount": amount, "Currency": code}
    for row, (amount, code) in zip(ROWS, [(21, "EUR"), (3400, "jpy")], strict=False)
]


def test_currencies_become_one(tmp_path):
    own = profile(currency="currency", rates={"EUR": 1, "JPY": 0.00625})
    rows = rows_in(path := save(tmp_path / "t.csv", text(MIXED)), own)
    assert rows.amount.tolist() == rows.number("amount").tolist() == [21, 21.25]
    replayed = list(map(json.loads, next(TransactionFile(path, own).messages()).transactions))
    decoded = as_messages([*replayed, MIXED[0] | {"Currency": "GBP"}], own, rows.schema)
    assert (plain(decoded.rows), decoded.rejects[2].cause) == (plain(rows), "no-rate")
    with pytest.raises(BadInput, match='currency is "jpy", which has no rate'):
        TransactionFile(path, profile(currency="currency", rates={"EUR": 1}))


def test_currencies_are_never_mixed_unasked(command, tmp_path):
    signs = [row | {"amount": amount} for row, amount in zip(ROWS, ["€21", "¥3400"], strict=False)]
    renamed = [row | {"Currency": None, "billing_currency": row["Currency"]} for row in MIXED]
    renamed = [{name: own for name, own in row.items() if name != "Currency"} for row in renamed]
    for rows in (signs, renamed, MIXED):
        with pytest.raises(BadInput, match=r"has amounts in .* set currency = false"):
            TransactionFile(path := save(tmp_path / "t.csv", text(rows)), SHOP)
    assert rows_in(path, profile(currency=False)).amount.tolist() == [21, 3400]
    settings = SETTINGS | {"categorical": ["Currency", "channel", "gift"]}
    toml = save(
        tmp_path / "p.toml", "".join(f"{name} = {json.dumps(own)}\n" for name, own in settings.items())
    )
    with pytest.raises(BadInput, match="has amounts in EUR, JPY"):
        command("train", path, "--profile", toml, "--out", tmp_path / "bundle")


def layout(columns):
    """Made-up payments, under the names of a well-known file."""
    start = datetime(2024, 3, 1)
    return text(
        [
            columns(row, start + timedelta(seconds=3 * seconds), fraud, chance)
            for row, seconds, fraud, chance in payments()
        ]
    )


def test_a_processors_export(tmp_path):
    def columns(row, at, fraud, chance):
        payer = chance.randrange(60)
        return {
            "Date": f"{at:%-m/%-d/%Y}",
            "Time": f"{at:%X}",
            "TimeZone": "America/Chicago",
            "Currency": "eur",
            "Gross": chance.randrange(9999) / 100,
            "Amount Refunded": 0,
            "Status": chance.choice("ab"),
            "Customer ID": chance.choice([payer, payer, None]),
            "Card ID": f"pm_{row}",
            "From Email Address": f"{payer}@example.org",
            "To Email Address": f"{row % 90}@example.com",
            "Name": f"Ana Lee{payer}",
            "Card Name": "Ana " + "l" * payer,
            "Shipping Address": f"{row % 250} Elm Street",
            "Transaction ID": f"t{row}",
            "Fraud": ["no", "yes"][fraud],
        }

    own = drafted(save(tmp_path / "t.csv", layout(columns)))
    assert (own.id, own.amount, own.client) == ("Transaction ID", "Gross", ("From Email Address",))
    assert (own.time_columns, own.date_order, own.rates) == (("Date", "Time", "TimeZone"), "mdy", {"EUR": 1})
    assert {*own.ignored} == {"Amount Refunded", "Status", "Name", "Card Name", "Card ID"}
    assert {*own.secret} == {"From Email Address", "To Email Address", "Shipping Address"}


def test_the_payee_is_never_the_client(tmp_path):
    def columns(row, _, fraud, chance):
        balances = {name: chance.random() for name in ("oldbalanceOrg", "newbalanceOrig")}
        return {
            "step": row // 9,
            "amount": row / 7,
            "nameOrig": f"C{row % 599}",
            "nameDest": f"M{row % 70}",
            "isFraud": fraud,
        } | balances

    own = drafted(save(tmp_path / "t.csv", layout(columns)))
    assert (own.id, own.time_format, own.client) == ("row_number", "hours", ("nameOrig",))
    assert "newbalanceOrig" in own.ignored and "oldbalanceOrg" not in own.ignored


def test_a_draft_is_mended_by_the_later_rows(command, tmp_path, monkeypatch):
    monkeypatch.setattr("ingest.files.delimited.BLOCK", 5000)
    monkeypatch.setattr("ingest.drafting.samples._CELLS", 1)
    rows = [
        {
            "user": at * 37 % 500,
            "at": row["TX_DATETIME"],
            "amount": row["TX_AMOUNT"],
            "fraud": row["TX_FRAUD"] * (at > 150),
        }
        for at, row in enumerate(handbook_rows(2000))
    ]
    rows = [
        row | {"items": "many" if at == 900 else at % 3, "risk": row["fraud"] + at % 7 / 9}
        for at, row in enumerate(rows)
    ]
    path = save(tmp_path / "t.csv", text(rows))
    assert read_profile(draft(path), "").id == "user"
    own = read_profile(command("profile", path), "")
    assert (own.id, own.client, own.ignored) == ("row_number", ("user",), ("items", "risk"))


def test_what_a_draft_cannot_mend_is_told_and_an_option_settles_it(command, tmp_path):
    rows = [row | {"TX_DATETIME": f"{row['TX_DATETIME']:%d/%m/%Y %X}"} for row in handbook_rows()]
    path = save(tmp_path / "t.csv", text(rows))
    with pytest.raises(BadInput, match=r"would stop here: .* Set date_order"):
        command("profile", path)
    assert read_profile(command("profile", path, "--date-order", "dmy"), "").date_order == "dmy"


PUBLIC = {
    "ecommerce": ("user_id", "purchase_time", ("user_id",)),
    "tabformer": ("row_number", "date_time", ("User", "Card")),
    "ulb": ("row_number", "Time", ("row_number",)),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_files_go_through_unedited(name, real_data, command, tmp_path):
    command("profile", real_data / name, "--out", toml := tmp_path / "p.toml")
    own = load_profile(toml)
    assert (own.id, own.time, own.client) == PUBLIC[name]
    command(
        "train", real_data / name, "--profile", toml, "--trees", 5, "--out", bundle := tmp_path / "bundle"
    )
    command("score", real_data / name, "--bundle", bundle, "--out", tmp_path / "s.csv")
    assert pd.read_csv(tmp_path / "s.csv").score.count() == TransactionFile(real_data / name, own).count
