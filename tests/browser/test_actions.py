"""A click changes what the visitor saw under the pointer, once."""

from playwright.sync_api import expect

from tests.browser.conftest import refresh_until
from tests.browser.test_tasks import press, told


def ticked(page):
    return sorted(int(each.input_value()) for each in page.locator("input[form=chosen]:checked").all())


def test_after_back_no_tick_is_on_another_job(page, app):
    app.dispatch_many("task", [{}] * 5)
    page.goto("/jobs")
    for job_id in 3, 4, 5:
        page.get_by_label(f"Tick job {job_id}", exact=True).check()
    page.get_by_role("link", name="#4", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("#4")
    app.dispatch_many("newer", [{}] * 4)
    page.go_back()
    refresh_until(page, lambda: page.get_by_text("newer").count() == 4)
    assert ticked(page) in ([], [3, 4, 5])


def test_an_action_on_ticked_jobs_returns_to_their_filter(page, app):
    app.dispatch_many("task", [{}] * 2, queue="mail")
    page.goto("/jobs?queue=mail&status=pending")
    page.get_by_label("Tick job 1", exact=True).check()
    press(page, "Delete the ticked jobs")
    page.get_by_role("button", name="Delete 1 job").dblclick()
    told(page, "Deleted 1 job.")
    assert page.url.endswith("/jobs?queue=mail&status=pending") or page.url.endswith(
        "?status=pending&queue=mail"
    )


def test_a_double_click_runs_a_schedule_once(page, sql, shop):
    before = sql.count()
    page.goto("/schedules")
    page.get_by_role("button", name="Run now yearly").dblclick(delay=30)
    told(page, "has made job")
    assert sql.count() == before + 1


def test_a_second_click_on_the_same_spot_undoes_a_pause(page, app):
    for n in range(30):
        app.dispatch("task", queue=f"q{n:02}")
    page.goto("/queues")
    for name in "q01", "q25":
        (button := page.get_by_role("button", name=f"Pause {name}")).scroll_into_view_if_needed()
        box = button.bounding_box()
        for word in "Paused", "Resumed":
            page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            told(page, f"{word} the queue {name}")
            page.wait_for_load_state()


def test_the_confirmation_of_a_runs_cancel_is_on_the_screen_of_a_tablet(visit, shop):
    page = visit(viewport={"width": 768, "height": 1024})
    page.goto(f"/workflows/{shop.waiting_run}")
    page.get_by_text("Cancel", exact=True).click()
    expect(page.locator(".ask .card")).to_be_in_viewport(ratio=1)


def test_the_second_half_of_a_double_click_does_nothing_on_the_next_page(page, app, shop):
    page.goto(f"/jobs/{shop.buried[0]}")
    press(page, "Retry")
    page.wait_for_load_state()
    page.get_by_role("button", name="Cancel").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    refresh_until(page, lambda: True)
    assert app.jobs.get(shop.buried[0]).status == "pending"
