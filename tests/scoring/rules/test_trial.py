"""`rules test`, the starter rules and the suggested score, against counts made here."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from features.errors import BadInput
from tests.stream.in_process import run
from training.thresholds import score_for_precision

MANUAL = (Path(__file__).parents[3] / "docs/rules.md").read_text()
CARD_TESTING = re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]
TESTED = """
[[rule]]
name = "=trusted"
when = "country = 'DE' AND total > 200"
action = "approve"
[[rule]]
name = "tiny"
when = "total < 3"
action = "decline"
[[rule]]
name = "watched"
when = "category = 'games'"
action = "decline"
shadow = true
"""


def counts(frame):
    outcomes = {name: frame[frame.outcome == name] for name in ("fraud", "honest", "unlabelled")}
    return {
        "payments": {name: len(own) for name, own in outcomes.items()},
        "money": {name: pytest.approx(own.total.sum()) for name, own in outcomes.items()},
    }


def test_a_trial_counts_what_score_decides(shop, tmp_path):
    (tested := tmp_path / "tested.toml").write_text(TESTED)
    (old := tmp_path / "old.toml").write_text(CARD_TESTING)
    frame, model = (
        pd.read_csv(shop / "shop_transactions.csv", parse_dates=["placed_at"]),
        ("--bundle", shop / "bundle"),
    )
    for name, rules in {
        "model alone": (),
        "in force": ("--rules", old),
        "tested": ("--rules", tested),
    }.items():
        run({}, "score", shop, *model, *rules, "--out", tmp_path / "out.csv")
        frame[name] = (scores := pd.read_csv(tmp_path / "out.csv")).action
    young = frame.placed_at > frame.placed_at.max() - pd.Timedelta(days=3)
    frame["outcome"] = np.where(young, "unlabelled", np.where(frame.is_fraud, "fraud", "honest"))
    arguments = "rules", "test", tested, shop, *model, "--against", old, "--from", "2024-03-10"
    trial = json.loads(run({}, *arguments, "--label-delay", "3d", "--json"))
    trial["sets"] = json.loads(run({}, *arguments, "--json"))["sets"]

    counted = frame[frame.placed_at >= "2024-03-10"]
    last_trained = json.loads((shop / "bundle/manifest.json").read_text())["metrics"]["train"]["last"]
    later = frame.placed_at >= pd.Timestamp(last_trained, tz="UTC") + pd.Timedelta(days=1)
    assert trial["everything"] == counts(counted) and trial["compared"] == counts(frame[later])
    conditions = "country == 'DE' and total > 200", "total < 3", "category == 'games'"
    for own, condition in zip(trial["rules"], conditions, strict=True):
        assert own["matched"] == counts(counted.query(condition))
        assert {example["id"] for example in own["examples"]} < set(counted.query(condition).order_id)
    assert set(scores.rules.dropna()) == {"'=trusted", "tiny", "watched", "tiny;watched", "'=trusted;watched"}

    frame.loc[frame.placed_at > frame.placed_at.max() - pd.Timedelta(days=7), "outcome"] = "unlabelled"
    for name, own in trial["sets"].items():
        assert own["reviewed"] == counts(frame[later & (frame[name] == "review")])
        assert own["declined"] == counts(frame[later & (frame[name] == "decline")])
    added = counts(frame[later & (frame.total < 3) & (frame["model alone"] == "approve")])["payments"]
    shown = run({}, *arguments).partition("would not stop")[2]
    assert re.search(rf"tiny \(decline\) +\S+ +{added['fraud']} \(\S+ +\S+ +{added['honest']} \(", shown)


def test_a_rule_on_an_unknown_name_is_refused_with_the_nearest(shop, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(CARD_TESTING.replace("new_cards_at", "new_card_at"))
    with pytest.raises(
        BadInput, match=r"`new_card_at_merchant_10m`, which is no .*is `new_cards_at_merchant_10m`"
    ):
        run(
            {},
            "score",
            shop,
            "--profile",
            shop / "shop.toml",
            "--rules",
            rules,
            "--out",
            tmp_path / "out.csv",
        )


def test_a_trial_may_use_a_signal_that_the_model_lacks(shop, tmp_path):
    signal = 'in_country = { count = "*", by = ["country"] }\n'
    (more := tmp_path / "more.toml").write_text((shop / "shop.toml").read_text() + signal)
    (rules := tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "a"\nwhen = "in_country <= 3"\naction = "review"'
    )
    options = "--bundle", shop / "bundle", "--profile", more, "--against", rules, "--json"
    (tried,) = json.loads(run({}, "rules", "test", rules, shop, *options))["rules"]
    assert (
        sum(tried["matched"]["payments"].values())
        == 3 * pd.read_csv(shop / "shop_transactions.csv").country.nunique()
    )


def test_starter_rules_and_the_manuals_rule_catch_the_attacks_with_no_labels(real_data, tmp_path):
    frame, kinds = (
        pd.read_csv(real_data / "attacks" / name) for name in ("transactions.csv.gz", "attacks.csv")
    )
    frame.drop(columns="is_fraud").to_parquet(file := tmp_path / "payments.parquet")
    run({}, "profile", file, "--out", tmp_path / "p.toml", "--rules", rules := tmp_path / "rules.toml")
    rules.write_text(f"{rules.read_text()}\n{CARD_TESTING}shadow = true")
    run({}, "score", file, "--profile", tmp_path / "p.toml", "--rules", rules, "--out", tmp_path / "out.csv")
    scores = (
        pd.read_csv(tmp_path / "out.csv").merge(kinds, how="left").fillna({"attack": "honest", "rules": ""})
    )
    starters = scores.flagged.groupby(scores.attack).mean()
    manual = scores.rules.str.contains("card testing").groupby(scores.attack).mean()
    print(starters, manual)
    assert scores.score.isna().all()
    assert (
        starters.one_device >= 0.75 and manual.card_testing >= 0.6 and starters.honest + manual.honest <= 0.01
    )


def test_the_suggested_score_is_the_lowest_that_is_precise_enough():
    scores = np.repeat([0.99, 0.8, 0.7, 0.5, 0.1], [9, 10, 1, 10, 100])
    is_fraud = np.concatenate([np.ones(18), [0, 0], np.ones(4), np.zeros(106)]).astype(np.float32)
    weights = np.ones(len(scores))
    assert [score_for_precision(scores, is_fraud, weights, p) for p in (0.95, 0.89, 0.8, 0.6)] == [
        None,
        0.99,
        0.8,
        0.5,
    ]
    assert score_for_precision(scores, is_fraud, np.where(is_fraud, 1, 3.0), 0.6) == 0.8


def test_train_prints_a_rule_that_declines_at_the_stated_precision(shop, tmp_path):
    options = (
        "--profile",
        shop / "shop.toml",
        "--trees",
        20,
        "--selection",
        "none",
        "--decline-precision",
        0.9,
    )
    printed = run({}, "train", shop, *options, "--out", tmp_path / "bundle")
    (rules := tmp_path / "rules.toml").write_text(re.search(r"\[\[rule.*?\n\n", printed, re.S)[0])
    run({}, "score", shop, "--bundle", tmp_path / "bundle", "--rules", rules, "--out", tmp_path / "out.csv")
    declined = pd.read_csv(tmp_path / "out.csv").action == "decline"
    assert (
        pd.read_csv(shop / "shop_transactions.csv").is_fraud[declined].mean() >= 0.9 and declined.sum() > 50
    )


def test_in_a_file_too_a_slip_is_missing_but_a_column_of_text_is_no_number(shop, tmp_path):
    frame = pd.read_csv(shop / "shop_transactions.csv", nrows=4)
    frame.assign(risk=[7, "n/a", 1, 9], born=["unknown", "2001-01-01", "", ""], gift="Yes").to_csv(
        file := tmp_path / "f.csv"
    )
    rules = tmp_path / "r.toml"
    arguments = "score", file, "--profile", shop / "shop.toml", "--rules", rules, "--out", tmp_path / "o"
    rules.write_text('[[rule]]\nname = "a"\naction = "review"\nwhen = "risk > 8 OR placed_at - born > 0"')
    run({}, *arguments)
    assert pd.read_csv(tmp_path / "o").flagged.tolist() == [0, 1, 0, 1]
    rules.write_text(rules.read_text().replace("risk", "gift"))
    with pytest.raises(BadInput, match='Rule "a" reads `gift` as a number'):
        run({}, *arguments)
