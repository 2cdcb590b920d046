"""The dashboard in Chromium, served by the real command. `make test-browser` runs these."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.waiting import eventually
from tests.harness.shop import stock

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    assert program, "there is no chromium on the PATH; `make test-browser` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def shop(app):
    return stock(app)


@pytest.fixture
def visit(browser, site):
    """Opens a tab on a dashboard. No script may fail in it, be blocked, or come from a job's text."""
    contexts, faults = [], []

    def open_tab(port=0, settings=None, **options):
        web = site.start("web", f"--port={port}", app=None, **settings or {})
        url = eventually(lambda: re.search(r"The dashboard is at (\S+)/\n", web.log))[1]
        contexts.append(browser.new_context(base_url=url, **options))
        page = contexts[-1].new_page()
        page.web = web
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        return page

    yield open_tab
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(visit):
    return visit()


def refresh_until(page, condition):
    """The page's clock is moved on, so that it refreshes itself sooner."""

    def holds():
        page.clock.fast_forward(3000)
        expect(page.locator(".htmx-request")).to_have_count(0)
        return condition()

    eventually(holds)
