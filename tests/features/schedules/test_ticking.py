import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import UsageError
from queuety.pool import catalog
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from support.waiting import eventually
from tests.harness.schedules import start_ticking


@pytest.fixture
def pod(make_app):
    """Starts a release of an app that has this schedule, and returns its tick."""

    def start(payload=None, **schedule):
        app = make_app()
        app.schedule("report", payload, **schedule)
        return start_ticking(app)

    return start


def pass_time(sql, seconds):
    sql.rows(
        "UPDATE queuety_timetable SET next_at = next_at - INTERVAL %s SECOND,"
        " last_at = last_at - INTERVAL %s SECOND",
        *(seconds, seconds),
    )


def test_each_due_time_makes_one_job_however_many_tick(pod, sql):
    ticks = [pod(every=300) for _ in range(6)]
    for expected in range(8):
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda tick: tick(), ticks))
        assert sql.count() == expected
        pass_time(sql, 301)


def test_missed_times_collapse_into_one_and_a_restart_keeps_the_times(pod, sql):
    pod(every=300)
    pass_time(sql, 3000)
    tick = pod(every=300)
    tick()
    assert sql.count() == 1


@pytest.mark.parametrize(("overlap", "jobs"), [("allow", 3), ("skip", 2)])
def test_overlap(pod, sql, overlap, jobs):
    tick = pod(every=300, overlap=overlap)
    for status in ("processing", "completed", "completed"):
        pass_time(sql, 301)
        tick()
        sql.rows("UPDATE queuety_jobs SET status = %s", status)
    assert sql.count() == jobs


def test_old_and_new_pods_do_not_fight_or_double_a_time(pod, sql):
    old, new = pod({"v": 1}, cron="0 3 * * *"), pod({"v": 2}, cron="0 3,15 * * *")
    times = sql.rows("SELECT version, next_at FROM queuety_timetable")
    for tick in (old, new, old, pod({"v": 1}, cron="0 3 * * *")):
        tick()
    assert sql.rows("SELECT version, next_at FROM queuety_timetable") == times

    sql.rows("UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP() - INTERVAL 1 SECOND")
    new()
    old()
    assert sql.column("SELECT payload FROM queuety_jobs") == ['{"v":2}']


def test_a_schedule_that_is_removed_stops_and_wakes_no_pool(make_app, sql):
    def wanted(app, queue="reports"):
        backlog = sql.database.run(BacklogReader([queue]).read)
        return demand(backlog, catalog.of(app._registry, app._settings, (queue,)), 30).slots

    old, new = make_app(), make_app()
    old.schedule("report", every=300, queue="reports")
    old.worker().flush()
    assert wanted(old) == 0
    pass_time(sql, 301)
    assert (wanted(old), wanted(old, "other"), wanted(new)) == (1, 0, 0)
    new.worker().flush("reports")
    assert sql.count() == 0


def test_the_job_has_its_own_options_also_when_it_is_defined_further_down(app, sql):
    app.schedule("report", {"days": "7"}, every=300)
    seen = []

    @app.job(queue="reports", priority="high")
    def report(days: int):
        seen.append(days)

    app.schedule(report.options(queue="other"), {"days": 1}, every=300, name="daily")
    for mistake, message in [
        (lambda: app.schedule(report, {"days": 1}, every=1), "give this one a name="),
        (lambda: app.schedule(report, every=1, name="x"), "`days` is missing"),
        (lambda: app.schedule(report, {"days": 1}, every=1, name="x", overlap="buffer"), "allow or skip"),
        (lambda: app.schedule(report.options(unique=True), {"days": 1}, every=1, name="x"), "no unique"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()

    assert app.worker().flush("reports,other") == 0
    pass_time(sql, 301)
    assert app.worker().flush("reports,other") == 2
    assert (seen, sql.count("priority = 2")) == ([7, 1], 2)


def test_two_pools_make_one_job_for_each_time(site, sql):
    site.define("app.schedule(task, every=0.5)")
    pools = [site.pool(1), site.pool(1)]
    first = sql.value("SELECT MIN(started_at) FROM queuety_workers")
    site.await_notes("end", 5)
    assert [pool.stop() for pool in pools] == [0, 0]
    assert sql.count() <= (sql.value("SELECT last_at FROM queuety_timetable") - first).total_seconds() / 0.5


def test_the_commands(site, sql):
    def listed(**settings):
        (line,) = json.loads(site.run("schedule", "list", "--format=json", **settings).stdout)
        return line

    original = (site.directory / "site_jobs.py").read_text()
    site.define(
        "app.schedule(task, {'tag': 'night'}, cron='0 3 * * *', timezone='Asia/Tokyo', name='nightly')"
    )
    assert listed()["next_at"].endswith("T18:00:00Z")
    assert "did you mean nightly?" in site.run("schedule", "run", "nighty", app=None, expect=1).stderr

    site.run("schedule", "pause", "nightly", app=None)
    pass_time(sql, 86400)
    assert site.run("flush").stdout == "Ran 0 jobs.\n"
    assert site.run("schedule", "run", "nightly", app=None).stdout == "1\n"
    site.run("schedule", "resume", "nightly", app=None)
    assert site.run("flush", "--max-time=55").stdout == "Ran 1 job.\n"
    pass_time(sql, 86400 + 300)
    assert listed(app=None)["state"] == "overdue"
    assert site.run("flush", "--max-time=55").stdout == "Ran 1 job.\n"
    assert len(site.notes("end", tag="night")) == 2

    (site.directory / "site_jobs.py").write_text(original)
    site.pool(1)
    eventually(lambda: "removed" in site.run("schedule", "list", app=None).stdout)


def test_a_release_with_other_times_keeps_one_that_is_overdue(pod, sql):
    pod(cron="0 3 * * *")
    pass_time(sql, 86400)
    pod(cron="0 3,4 * * *")()
    assert sql.count() == 1


def test_two_apps_with_one_name_are_warned(pod, caplog):
    pod(every=300, queue="shop")
    pod(every=300, queue="shop")
    assert not caplog.text
    pod(every=300, queue="blog")
    assert "if two apps have it" in caplog.text
