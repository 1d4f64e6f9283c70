"""The desk in Chromium, worked by keyboard."""

import pytest
from playwright.sync_api import expect

from features.profile import load_profile
from review.holds import HOLD_SECONDS, Holds
from tests.review.keyboard import go, judge, sign_in, visit
from tests.review.made_up import alert, store
from tests.review.visitor import exported


def test_a_queue_is_worked_with_the_keyboard_alone(page, address, database, ben):
    store(database, alert(1, "a", 900), alert(2, "a", 800), alert(3, "b", 700), alert(4, "c", 600))
    sign_in(page, address)
    assert "token" not in page.url
    go(page, "j", "j", "k", "Enter")
    page.keyboard.press("j")
    expect(page.locator("#detail")).to_contain_text("Why 2 scored")
    go(page, "x", "c", *"fun", "Escape", "f")
    expect(page.locator(".done")).to_contain_text("Ana marked 1 as fraud")
    expect(page.locator("blockquote")).to_have_text("fun")
    go(page, "n")
    expect(page).to_have_title("Case 2 · fraudline")
    go(page, "s")
    go(page, "f")
    go(page, "u")
    expect(page).to_have_title("Case 3 · fraudline")
    expect(page.locator(".done")).to_contain_text("Ana undid")

    ben.judge(3, "legitimate", 4)
    expect(page.locator("#changed")).to_be_visible()
    go(page, "q")
    page.keyboard.press("j")
    store(database, alert(5, "d", 9000))
    expect(page.locator("[data-row]")).to_contain_text(["card1 d", "card1 b"])
    expect(page.locator("#case-2")).to_be_focused()
    go(page, "/", "4", "Enter")
    expect(page.locator("[data-row]")).to_contain_text(["card1 c"])


def test_no_page_is_wider_than_a_phone(page, address, database):
    store(database, alert("9" * 60, "x" * 200, 1e7), alert(2, "x" * 200))
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, address)
    for path in ("", "cases/1", "overview", "lists", "transaction", "audit", "rules", "rules/new", "x"):
        page.goto(address.split("?")[0] + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


@pytest.fixture
def case(page, address, database):
    """Ana has case 1 before her, with payments 1, 2 and 3. Cases 2 and 3 are worth less."""
    store(database, *(alert(n, "a", 900) for n in (1, 2, 3)), alert(4, "b", 700), alert(5, "c", 600))
    sign_in(page, address)
    go(page, "s")


def outcomes(visitor):
    return {row["id"]: row["outcome"] for row in exported(visitor) if row["outcome"] != "waiting"}


def test_back_keeps_the_ticks_and_what_was_seen(case, page, database, ben):
    page.keyboard.press("t")
    page.get_by_label("Tick 2").check()
    go(page, "2")
    store(database, alert(6, "a"))
    page.go_back()
    go(page, "f")
    assert outcomes(ben) == {"2": "fraud"}

    go(page, "2")
    ben.judge(1, "fraud", 3)
    page.go_back()
    judge(page, "n")
    expect(page.get_by_role("alert")).to_contain_text("Ben marked 3 as fraud while you were looking")
    assert outcomes(ben) == {"2": "fraud", "3": "fraud"}


def test_a_revised_score_is_not_judged_unseen_and_the_trail_keeps_it(case, page, database, ben):
    store(database, alert(2, "a", 900, 0.99, revision=1))
    go(page, "n")
    expect(page.get_by_role("alert")).to_contain_text("2 was scored again while you were looking")
    assert outcomes(ben) == {}
    go(page, "f")
    assert exported(ben, "/audit.csv")[0]["scores"] == "0.500, 0.990, 0.500"


def test_no_stray_key_gives_a_verdict(case, page, ben):
    page.keyboard.type("?n")
    page.keyboard.press("Escape")
    page.keyboard.type("cRang twice\nfine now")
    expect(page.locator("blockquote")).to_have_text("Rang twice")
    expect(page.get_by_label("Note")).to_have_value("fine now")
    assert outcomes(ben) == {}
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    go(page, "Escape", "n")
    page.clock.run_for(600)
    page.keyboard.type("nf")
    page.clock.run_for(600)
    expect(page).to_have_title("Case 2 · fraudline")
    go(page, "f")
    assert outcomes(ben) == dict.fromkeys("123", "legitimate") | {"4": "fraud"}
    assert ben.get("/?q=rang").cases == [1] and "Rang twice" in ben.get("/audit?q=twice").text


def test_a_search_by_id_opens_on_that_payment_alone(page, address, database, ben):
    store(database, *(alert(n, "a", score=n / 100) for n in range(1, 40)))
    sign_in(page, address)
    visit(page, "/?q=2")
    go(page, "j", "Enter")
    expect(page.locator("#detail")).to_contain_text("Why 2 scored")
    go(page, "f")
    assert outcomes(ben) == {"2": "fraud"}
    go(page, "u")
    judge(page, "n")
    assert outcomes(ben) == {"2": "legitimate"}


def test_typed_text_outlasts_news_and_a_change_of_key(case, page, desk, database, ben):
    desk.profile = load_profile()
    page.get_by_label("Tick 1").uncheck()
    page.get_by_label("Note").fill("Half a thought")
    store(database, alert(6, "a"))
    expect(page.locator("#changed")).to_be_visible()
    go(page, "Escape", "r")
    expect(page.get_by_label("Note")).to_have_value("Half a thought")
    assert [tick.input_value() for tick in page.locator("[name=id]:checked").all()] == ["3", "2"]

    go(page, "b")
    page.get_by_label("Reason").fill("Card testing")
    page.get_by_label("addr1", exact=True).fill("204")
    with page.expect_navigation():
        page.get_by_label("Key").select_option("only addr1")
    expect(page.get_by_label("Reason")).to_have_value("Card testing")
    expect(page.get_by_label("addr1", exact=True)).to_have_value("204")

    visit(page, "/cases/1")
    go(page, "s")
    assert "Half a thought" in ben.get("/cases/1").text
    visit(page, "/cases/1")
    expect(page.get_by_label("Note")).to_have_value("")


def test_two_analysts_get_different_cases_and_the_most_valuable_first(
    case, page, new_page, address, database
):
    sign_in(other := new_page(), address, "Ben")
    expect(other.locator("tr:has(#case-1)")).to_contain_text("With Ana")
    go(other, "s")
    expect(other).to_have_title("Case 2 · fraudline")
    store(database, alert(7, "d", 9000), alert(8, "e", 99_000, action="decline"))
    go(page, "n")
    expect(page.locator("h1")).to_contain_text("card1 d, addr1 315 and first seen on day 12")
    assert not any(word in page.content() for word in ("log-odds", "day-D1"))
    visit(page, "/cases/2")
    expect(page.locator("#holder")).to_contain_text("Ben is working on this case")
    visit(page, "/?status=declined")
    expect(page.locator("[data-row]")).to_contain_text(["card1 e"])


def test_a_hold_lapses():
    clock = [0]
    holds = Holds(lambda: clock[0])
    assert [holds.hold("Ana", 1), holds.hold("Ben", 1), holds.hold("Ana", 2, renewing=True)] == [
        "Ana",
        "Ana",
        None,
    ]
    clock[0] += HOLD_SECONDS
    assert holds.hold("Ben", 1) == "Ben"


def test_refusals_have_the_desks_style_and_lead_on(case, page, new_page, address):
    (stranger := new_page()).goto(address.split("?")[0])
    expect(stranger.get_by_role("alert")).to_contain_text("access token")
    expect(stranger.get_by_role("alert")).to_have_css("border-radius", "8px")
    assert page.goto(f"{address.split('?')[0]}transaction?id={'x' * 1200}").status == 400
    expect(page.get_by_role("alert")).to_contain_text("That is no transaction id")
    visit(page, "/cases/1")
    visit(page, "/cases/99")
    page.get_by_role("button", name="Go back").click()
    expect(page).to_have_title("Case 1 · fraudline")
