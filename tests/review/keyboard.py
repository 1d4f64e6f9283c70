"""An analyst's hands, in Playwright."""

from playwright.sync_api import expect


def go(page, *keys):
    """Press keys, the last of which leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def sign_in(page, address):
    page.goto(address)
    expect(page.get_by_label("Your name")).to_be_focused()
    go(page, *"Ana", "Enter")
