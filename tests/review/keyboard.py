"""An analyst's hands, in Playwright."""

from urllib.parse import urljoin

from playwright.sync_api import expect


def go(page, *keys):
    """Press keys, the last of which leads to another page."""
    page.wait_for_load_state()  # A page shows before its script has come, and until then no key works.
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def judge(page, key):
    """Waits, as an analyst who reads the case does."""
    expect(page.locator(f"[data-key={key}]")).to_be_enabled()
    go(page, key)


def visit(page, path):
    page.goto(urljoin(page.url, path))


def sign_in(page, address, name="Ana"):
    page.goto(address)
    expect(page.get_by_label("Your name")).to_be_focused()
    go(page, *name, "Enter")
