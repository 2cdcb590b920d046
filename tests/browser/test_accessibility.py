import pytest
from axe_playwright_python.sync_playwright import Axe

from queuety import current_job


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("light", 768), ("dark", 360)])
def test_every_page_fits_the_screen_and_passes_axe(visit, site, app, shop, scheme, width):
    def check():
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        found = Axe().run(page)
        assert not found.violations_count, f"{page.url}\n{found.generate_report()}"

    long_names = app.dispatch("x" * 255, {"text": "y" * 3000}, queue="q" * 64, tags=["t" * 191])
    app.job(lambda: current_job().wait_for("s" * 191, 3600), name="durable")
    app.jobs.signal(durable := app.dispatch("durable"), "early", {"text": "y" * 300})
    shop.flush()
    app.schedules.set("r" * 255, "durable", cron="0 9 * * mon", timezone="Asia/Tokyo")
    app.limits.set("g" * 191, concurrency=0, rate=(1000, 60))
    site.pool(1, "--queue=other")
    page = visit(
        settings={"web_password": "sesame"}, color_scheme=scheme, viewport={"width": width, "height": 800}
    )
    page.goto("/")
    check()
    page.get_by_label("Password").fill("sesame")
    page.keyboard.press("Enter")
    page.wait_for_url("/")
    for url in (
        *("/", "/queues", "/jobs", "/errors", "/workflows", "/batches", "/schedules", "/workers"),
        *("/handlers", "/limits", "/limits/edit", "/schedules/new", f"/schedules/edit?name={'r' * 255}"),
        *(f"/jobs/{job_id}" for job_id in (shop.buried[0], shop.completed, long_names, durable)),
        *(
            f"/workflows/{shop.waiting_run}",
            f"/batches/{shop.batch}",
            "/jobs/delete?status=buried",
            "/jobs/999",
        ),
    ):
        page.goto(url)
        check()
