"""The pages of stored schedules and of limits."""

import html
import re
from datetime import date

import pytest

from queuety.web import create_app
from queuety.web.parameters import PAGE
from tests.features.encryption.conftest import KEY, SECRET, everything_in
from tests.web.conftest import visitor, words

NEW = {
    "name": "r:7",
    "handler": "report",
    "cron": "0 9 * * mon",
    "timezone": "Asia/Tokyo",
    "payload": '{"customer": 7}',
}


@pytest.fixture
def report(app):
    @app.job
    def report(customer: int, day: date | None = None, api_key: str = ""): ...

    return report


def fields(visitor, url):
    """Those of the page's form, as a browser would send them."""
    found = re.findall(r'<input (?:type="hidden" )?name="(\w+)" value="(.*?)"', visitor.get(url).text)
    return {name: html.unescape(value) for name, value in found if name != "csrf_token"}


def test_a_schedule_is_added_edited_and_deleted(app, admin, report):
    assert "Added the schedule r:7." in admin.act("/schedules/new", **NEW)
    assert "already" in words(admin.send("/schedules/new", **NEW | {"payload": '{"customer": 8}'}))
    edited = fields(admin, "/schedules/edit?name=r:7") | {"cron": "", "every": "1h", "priority": "high"}
    assert "r:7 every 3600 s active" in admin.act("/schedules/edit", **edited)
    job = app.jobs.get(app.schedules.run("r:7"))
    assert (job.payload, job.priority) == ({"customer": 7}, 2)
    assert "Deleted the schedule r:7." in admin.act("/schedules/delete", name="r:7")
    assert (admin.send("/schedules/edit", **edited).status_code, app.schedules.list()) == (409, [])


def test_a_run_that_outlived_its_schedule_can_only_be_deleted(make_app, admin):
    tool = make_app().schedules
    tool.set("a", "report", every=60)
    tool.run("a")
    tool.delete("a")
    (left,) = tool.list()
    page = admin.get("/schedules").text
    assert re.findall(r"/schedules/(run|pause|resume|edit|delete)\b", page) == ["delete"]
    admin.act("/schedules/delete", name=left.name)
    assert tool.list() == []


@pytest.mark.parametrize("has_app", [True, False])
def test_an_edit_keeps_what_the_form_does_not_show(make_app, sql, has_app):
    app, ran = make_app(encryption_keys=KEY), []
    job = app.job(lambda day, api_key: ran.append((day, api_key)), name="job", encrypted=True)
    app.schedules.set("a", job.options(tags="t"), {"day": date(2027, 1, 1), "api_key": SECRET}, every=60)
    admin = visitor(create_app(app if has_app else make_app(), authorize=lambda request: "admin"))
    assert SECRET not in admin.get("/schedules/edit?name=a").text
    admin.act("/schedules/edit", **fields(admin, "/schedules/edit?name=a") | {"every": "90"})
    assert app.jobs.get(app.schedules.run("a")).tags == ("t",)
    assert (app.worker().flush(), ran, app.schedules.get("a").every) == (1, [(date(2027, 1, 1), SECRET)], 90)
    assert SECRET not in everything_in(sql)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cron": "every day"}, "cron expression"),
        ({"timezone": "Tokyo"}, "nknown timezone"),
        ({"every": "5m"}, "either a cron expression or an interval"),
        ({"cron": "", "every": "soon"}, "not a length of time"),
        ({"payload": "{customer: 7}"}, "not JSON"),
        ({"payload": '{"customer": "seven"}'}, "does not fit"),
        ({"name": " "}, "non-empty"),
    ],
)
def test_a_mistake_keeps_the_form_and_stores_nothing(app, admin, report, change, cause):
    response = admin.send("/schedules/new", **NEW | change)
    assert (response.status_code, cause in words(response), app.schedules.list()) == (400, True, [])
    assert 'value="report"' in response.text


def test_schedules_are_searched_and_paged_and_an_unknown_job_is_a_problem(app, admin, report):
    for n in range(PAGE + 1):
        app.schedules.set(f"r:{n:02}", report, {"customer": n}, every=60)
    assert "But no worker knows the job gone" in admin.act(
        "/schedules/new", **NEW | {"name": "z", "handler": "gone"}
    )
    assert "No worker knows the job gone" in admin.read("/")
    following = re.search(r'rel="next" href="(.*?)"', admin.get("/schedules").text)[1]
    assert re.findall(r"r:\d\d", admin.read(following)) == [f"r:{PAGE}"]
    assert re.findall(r"r:\d\d", admin.read("/schedules?text=:07")) == ["r:07"]
    assert "unknown job" in admin.read("/schedules?text=GONE")


def test_an_override_is_set_shown_and_cleared_and_an_old_form_undoes_no_pause(app, admin):
    app.dispatch("call", concurrency_group="api:7", concurrency_limit=2)
    form = fields(admin, "/limits/edit?group=api:7")
    app.limits.set("api:7", concurrency=0)
    page = admin.act("/limits/set", **form | {"rate": "100/1m"})
    assert "api:7 1 paused 0 running jobs 0 of 100 starts in 60 s concurrency and rate by admin at" in page
    form = fields(admin, "/limits/edit?group=api:7")
    assert (form["concurrency"], form["rate"]) == ("0", "100/60s")
    assert admin.send("/limits/set", **form | {"concurrency": "", "rate": "fast"}).status_code == 400
    assert "paused" in admin.read("/limits")
    assert "0 of 2 running jobs 0 of 100 starts" in admin.act("/limits/set", **form | {"concurrency": ""})
    assert "limits of the code again" in admin.act("/limits/clear", group="api:7")
    assert "had no override" in admin.act("/limits/clear", group="api:7")


def test_the_list_of_jobs_shows_no_token_and_a_search_matches_none(make_app):
    (app := make_app(encryption_keys=KEY)).dispatch("private", {"card": SECRET}, encrypted=True)
    admin = visitor(create_app(app, authorize=lambda request: "admin"))
    assert "private" in (page := admin.read("/jobs")) and "encrypted" in page and "gAAAA" not in page
    assert "private" not in admin.read("/jobs?text=gAAAA")
