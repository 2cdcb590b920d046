"""Apps with more schedules than one page holds."""

import threading

import pytest

from queuety.features.schedules import registration, scheduler
from queuety.features.schedules.registration import RowRestorer, contents_of
from queuety.features.schedules.sql import PAGE
from queuety.pool.maintenance import maintainer
from support.waiting import eventually
from tests.harness.schedules import start_ticking
from tests.worker.test_lasting_errors import serving

MANY = 2 * PAGE + 50
OVERDUE = "UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP() - INTERVAL %s MINUTE WHERE name LIKE %s"


@pytest.fixture
def release(make_app):
    def make(prefix="s", count=MANY, queue="default"):
        app = make_app()
        for number in range(count):
            app.schedule("report", {"n": number}, every=86400, name=f"{prefix}{number}", queue=queue)
        return app

    return make


def test_a_second_pool_reads_none_of_them_unless_another_release_came_between(release, sql, monkeypatch):
    pages, outdated = [], registration._outdated
    monkeypatch.setattr(registration, "_outdated", lambda *args: pages.append(1) or outdated(*args))
    for queue, reads in [("a", True), ("a", False), ("b", True), ("a", True), ("a", False)]:
        pages.clear()
        start_ticking(release(queue=queue))
        assert bool(pages) is reads
        assert sql.column("SELECT queue FROM queuety_timetable") == [queue] * MANY


def test_all_that_are_due_together_fire_once_in_bounded_steps(release, sql):
    tick = start_ticking(release())
    sql.rows(OVERDUE, 1, "%")
    assert tick()
    assert sql.count() <= 2 * PAGE
    eventually(lambda: not tick())
    assert sql.count() == sql.value("SELECT COUNT(DISTINCT payload) FROM queuety_jobs") == MANY


def test_rows_that_stay_due_hide_no_schedule(release, sql):
    start_ticking(release("removed"))
    tick = start_ticking(release("own", 2))
    for minutes, name in (2, "removed%"), (1, "own0"), (3, "own1"):
        sql.rows(OVERDUE, minutes, name)
    tick()
    assert sql.column("SELECT payload FROM queuety_jobs") == ['{"n":0}']
    eventually(lambda: not tick())
    assert sql.count() == 2


def test_a_row_that_was_deleted_comes_back_and_no_other_is_touched(release, sql, database):
    start_ticking(app := release())
    database.transact(lambda db: scheduler.pause(db, scheduler.lock(db, "s1")))
    sql.rows("DELETE FROM queuety_timetable WHERE name = 's120'")
    before = sql.rows("SELECT * FROM queuety_timetable")
    restorer = RowRestorer(database, contents_of(app._registry.schedules.values(), app._registry.keyring))
    for _ in range(4):
        restorer.step()
    assert sql.rows("SELECT * FROM queuety_timetable WHERE name <> 's120'") == before
    assert sql.value("SELECT COUNT(*) FROM queuety_timetable") == MANY


def test_the_first_job_does_not_wait_for_their_registration(release, sql, monkeypatch):
    app, has_run, register = release(), threading.Event(), registration.register
    app.job(has_run.set, name="job").dispatch()

    def register_once_the_job_has_run(db, page):
        has_run.wait(30)
        register(db, page)

    monkeypatch.setattr(registration, "register", register_once_the_job_has_run)
    with serving(app):
        assert has_run.wait(20)
        eventually(lambda: sql.value("SELECT COUNT(*) FROM queuety_timetable") == MANY)


def test_a_flush_restores_and_fires_them_all_however_long_that_takes(release, sql, monkeypatch):
    monkeypatch.setattr(maintainer, "_CATCH_UP_SECONDS", 0)
    start_ticking(app := release())
    sql.rows("DELETE FROM queuety_timetable WHERE name = 's120'")
    sql.rows(OVERDUE, 1, "%")
    app.worker().flush("other")
    assert (sql.count(), sql.value("SELECT COUNT(*) FROM queuety_timetable")) == (MANY - 1, MANY)


def test_one_that_a_frozen_pool_has_locked_holds_up_no_other(release, sql, caller):
    tick = start_ticking(release(count=3))
    sql.rows(OVERDUE, 1, "%")
    (frozen := caller()).query("SELECT 1 FROM queuety_timetable WHERE name = 's0' FOR UPDATE")
    tick()
    assert sql.count() == 2
    frozen.rollback()
    tick()
    assert sql.count() == 3
