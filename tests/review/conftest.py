import asyncio
import os
import shutil
import threading
from contextlib import ExitStack, closing

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from review.access import Access
from review.desk import Desk
from review.server import make_app
from review.store.database import Database
from tests.review.visitor import Visitor


@pytest.fixture
def database(tmp_path, settings):
    with closing(Database(tmp_path / "desk.sqlite", settings.namespace)) as database:
        yield database


@pytest.fixture
def desk(settings, database):
    desk = Desk(settings, database)
    yield desk
    desk.stopping.set()


@pytest.fixture
def open_desk(desk):
    """Serves the pages in this process, without the background jobs, and gives their address."""
    loop, runners = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def start(access):
        runners.append(runner := web.AppRunner(make_app(desk, access, "127.0.0.1"), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/?token={access.token}"

    yield lambda **access: asyncio.run_coroutine_threadsafe(start(Access(**access)), loop).result()
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def address(open_desk):
    return open_desk()


@pytest.fixture
def ana(address):
    return Visitor(address, "Ana")


@pytest.fixture
def ben(address):
    return Visitor(address, "Ben")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=[*flags, "--disable-component-update"])


@pytest.fixture
def new_page(browser):
    """Each is another analyst's. A script error or a breach of the content policy fails the test."""
    faults = []
    expect.set_options(timeout=30_000)

    def new_page(**options):
        page = contexts.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        return page

    with ExitStack() as contexts:
        yield new_page
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()
