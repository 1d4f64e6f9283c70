import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from features.errors import BadInput
from features.profile import load_profile
from ingest.drafting.profile import draft
from ingest.drafting.samples import _is_card
from ingest.files.transactions import TransactionFile
from tests.ingest.shop import FORMS, IDENTITIES, ROWS, save, text

HANDBOOK = Path(__file__).parents[2] / "examples" / "handbook.toml"


def drafted(path, identity=None):
    return load_profile(save(path.with_name("draft.toml"), draft(path, identity)))


def roles(profile):
    return replace(profile, derived={}, signals={})


def payments(count=600):
    chance = random.Random(4)
    for row in range(count):
        seconds, fraud = row * 1000 + chance.randrange(1000), int(chance.random() < 0.05)
        yield row, seconds, fraud, chance


def handbook_rows(count=600):
    return [
        {
            "TRANSACTION_ID": row,
            "TX_DATETIME": datetime(2018, 4, 1) + timedelta(seconds=seconds),
            "CUSTOMER_ID": chance.randrange(50),
            "TERMINAL_ID": chance.randrange(100),
            "TX_AMOUNT": round(chance.uniform(1, 200), 2),
            "TX_TIME_SECONDS": seconds,
            "TX_TIME_DAYS": seconds // 86400,
            "TX_FRAUD": fraud,
            "TX_FRAUD_SCENARIO": fraud * chance.randint(1, 3),
        }
        for row, seconds, fraud, chance in payments(count)
    ]


def test_the_handbooks_layout_drafts_the_shipped_profile(tmp_path):
    assert roles(drafted(save(tmp_path / "t.csv", text(handbook_rows())))) == roles(load_profile(HANDBOOK))


def test_the_handbooks_data_drafts_the_shipped_profile(real_data, tmp_path):
    path = save(tmp_path / "draft.toml", draft(real_data / "handbook"))
    assert roles(load_profile(path)) == roles(load_profile(HANDBOOK))


def test_kaggles_layout_drafts_the_built_in_profile(made_up, tmp_path):
    assert load_profile(save(tmp_path / "draft.toml", draft(made_up))) == load_profile()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_drafts_a_profile_that_reads_it(form, tmp_path):
    path = save(tmp_path / form, FORMS[form](ROWS))
    identity = save(tmp_path / "identity" / form, FORMS[form](IDENTITIES))
    profile = drafted(path, identity)
    roles = profile.id, profile.time, profile.amount, profile.label, profile.partition_key
    assert [name.lower()[:4] for name in roles] == ["orde", "paid", "amou", "frau", "cust"]
    file = TransactionFile(path, profile, identity)
    assert file.notices == []
    assert sum(map(len, file.chunks(profile.schema(file.columns)))) == len(ROWS)


def test_secrets_leaks_and_odd_names_are_placed(tmp_path):
    odd = 'say "hi"\\\n# ]\x7f é'
    cards = ["4111111111111111", "5555555555554444", "4012888888881881"]
    rows = [
        {
            "payer": chance.choice(cards),
            "ref": f"p-{row}",
            "createdAt": 1_700_000_000_000 + seconds * 1000,
            "total": chance.randrange(500),
            "isChargeback": bool(fraud),
            "contact": f"u{chance.randrange(40)}@example.com",
            "mcc": chance.choice([5411, 5812]),
            "items": chance.randrange(5),
            "closed_because": "stolen" if fraud else None,
            "risk": fraud + chance.random(),
            "comment": f"words {row}",
            odd: chance.choice("ab"),
        }
        for row, seconds, fraud, chance in payments()
    ]
    profile = drafted(save(tmp_path / "t.csv", text(rows)))
    assert (profile.id, profile.time, profile.time_format) == ("ref", "createdAt", "epoch_ms")
    assert (profile.amount, profile.label, profile.client) == ("total", "isChargeback", ("payer",))
    assert profile.secret == ("payer", "contact")
    assert profile.ignored == ("closed_because", "risk", "comment")
    assert (profile.coded, profile.show) == (("mcc",), (odd,))


def test_a_file_with_no_time_says_so(tmp_path):
    with pytest.raises(BadInput, match="no column looks like the time"):
        draft(save(tmp_path / "t.csv", "amount,user\n2.5,7\n3.5,7\n"))


def test_the_command_prints_or_writes_but_keeps_an_edited_profile(cli, tmp_path):
    path, out = save(tmp_path / "t.csv", text(ROWS)), tmp_path / "shop.toml"
    cli("profile", path, "--out", out)
    assert cli("profile", path).stdout == out.read_text()
    out.write_text("edited")
    assert cli("profile", path, "--out", out, check=False).returncode == 2
    assert out.read_text() == "edited"


def test_a_leak_shows_among_a_few_frauds(tmp_path):
    rows = [row | {"refund": row["TX_FRAUD"] * row["TX_AMOUNT"]} for row in handbook_rows(200)]
    assert "refund" in drafted(save(tmp_path / "t.csv", text(rows))).ignored


def test_columns_are_known_by_their_names_or_their_values(tmp_path):
    cards = [f"4{n:014}" for n in range(0, 3000, 7)]
    cards = [next(c + str(d) for d in range(10) if _is_card(c + str(d))) for c in cards]
    rows = [
        {
            "Txn Ref": f"t{row}",
            "memberSince": datetime(2020, 1, 1) + timedelta(seconds=row * 7),
            "When": datetime(2024, 1, 1) + timedelta(seconds=seconds),
            "Sum Paid": round(chance.uniform(1, 200), 2),
            "buyer id": chance.randrange(300),
            "paid with": chance.choice(cards),
            "origin": f"10.0.{chance.randrange(2)}.{chance.randrange(250)}",
            "contact": f"u{chance.randrange(300)}@example.com",
            "browserFingerprint": f"f{chance.randrange(400)}",
            "seller id": chance.randrange(20),
            "balance before": chance.randrange(1, 900),
            "balance after": chance.randrange(1, 900),
            **{f"{place} {axis}": chance.random() for place in ("home", "till") for axis in ("lat", "lng")},
            "chargeback": fraud,
        }
        for row, seconds, fraud, chance in payments(1500)
    ]
    profile = drafted(save(tmp_path / "t.csv", text(rows)))
    assert (profile.time, profile.client, profile.secret) == ("When", ("buyer id",), ("paid with", "contact"))
    assert {
        '"When" - memberSince',
        'distance("home lat", "home lng", "till lat", "till lng")',
        '"Sum Paid" / "balance before"',
        "domain(contact)",
        'prefix("paid with", 6)',
    } <= set(profile.derived.values())
    assert "balance after" not in str(profile.derived)
    cards_on = {own.by for own in profile.signals.values() if own.distinct == '"paid with"'}
    assert cards_on == {("origin",), ("contact",), ("browserFingerprint",)}
    assert {("seller id",), ("bin",), ("paid with", "browserFingerprint")} <= {
        s.by for s in profile.signals.values()
    }
