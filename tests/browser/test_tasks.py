"""What people come to each page for."""

from playwright.sync_api import expect

from tests.browser.conftest import refresh_until
from tests.harness.shop import SCRIPT


def go(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def told(page, text):
    expect(page.get_by_role("status").first).to_contain_text(text)


def test_from_the_overview_to_the_traceback_of_a_buried_job_and_its_retry(page, app, shop):
    page.goto("/")
    expect(page.get_by_role("img", name="Throughput in jobs a minute: 5 jobs completed")).to_be_visible()
    page.get_by_role("listitem").filter(has_text="default, images: 5 buried").get_by_role("link").click()
    page.get_by_role("link", name=f"#{shop.buried[0]}", exact=True).click()
    expect(page.get_by_role("region", name="Traceback")).to_contain_text(f"order 0 was refused {SCRIPT}")
    press(page, "Retry")
    expect(page.locator("#why")).to_contain_text("No worker serves its queue")
    press(page, "Cancel")
    page.get_by_role("link", name="Delete").click()
    press(page, "Delete 1 job")
    told(page, "Deleted 1 job.")
    assert shop.buried[0] not in [job.id for job in app.jobs.list()]


def test_filtering_and_acting_on_ticked_jobs_and_on_thousands_that_match(page, app, sql, shop):
    app.dispatch_many("mail", [{"to": f"c{n}@example.com"} for n in range(2500)], queue="mail")
    page.goto("/jobs")
    page.get_by_label("Text in the payload").fill("c249")
    page.keyboard.press("Enter")
    expect(page.locator("#job-rows tr")).to_have_count(11)
    page.get_by_label("Tick all jobs on this page").check()
    press(page, "Cancel the ticked jobs")
    press(page, "Cancel 11 jobs")
    told(page, "Cancelled 11 jobs.")
    page.get_by_label("Text in the payload").clear()
    page.get_by_label("Queue").fill("mail")
    press(page, "Filter")
    page.get_by_role("link", name="Delete all that match").click()
    press(page, "Delete 2,500 jobs")
    told(page, "Deleted 2,500 jobs.")
    assert sql.count("queue = 'mail'") == 0


def test_queues_errors_workflows_batches_and_schedules(page, app, shop):
    page.goto("/queues")
    press(page, "Pause images")
    expect(page.get_by_role("row").filter(has_text="images")).to_contain_text("paused")
    press(page, "Resume images")

    go(page, "Errors")
    page.get_by_role("link", name="Retry the jobs buried for ConnectionError").click()
    press(page, "Retry 3 jobs")
    told(page, "Retried 3 jobs.")

    go(page, "Workflows")
    page.get_by_role("link", name=f"#{shop.waiting_run}").click()
    page.get_by_label("Data to merge").fill('{"by": "support"}')
    press(page, "Send")
    expect(page.get_by_role("list", name="Steps").get_by_role("listitem").last).to_contain_text("pending")
    page.get_by_text("Cancel", exact=True).click()
    press(page, "Cancel the run")
    told(page, "Cancelled run")

    go(page, "Batches")
    page.get_by_role("link", name=f"#{shop.batch}").click()
    page.get_by_role("link", name="Cancel").click()
    press(page, "Cancel 1 job")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")

    go(page, "Schedules")
    press(page, f"Pause yearly {SCRIPT}")
    press(page, f"Run now yearly {SCRIPT}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("export")


def test_from_a_worker_to_the_job_that_it_runs_which_is_seen_to_end(page, site):
    site.pool(1)
    job_id = site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    page.goto("/workers")
    page.get_by_role("link", name=f"#{job_id}").click()
    expect(page.locator("#why")).to_contain_text("It is running on worker")
    site.release()
    refresh_until(page, lambda: page.locator("#why").inner_text() == "It has completed.")


def test_signing_in_and_retrying_a_job_with_the_keyboard_alone(visit, app, shop):
    def tab_to(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if (
                page.evaluate("(document.activeElement.ariaLabel ?? document.activeElement.innerText)")
                == name
            ):
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return
        raise AssertionError(f"Tab never reaches {name}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page = visit(settings={"web_password": "sesame"})
    page.goto("/jobs?status=buried")
    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.type("sesame")
    enter()
    tab_to("Skip to the content")
    enter()
    tab_to(f"Tick job {shop.buried[0]}")
    page.keyboard.press("Space")
    tab_to("Retry the ticked jobs")
    enter()
    tab_to("Retry 1 job")
    enter()
    assert app.jobs.get(shop.buried[0]).status == "pending"
