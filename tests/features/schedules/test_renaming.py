"""A schedule that has its job's name stays the same schedule when the job is renamed."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from queuety.operations import Operations
from tests.features.schedules.test_ticking import pass_time
from tests.harness.schedules import start_ticking


@pytest.fixture
def pod(make_app):
    """Starts a release whose job has these names, and returns its tick."""

    def start(job, *aliases, others=(), **schedule):
        app = make_app()
        app.schedule(job, **(schedule or {"every": 300}))
        app.job(lambda: None, name=job, aliases=aliases)
        for other in others:
            app.schedule(job, every=300, name=other)
        return start_ticking(app)

    return start


@pytest.fixture
def schedules(make_app):
    """As the commands and the dashboard have them, with no app."""
    return Operations(make_app()).schedules


def handlers(sql):
    return sql.column("SELECT handler FROM queuety_jobs ORDER BY id")


def test_it_keeps_its_pause_its_last_run_and_its_times(pod, schedules, sql, caplog):
    old = pod("old")
    pass_time(sql, 420)
    old()
    (before,) = schedules.list()
    schedules.pause("old")
    new = pod("new", "OLD")
    pass_time(sql, 300)
    new()
    assert [(each.name, each.state) for each in schedules.list()] == [("new", "paused")]
    schedules.resume("new")
    (after,) = schedules.list()
    assert (after.next_at, after.last_job) == (before.next_at, before.last_job)
    assert after.last_at == before.last_at - timedelta(seconds=300)
    assert (handlers(sql), caplog.text) == (["old"], "")


@pytest.mark.parametrize("times", [{"every": 300}, {"every": 300, "overlap": "skip"}])
def test_old_and_new_pods_make_one_job_for_each_time(pod, sql, times):
    old = pod("old", **times)
    pass_time(sql, 100)
    new = pod("new", "old", **times)
    turns = [[old, new], [new, old], [new], [new], [old], [old], [new], *[[old, new] * 2] * 3]
    for expected, ticks in enumerate(turns, 1):
        pass_time(sql, 300)
        with ThreadPoolExecutor(4 if len(ticks) == 4 else 1) as threads:
            list(threads.map(lambda tick: tick(), ticks))
        assert sql.count() == expected
        sql.rows("UPDATE queuety_jobs SET status = 'completed'")


def test_a_job_of_either_name_counts_as_an_overlap(pod, sql):
    ticks = pod("old", every=300, overlap="skip"), pod("new", "old", every=300, overlap="skip")
    for first, second in (ticks, ticks[::-1]):
        sql.rows("UPDATE queuety_jobs SET status = 'completed'")
        for tick in (first, second):
            pass_time(sql, 301)
            tick()
    assert handlers(sql) == ["old", "new"]


def test_a_pause_by_either_name_holds_for_both_and_outlasts_the_alias(pod, schedules, sql):
    ticks = [pod("old"), pod("new", "old")]
    for name in ("old", "new"):
        schedules.resume(name)
        schedules.pause(name)
        pass_time(sql, 301)
        for tick in ticks:
            tick()
    pod("new")()
    assert sql.count() == 0


def test_a_release_that_knows_no_aliases_pauses_and_resumes_by_its_own_name(pod, sql):
    pod("old")
    new = pod("new", "old")
    sql.rows("UPDATE queuety_timetable SET paused = 1 WHERE name = 'old'")
    pass_time(sql, 301)
    new()
    assert sql.count() == 0
    pod("old")
    sql.rows("UPDATE queuety_timetable SET paused = 0 WHERE name = 'old'")
    pod("new", "old")()
    assert sql.count() == 1


def test_a_rename_in_two_releases_and_back(pod, sql):
    pod("old")
    releases = [("old", "new"), ("new", "old"), ("old", "new"), ("old",), ("new", "old"), ("new",)]
    for names in releases:
        pass_time(sql, 300)
        pod(*names)()
    assert handlers(sql) == [name for name, *_ in releases]


def test_a_rename_with_other_times_keeps_the_pause(pod, schedules):
    pod("old")
    schedules.pause("old")
    pod("new", "old", cron="0 3 * * *")
    assert [(each.name, each.state) for each in schedules.list()] == [("new", "paused")]


def test_schedules_that_are_apart_stay_apart(pod, schedules):
    pod("old")
    pod("merged")
    pod("kept")
    schedules.pause("old")
    pod("merged", "old")
    pod("new", "kept", others=["kept"])
    schedules.pause("kept")
    states = {each.name: each.state for each in schedules.list()}
    assert states == {"old": "paused", "merged": "active", "kept": "paused", "new": "active"}


def test_a_schedule_with_a_name_of_its_own_is_not_taken_for_another_apps(pod, caplog):
    pod("old", every=300, name="nightly")
    pod("new", "old", every=300, name="nightly")
    assert not caplog.text
