"""The desk in Chromium, worked by keyboard."""

from playwright.sync_api import expect

from tests.review.keyboard import go, sign_in
from tests.review.made_up import alert, store


def test_a_queue_is_worked_with_the_keyboard_alone(page, address, database, ben):
    store(database, alert(1, "a", 900), alert(2, "a", 800), alert(3, "b", 700), alert(4, "c", 600))
    sign_in(page, address)
    assert "token" not in page.url
    go(page, "j", "j", "k", "Enter")
    page.keyboard.press("j")
    expect(page.locator("#detail")).to_contain_text("Why 2 scored")
    go(page, "x", "c", *"fun", "Enter", "f")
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
    for path in ("", "cases/1", "overview", "lists", "transaction", "audit"):
        page.goto(address.split("?")[0] + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
