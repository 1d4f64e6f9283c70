"""Pushing rules to running workers, with a model and without."""

import re
import shlex

import pandas as pd
import pytest

from features.errors import BadInput, Failure
from scoring.bundle import load_bundle
from scoring.rules.rule_set import Rule, RuleSet
from scoring.scorer import Scorer
from stream.state.namespace import Namespace
from stream.state.rules import Rules
from tests.scoring.rules.test_trial import CARD_TESTING, MANUAL
from tests.stream.in_process import run, send
from tests.stream.running import latest, page, published, start_workers
from tests.waiting import wait_for


@pytest.fixture
def push(settings, namespace_env, tmp_path):
    def push(when, *options, action="decline", name="r"):
        (path := tmp_path / "pushed.toml").write_text(
            f"[[rule]]\nname = '{name}'\nwhen = '''{when} '''\naction = '{action}'"
        )
        return run(namespace_env, "rules", "push", path, *options)

    return push


def decision(settings, id_, revision=0):
    return wait_for(
        lambda: (
            (found := latest(published(settings, "scores")).get(id_))
            and found["revision"] == revision
            and found
        ),
        f"the decision on {id_}",
    )


def test_the_manual_goes_from_no_model_to_the_first_with_no_rebuild(
    settings, namespace_env, spawn, push, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "card-testing.toml").write_text(CARD_TESTING)
    for line in "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.S)[:3]).splitlines():
        match shlex.split(line, comments=True):
            case ["cat", *names, ">", out]:
                (tmp_path / out).write_text("".join((tmp_path / name).read_text() for name in names))
            case ["fraudline", "serve", *options]:
                (worker,) = start_workers(spawn, settings, *options)
            case ["fraudline", "backfill", *options]:
                run(namespace_env, "backfill", *options, "--until", "2024-04-21")
            case ["fraudline", *arguments]:
                printed = run(namespace_env, *arguments)
                assert "--against" not in arguments or "in force: decline" in printed
    frame = pd.read_csv("shop/shop_transactions.csv", dtype=str)
    frame[frame.placed_at < "2024-04-25"].to_csv("first.csv", index=False)
    run(namespace_env, "replay", "first.csv", "--from", "2024-04-22")
    without = latest(published(settings, "scores"))
    assert {output["score"] for output in without.values()} == {None}
    matched = [id_ for id_, output in without.items() if "card testing" in output["rules"]]
    counted = f'rule_matches_total{{action="decline",rule="card testing",shadow="false"}} {len(matched)}.0'
    assert matched and wait_for(lambda: counted in page(worker, "/metrics")[1], "the count")
    assert 'It was decided by rule "card testing"' in run(namespace_env, "explain", matched[0])
    assert "(declined)" in run(namespace_env, "alerts", "--from-beginning", "--no-follow")
    assert "in force, and fits" in run(namespace_env, "doctor")
    with pytest.raises(Failure, match="Nothing was pushed"):
        push("payments_of_card_1d = 1")

    run(
        {},
        "train",
        "first.csv",
        "--profile",
        "shop.toml",
        "--out",
        "bundle",
        "--trees",
        20,
        "--selection",
        "none",
    )
    model = run(namespace_env, "model", "push", "bundle", "--promote").strip()
    wait_for(lambda: f"Serving model {model}" in worker.err.read_text(), "the promotion")
    run(namespace_env, "replay", "shop", "--from", "2024-04-25")
    run({}, "score", "shop", "--bundle", "bundle", "--rules", "better.toml", "--out", "out.csv")
    expected = pd.read_csv("out.csv", index_col=0)[(frame.placed_at >= "2024-04-25").to_numpy()]
    found = pd.DataFrame(latest(published(settings, "scores"))).T.loc[expected.index]
    assert found.action.tolist() == expected.action.tolist() and "decline" in set(expected.action)
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)


def test_pushes_and_rollbacks_take_effect_at_once_and_outlive_redis(
    settings, namespace_env, spawn, push, bundle_path, tmp_path
):
    def pay(id_, **fields):
        base = {
            "TransactionID": id_,
            "TransactionDT": 86400,
            "TransactionAmt": 5,
            "card1": id_,
            "channel": "app",
        }
        send(settings, "transactions", [base | fields], key=str(id_))
        found = decision(settings, str(id_))
        return found["action"] == "decline", found.get("rule_set")

    start_workers(spawn, settings, "--bundle", bundle_path, count=2)
    with pytest.raises(BadInput, match=r"`chanel`, which is no signal"):
        push("chanel = 'app'")
    assert pay(1) == (False, None)
    with pytest.raises(BadInput, match="reads `channel` as a number"):
        push("channel > 5")
    with pytest.raises(Failure, match="--yes"):
        push("channel = 'app'")
    first = re.search(r"set (\w+)", push("channel = 'web' AND DeviceType = 'mobile'"))[1]
    assert pay(2, channel="web") == (False, first)
    second = re.search(r"set (\w+)", push("channel = 'app' AND C1 IS NULL", "--yes"))[1]
    assert pay(3) == (True, second)

    send(settings, "identities", [{"TransactionID": 2, "DeviceType": "mobile"}])
    revised = decision(settings, "2", revision=1)
    assert (revised["action"], revised["rule_set"]) == ("decline", first)

    Namespace(settings).clear()
    assert pay(4) == (True, second)
    assert run(namespace_env, "rules", "rollback") == f"Rolled back from {second} to {first}.\n"
    assert pay(5) == (False, first)
    listed = run(namespace_env, "rules", "list")
    assert re.search(
        rf"{first} .* in force.*\n{second} .* rolled back\n\nr \(decline\) +channel = 'web'", listed
    )
    run(namespace_env, "rules", "rollback")
    assert pay(6) == (False, None)
    with pytest.raises(BadInput, match="nothing to roll back"):
        run(namespace_env, "rules", "rollback")


def test_replay_sends_the_ignored_columns_that_rules_read(settings, namespace_env, push, shop, tmp_path):
    frame = pd.read_csv(shop / "shop_transactions.csv", nrows=5).assign(channel="app", remark="private")
    frame.to_csv(file := tmp_path / "file.csv", index=False)
    run(namespace_env, "backfill", file, "--profile", shop / "shop.toml")
    push("channel = 'app'")
    run(namespace_env, "replay", file)
    assert {(sent["channel"], sent.get("remark")) for sent in published(settings, "transactions")} == {
        ("app", None)
    }


def test_a_model_that_lacks_a_signal_of_the_rules_is_not_promoted(
    settings, namespace_env, push, shop, tmp_path
):
    signal = 'in_country = { count = "*", by = ["country"], within = "1h" }\n'
    (more := tmp_path / "more.toml").write_text((shop / "shop.toml").read_text() + signal)
    run(namespace_env, "model", "push", shop / "bundle", "--promote")
    with pytest.raises(BadInput, match="`in_country`"):
        push("in_country > 100")
    run(namespace_env, "model", "push", shop / "bundle", "--profile", more, "--promote")
    push("in_country > 100")
    with pytest.raises(BadInput, match=r"cannot be served with rule set .*`in_country`"):
        run(namespace_env, "model", "rollback")


def test_only_the_latest_pushes_are_kept(settings, shop, monkeypatch):
    monkeypatch.setattr("stream.state.rules.KEPT", 2)
    rules, scorer = Rules(Namespace(settings)), Scorer(load_bundle(shop / "bundle"))
    for limit in range(3):
        rules.push(scorer.with_rules(RuleSet((Rule("r", f"total > {limit}", "review"),))), "")
    assert [push.number for push in rules.pushes()] == [2, 3]
    assert rules.in_force().rules[0].when == "total > 2"
    rules.roll_back(rules.way_back()[0])
    with pytest.raises(BadInput, match="no longer kept"):
        rules.way_back()


def test_with_no_recent_past_a_push_is_still_judged_and_outlives_redis(
    settings, namespace_env, push, shop, tmp_path
):
    run(namespace_env, "model", "push", shop / "bundle", "--promote")
    push("payments_of_card_1h > 9")
    send(
        settings,
        "transactions",
        [{"order_id": n, "placed_at": "2024-05-01", "total": 100} for n in range(50)],
    )
    for doubtful in ("total > 50", "payments_of_card_1h > 0"):
        with pytest.raises(Failure, match="Nothing was pushed"):
            push(doubtful)
    (more := tmp_path / "more.toml").write_text(
        (shop / "shop.toml").read_text() + 'n = { count = "*", by = ["ip"] }'
    )
    with pytest.raises(BadInput, match="`n`"):
        push("n > 9", "--profile", more, "--yes")
    Namespace(settings).clear()
    assert "payments_of_card_1h > 9" in run(namespace_env, "rules", "list")
