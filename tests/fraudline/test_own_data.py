"""Users' own files and columns, through the commands."""

import pandas as pd

from tests.ingest.shop import save, text
from tests.ingest.test_drafting import handbook_rows


def test_score_agrees_on_a_clean_file_and_its_other_forms(command, made_up, bundle_path, tmp_path):
    transactions, identities = (
        pd.read_csv(made_up / f"train_{kind}.csv", low_memory=False) for kind in ("transaction", "identity")
    )
    merged = transactions.merge(identities, how="left")
    merged.to_parquet(tmp_path / "merged.parquet")
    latest_first = merged.sort_values("TransactionDT", ascending=False, kind="stable").iloc[:, ::-1]
    spreadsheet = {
        "sep": ";",
        "decimal": ",",
        "encoding": "utf-8-sig",
        "lineterminator": "\r\n",
        "na_rep": "NA",
    }
    latest_first.rename(columns=str.lower).to_csv(tmp_path / "saved.csv", **spreadsheet)
    scores = []
    for path in made_up, tmp_path / "merged.parquet", tmp_path / "saved.csv":
        command("score", path, "--bundle", bundle_path, "--out", tmp_path / "scores.csv")
        scores.append(pd.read_csv(tmp_path / "scores.csv").set_index("TransactionID").sort_index())
    assert len(scores[0]) == len(merged) and scores[0].score.nunique() > 10
    assert scores[1].equals(scores[0]) and scores[2].equals(scores[0])


def test_a_file_cut_short_gets_one_message_and_spoils_no_output(cli, made_up, bundle_path, tmp_path):
    cut = save(tmp_path / "cut.csv", (made_up / "train_transaction.csv").read_bytes()[:-200])
    out = save(tmp_path / "scores.csv", "earlier scores")
    done = cli("score", cut, "--bundle", bundle_path, "--out", out, check=False)
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert "cut.csv line 6001" in message and "cut short" in message
    assert out.read_text() == "earlier scores"


def test_a_draft_trains_as_it_is_and_the_bundle_holds_no_secret(command, tmp_path, monkeypatch):
    cards = {customer: f"4{customer:015}" for customer in range(50)}
    rows = handbook_rows(6000)
    for row in rows:
        row["CARD_NUMBER"] = cards[row.pop("CUSTOMER_ID")]
    path, profile, bundle = save(tmp_path / "t.csv", text(rows)), tmp_path / "own.toml", tmp_path / "bundle"
    command("profile", path, "--out", profile)
    assert 'secret = ["CARD_NUMBER"]' in profile.read_text()
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "k" * 32)
    command("train", path, "--profile", profile, "--out", bundle, "--trees", 5)
    stored = b"".join(file.read_bytes() for file in bundle.iterdir())
    assert b"CARD_NUMBER" in stored
    assert not any(card.encode() in stored for card in cards.values())
