import html
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from queuety.admin import search
from queuety.features.summaries.history import Series
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.features.workflows import listing as runs
from queuety.jobs.payloads.masking import MASK
from queuety.scaling.rule import Load
from queuety.scaling.sql import pool_reports
from queuety.scaling.sql.pool_reports import PoolReport
from queuety.web import charts
from support.waiting import eventually
from tests.cli.test_status import report
from tests.harness.shop import SCRIPT, SECRET


def test_every_link_leads_to_a_page_where_text_stays_text_and_secrets_are_masked(admin, shop):
    seen, left = (
        set(),
        ["/", f"/jobs/{shop.buried[0]}/metadata.json", f"/workflows/{shop.failed_run}/state.json"],
    )
    while left:
        url = left.pop()
        response = admin.get(url)
        assert response.status_code == 200, url
        assert SECRET not in response.text, url
        assert "script-src 'self';" in response.headers["Content-Security-Policy"]
        if response.mimetype == "text/html":
            assert SCRIPT not in response.text, url
            assert not re.search(r"(src|href)=\"(https?:)?//| style=", response.text), url
            links = {html.unescape(link) for link in re.findall(r'(?:href|src)="(/[^"]*)"', response.text)}
            left += (new := {link for link in links - seen if "&" not in link})
            seen |= new
        response.close()
    assert {f"/jobs/{shop.completed}", f"/batches/{shop.batch}", f"/workflows/{shop.waiting_run}"} < seen


@pytest.mark.parametrize(
    ("url", "next_step"),
    [
        ("/", "Start a worker"),
        ("/queues", "Start one with"),
        ("/jobs", "Dispatch one"),
        ("/jobs?queue=mail", "Remove a filter"),
        ("/errors", "When a job raises"),
        ("/workflows", "app.workflow("),
        ("/batches", "app.batch("),
        ("/schedules", "app.schedule("),
        ("/workers", "Start one with"),
    ],
)
def test_an_empty_page_says_what_to_do_next(admin, url, next_step):
    assert next_step in admin.read(url)


def test_the_overview_says_that_all_is_well_or_what_is_not_with_the_cure(app, admin, sql):
    sql.insert(handler="task", status="completed")
    assert "All is well" in admin.read("/")
    app.dispatch("task", queue="mail")
    sql.insert(handler="task", status="buried")
    app.queues.pause("reports")
    page = admin.read("/")
    assert "3 things need attention" in page
    assert "mail: no worker serves it; start queuety --app module:app work --queue=mail" in page
    assert "default: 1 buried job" in page
    assert "reports is paused" in page


def test_the_charts_show_the_attempts_of_all_queues_or_of_one(admin, shop):
    assert re.search(r"Throughput 5 jobs completed .* Failures 0 to be retried, 5 buried", admin.read("/"))
    assert "Throughput 2 jobs completed" in admin.read("/?queue=images&period=7d")


def test_a_chart_has_round_levels_and_times_and_bars_to_scale():
    sums = [Sums()] * 70 + [
        Sums(completed=1500, failed=1, waits=2, wait_ms=4000, longest_wait_ms=3000),
        Sums(),
    ]
    start = datetime(2026, 1, 1, 22, 35, tzinfo=UTC)
    throughput, wait, failures = charts.of_attempts(Series(start, timedelta(minutes=5), sums, None))
    assert [label for _, label in throughput.levels] == ["0", "100", "200", "300", "400"]
    assert [label for _, label in throughput.times] == ["00:00", "02:00", "04:00"]
    assert [column.bars for column in throughput.columns] == [[("good", 25)]]
    assert (wait.unit, wait.columns[0].bars) == ("seconds", [("faint", 25), ("busy", 50)])
    assert failures.columns[0].caption == "Jan 02 04:25 UTC: 1 to be retried, 0 buried"


def test_the_queues_page_says_which_limit_is_full(app, admin, sql):
    @app.job(concurrency_group="reports", concurrency_limit=1, name="export")
    def export(): ...

    app.dispatch_many(export, [{}] * 3)
    sql.rows("UPDATE queuety_jobs SET status = 'processing', reserved_at = UTC_TIMESTAMP() LIMIT 1")
    page = admin.read("/queues")
    assert ("no worker" in page, "concurrency limit" in page) == (True, False)
    report(sql, Load(2, 1))
    assert "held back 2 by a concurrency limit" in admin.read("/queues")
    assert "reports 2 1 of 1 running job" in admin.read("/limits")


def test_a_job_shows_why_it_waits_first_and_its_times_both_ways(admin, shop):
    page = admin.read(f"/jobs/{shop.delayed}")
    assert re.search(r"It is delayed or deferred, and runs in 59m.* Due in 59 min \d{4}-\S+ \S+ UTC", page)


def test_a_job_shows_its_progress_result_and_attempts(admin, shop):
    assert f'"download_token": "{MASK}"' in (page := admin.read(f"/jobs/{shop.completed}"))
    assert "Last reported: 40 of 100" in page
    page = admin.read(f"/jobs/{shop.buried[1]}")
    assert re.search(r"Attempt 1 buried waited .* ConnectionError order 1 was refused .* in charge", page)


def test_a_payload_of_a_mebibyte_is_cut_with_a_word_and_can_be_opened_whole(app, admin):
    job_id = app.dispatch("task", payload := {"text": "x" * (2**20 - 20)})
    assert "a payload of 1,024 KiB" in admin.read("/jobs")
    assert "This is the first 20,000 of 1,048,572 characters" in (page := admin.read(f"/jobs/{job_id}"))
    assert len(page) < 25_000
    assert json.loads(admin.get(f"/jobs/{job_id}/payload.json").text) == payload


def test_characters_that_would_hide_or_turn_text_around_are_shown_as_escapes(app, admin):
    job_id = app.dispatch("task", {"file": "a\u202egnp.exe"})
    assert "a\\u202egnp.exe" in admin.read(f"/jobs/{job_id}")


@pytest.mark.parametrize("payload", ["not JSON", "[1]", '"text"', "null", '{"a": "\\ud800"}', ""])
def test_rows_that_another_program_wrote_have_pages_too(admin, sql, payload):
    job_id = sql.insert(handler="task", payload=payload, priority=9, queue="a,b c", status="failed")
    for url in "/", "/queues", "/jobs", "/jobs?text=t", f"/jobs/{job_id}", f"/jobs/{job_id}/payload.json":
        admin.read(url)


def test_jobs_are_paged_by_key_and_ids_are_read_as_people_paste_them(app, admin):
    app.dispatch_many("task", [{}] * 60)
    older = re.search('rel="next" href="(.*?)"', admin.get("/jobs?queue=default").text)[1]
    assert re.findall(r"#(\d+)", admin.read(html.unescape(older))) == [str(n) for n in range(10, 0, -1)]
    assert re.findall(r"#(\d+)", admin.read("/jobs?id=+%237,+9%0A3&status=Pending&since=2h+ago")) == [
        "9",
        "7",
        "3",
    ]


def test_a_search_says_how_far_it_looked(app, admin, shop, monkeypatch):
    monkeypatch.setattr(search, "MOST_LOOKED_AT", 5)
    monkeypatch.setattr(runs, "MOST_LOOKED_AT", 1)
    assert re.search(
        r"as far as job #\d+, dispatched .* UTC.* Look further back", admin.read("/jobs?text=zzz")
    )
    assert f"as far as run #{shop.failed_run}" in admin.read("/workflows?status=waiting")
    assert f"#{shop.waiting_run}" in admin.read(f"/workflows?status=waiting&before={shop.failed_run}")


def test_a_run_is_drawn_with_its_parallel_steps_and_its_items(app, admin, flush):
    @app.step(name="each", max_attempts=1)
    def each(state):
        return {"n": 1 / state["item"]}

    first, second = (app.step(lambda state: {}, name=name) for name in ("first", "second"))
    plan = app.workflow("import").parallel(first, second).for_each("items", each, into="out").delay(60)
    run_id = plan.dispatch({"items": [1, 2, 0]})
    assert re.search(r"first pending #\d+ second pending #\d+", admin.read(f"/workflows/{run_id}"))
    flush()
    drawn = "first completed second completed each for each of items, into out failed 2 completed, 1 buried #"
    assert drawn in (page := admin.read(f"/workflows/{run_id}"))
    assert "delay of 60 s to come" in page


def test_the_workers_page_shows_what_a_real_pool_runs_its_memory_and_why_it_has_its_size(site, admin):
    site.pool(1)
    job_id = site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    eventually(
        lambda: re.search(rf"Why this size: .* 1 of 1 .* MiB.* #{job_id} task", admin.read("/workers"))
    )


def test_the_workers_page_shows_a_canary_and_how_far_its_release_has_come(site, admin, database):
    report = PoolReport(("default",), 1, release="The canary has completed 7 of 50 jobs.")
    database.run(lambda db: pool_reports.publish(db, "store/shop", report))
    site.pool(1, pool="store/shop", pod="new", canary="abcdef0")
    assert re.search("Release: The canary has completed 7 .* new .*Canary: it tries", admin.read("/workers"))


def test_open_pages_share_a_reading_and_a_person_who_loads_one_gets_a_new_one(app, admin, monkeypatch):
    monkeypatch.setattr("queuety.web.context._SHARED_SECONDS", 600)
    monkeypatch.setattr("queuety.web.context._MOST_SECONDS", 600)
    admin.get("/queues")
    app.dispatch("task", queue="newer")
    assert "newer" not in admin.get("/queues", headers={"HX-Request": "true"}).text
    assert "newer" in admin.get("/queues").text


def test_values_with_types_are_shown_as_their_json_and_masked(app, admin):
    value = {"rows": ({"password": "hunter2", "blob": b"a"},)}
    job_id = app.job(lambda: value, name="job", store_result=True).dispatch()
    run_id = app.workflow("w").wait_for_signal("go").dispatch(value)
    app.worker().flush()
    job, run = f"/jobs/{job_id}", f"/workflows/{run_id}"
    for page in map(admin.read, (job, f"{job}/result.json", run, f"{run}/state.json")):
        assert "YQ==" in page and "hunter2" not in page
