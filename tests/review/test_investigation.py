"""A shop under attack: a worker, the archive, the desk and Chromium."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from features.profile import load_profile
from stream.state.lists import Lists
from stream.state.namespace import Namespace
from stream.state.rules import Rules
from tests.review.keyboard import go, judge, sign_in, visit
from tests.review.made_up import alert, store
from tests.review.visitor import Visitor, address_of, exported
from tests.stream.in_process import send
from tests.stream.running import await_ids, start_workers
from tests.waiting import wait_for


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()


@pytest.mark.real_kafka
def test_an_attack_is_found_judged_blocked_and_ruled_out(
    settings, namespace_env, spawn, command, shop, page, tmp_path
):
    namespace_env["FRAUDLINE_ARCHIVE"] = str(tmp_path / "archive")
    options, namespace = ("--bundle", shop / "bundle"), Namespace(settings)
    frame = pd.read_csv(shop / "shop_transactions.csv")
    device = frame[3000:].query("is_fraud == 1").groupby("device_id").card_id.nunique().idxmax()
    attack = frame[frame.device_id == device]
    frame = frame[attack.index[0] - 2500 : attack.index[-1] + 300]
    frame.to_csv(path := tmp_path / "orders.csv", index=False)
    first_day = pd.Timestamp(attack.placed_at.min()).date()
    live = frame[frame.placed_at >= str(first_day)]
    desk = spawn("review", "--port", 0, "--database", tmp_path / "desk.sqlite")
    start_workers(spawn, settings, *options)
    command("backfill", path, *options, "--until", first_day - pd.Timedelta(days=1))
    command("replay", path, *options, "--from", first_day, "--label-delay", "none")
    await_ids(settings, "scores", live.order_id)
    command("archive", "--once")
    sign_in(page, address_of(desk))
    ben = Visitor(address_of(desk), "Ben")

    # A chargeback on an approved payment is money missed, and that payment is found by any of its values.
    approved = live[[not record.flagged for record in namespace.records(list(live.order_id))]]
    paid = approved[approved.customer_id == approved.customer_id.mode()[0]].iloc[-1]
    send(settings, "labels", [{"order_id": paid.order_id, "is_fraud": 1, "source": "chargeback"}])
    ben.wait_for("/overview", f"Money missed {paid.total:,.2f} in 1 reported fraud")
    for typed in (paid.order_id, paid.card_id, f"{paid.total:,.2f} {paid.placed_at[:10]}"):
        page.get_by_label("Search").fill(typed)
        go(page, "Enter")
        expect(page.locator(".payments tr", has_text=paid.order_id)).to_contain_text("Charged back")
    visit(page, f"/transaction?id={paid.order_id}")
    judge(page, "f")
    theirs = frame.order_id[frame.customer_id == paid.customer_id]
    expect(page.locator(".payments td > a")).to_have_text(list(theirs)[::-1])

    visit(page, f"/?q={device}")
    with page.expect_navigation():
        page.locator(".payments").get_by_role("link", name=device).first.click()
    expect(page.locator("[name=id]")).to_have_count(len(attack))
    expect(page.locator(".picture .right")).to_contain_text(f"device_id {device}")
    page.locator("#all").check()
    judge(page, "f")
    assert {row["id"] for row in exported(ben, "/alerts.csv?status=fraud")} == {
        *attack.order_id,
        paid.order_id,
    }
    expect(page.locator(".picture .left .fraud").first).to_be_visible()
    page.locator("#all").check()
    page.get_by_label("What to block").select_option("card_id")
    press(page, "Block…")
    page.get_by_label("Reason").fill("Tested from one device")
    press(page, "Show what")
    matched = frame.card_id.isin(attack.card_id).sum()
    expect(page.get_by_role("status")).to_contain_text(f"In the archive it matches {matched} payments")
    press(page, "Save")
    assert {entry.text for entry in Lists(namespace).entries()} == {
        f"card_id {card}" for card in attack.card_id
    }

    visit(page, f"/transaction?id={attack.order_id.iloc[-1]}")
    press(page, "Draft a rule")
    assert page.get_by_label("When").input_value()
    page.get_by_label("When").fill("totl > 100")
    press(page, "Show what")
    expect(page.get_by_role("alert")).to_contain_text("total")
    page.get_by_label("When").fill("total > 100")
    press(page, "Show what")
    ripe = frame[
        frame.placed_at <= str(pd.Timestamp(frame.placed_at.max()) - pd.Timedelta(days=7)).replace(" ", "T")
    ]
    expect(page.locator("tr", has_text="This rule matches").locator("td").last).to_have_text(
        str((frame.total > 100).sum() - (ripe.total > 100).sum())
    )
    expect(page.get_by_role("status")).to_contain_text("That is an unusual share")
    press(page, "Save in shadow")
    [rule] = Rules(namespace).in_force().rules
    assert (rule.when, rule.shadow) == ("total > 100", True)
    wait_for(lambda: namespace.workers()[0].rule_set, "the worker to take the rule")
    again = frame[frame.total > 100].tail(3).assign(order_id=["x", "y", "z"], placed_at=frame.placed_at.max())
    send(settings, "transactions", again.dropna(axis=1).to_dict("records"))
    send(settings, "labels", [{"order_id": "x", "is_fraud": 1}, {"order_id": "y", "is_fraud": 0}])
    await_ids(settings, "scores", "xyz")
    command("archive", "--once")
    ben.wait_for("/rules", "Matches in 30 days 3 1 with no label yet Precision 50% 1 fraud, 1 honest")
    press(page, "Change")
    press(page, "Show what")
    press(page, "Put in force")
    assert [own.shadow for own in Rules(namespace).in_force().rules] == [False]
    press(page, "Remove")
    assert Rules(namespace).in_force().rules == ()
    assert [row["analyst"] for row in exported(ben, "/audit.csv") if row["kind"] == "rule"] == ["Ana"] * 3


def test_with_no_archive_an_attacks_alerts_are_judged_together(page, address, desk, database, ben):
    desk.profile = load_profile()
    store(database, alert(1, "a"), alert(2, "b"), alert(3, "c", fields={"addr1": "9", "card1": "315"}))
    sign_in(page, address)
    visit(page, "/cases/1")
    press(page, "315")
    expect(page.locator(".warning")).to_contain_text("No archive is set")
    go(page, "f")
    assert [row["outcome"] for row in exported(ben)] == ["fraud", "fraud", "waiting"]
    go(page, "u")
    assert sorted(ben.get("/").cases) == [1, 2, 3]
