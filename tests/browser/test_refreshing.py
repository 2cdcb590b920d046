from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.waiting import eventually
from tests.browser.conftest import refresh_until
from tests.browser.test_tasks import press, told


@pytest.fixture
def server(new_server):
    with new_server() as server:
        yield server


def test_a_refresh_keeps_ticks_a_half_typed_filter_and_what_is_open(page, app, shop):
    page.goto("/jobs")
    ticked = page.get_by_label(f"Tick job {shop.completed}", exact=True)
    ticked.check()
    page.get_by_label("Handler").press_sequentially("expo")
    app.dispatch_many("newer", [{}] * 60)  # they push the ticked job off the page
    refresh_until(page, lambda: page.get_by_text("newer").count() == 50)
    page.keyboard.type("rt")
    expect(page.get_by_label("Handler")).to_have_value("export")
    expect(ticked).to_be_checked()
    expect(page.locator(f"#job-{shop.completed}").get_by_text("no longer on this page")).to_be_visible()
    page.get_by_role("button", name="Delete the ticked jobs").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Delete 1 job?")

    page.goto(f"/jobs/{shop.buried[0]}")
    page.get_by_text("Traceback", exact=True).click()
    app.jobs.retry(shop.buried[0])
    refresh_until(page, lambda: "pending" in page.get_by_role("heading", level=1).inner_text())
    expect(page.get_by_role("region", name="Traceback")).to_be_hidden()


def test_a_refresh_never_turns_the_button_with_the_focus_into_another(page, app, shop):
    page.goto(f"/jobs/{shop.delayed}")
    page.get_by_role("button", name="Run now").focus()
    app.jobs.retry(shop.delayed)
    refresh_until(page, lambda: not page.get_by_role("button", name="Run now").count())
    assert page.evaluate("document.activeElement.tagName") == "BODY"


def test_it_says_when_the_database_or_the_dashboard_is_away_and_resumes_by_itself(visit, app, sql, server):
    page = visit()
    alert, other_tab = page.get_by_role("alert"), page.context.new_page()
    page.goto("/jobs")
    page.get_by_label("Tag").fill("half")
    sql.disconnect()
    server.stop()
    refresh_until(page, lambda: "out of date" in alert.inner_text() and "127.0.0.1" in alert.inner_text())
    other_tab.goto("/jobs")
    expect(other_tab.get_by_role("heading", level=1)).to_have_text("The database does not answer")
    server.start()
    app.dispatch("after_the_outage")
    for tab in page, other_tab:
        refresh_until(tab, tab.get_by_text("after_the_outage").is_visible)
    expect(alert).to_have_text("", use_inner_text=True)

    page.web.stop()
    refresh_until(page, lambda: "The dashboard does not answer" in alert.inner_text())
    visit(port=urlsplit(page.url).port)
    refresh_until(page, lambda: not alert.inner_text())
    expect(page.get_by_label("Tag")).to_have_value("half")


def test_a_database_that_hangs_is_blamed_within_seconds(page, app, caller):
    app.dispatch("task")
    page.goto("/jobs")
    (lock := caller()).cursor().execute("LOCK TABLES queuety_jobs WRITE")

    def banner():
        page.clock.fast_forward(3000)
        return page.get_by_role("alert").inner_text()

    assert "The database is slow, or does not answer" in eventually(banner)
    lock.cursor().execute("UNLOCK TABLES")
    eventually(lambda: not banner())


def test_a_busy_list_can_be_held_still_and_a_status_tab_keeps_what_is_typed(page, app):
    app.dispatch("older")
    page.goto("/jobs")
    requests = []
    page.on("request", lambda request: request.resource_type == "xhr" and requests.append(request))
    page.get_by_role("button", name="Hold still").click()
    app.dispatch("newer")
    page.clock.fast_forward(30_000)
    page.get_by_label("Handler").fill("newer")
    assert requests == []
    page.get_by_role("button", name="Hold still").click()
    refresh_until(page, lambda: page.locator("#job-rows tr").count() == 2)
    page.get_by_role("link", name="Pending").click()
    expect(page.locator("#job-rows tr")).to_have_count(1)
    expect(page.get_by_label("Handler")).to_have_value("newer")


def test_the_signals_that_a_run_awaits_are_kept_up_to_date(page, app):
    run = app.workflow("gates").wait_for_signal("first").wait_for_signal("second").dispatch()
    page.goto(f"/workflows/{run}")
    app.workflows.signal(run, "first")
    refresh_until(page, lambda: page.locator("[name=name]").input_value() == "second")
    page.get_by_label("Data to merge").fill('{"by": "support"}')
    press(page, "Send")
    told(page, "Sent second")
    assert app.workflows.get(run).state["by"] == "support"
