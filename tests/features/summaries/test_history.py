from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from queuety.admin.search import JobFilter
from queuety.features import summaries
from queuety.features.summaries import Place
from queuety.features.summaries.sql import error_groups, log_position, minute_sums
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.operations import Operations
from support.waiting import eventually
from tests.harness.bulk import changed


@pytest.fixture
def history(app):
    return Operations(app).history


@pytest.fixture
def log(sql):
    def add(event="completed", ago=0, **columns):
        at = datetime.now(UTC) - timedelta(seconds=ago)
        return sql.insert("logs", **{"handler": "task", "event": event, "created_at": at} | columns)

    return add


def total(history, queue=None):
    return history.series(queue, steps=60, minutes=1).total


def test_attempts_are_summed_by_queue_and_by_step(history, log):
    log(ago=1800, wait_ms=100, queue="mail")
    log(ago=1800, wait_ms=300, queue="MAIL")
    log("failed", wait_ms=5000)
    log("buried")
    log("started")
    assert total(history) == Sums(2, 1, 1, waits=3, wait_ms=5400, longest_wait_ms=5000)
    assert total(history, "mail") == Sums(2, 0, 0, waits=2, wait_ms=400, longest_wait_ms=300)
    series = history.series(None, steps=12, minutes=5)
    (step,) = (n for n, sums in enumerate(series.sums) if sums.completed)
    assert timedelta(0) <= datetime.now(UTC) - timedelta(minutes=30) - series.start - step * series.step
    assert step in (4, 5)


def test_a_pool_sums_its_attempts_with_their_waits_by_itself(site, sql):
    now = datetime.now(UTC).replace(microsecond=0)  # or MySQL may round it up
    sql.insert(handler="task", available_at=now - timedelta(minutes=10))
    site.run("flush")
    site.run("flush")
    (sums,) = sql.rows("SELECT completed, wait_ms FROM queuety_minute_sums WHERE queue = 'default'")
    assert sums["completed"] == 1
    assert 599_000 < sums["wait_ms"] < 700_000
    assert "(it had waited 10m)" in site.run("inspect", "1").stdout


def test_no_row_is_counted_twice_by_many_at_once(database, history, log, monkeypatch):
    monkeypatch.setattr(log_position, "PAGE", 3)
    monkeypatch.setattr(error_groups, "PAGE", 2)
    for n in range(60):
        log("failed" if n % 3 else "completed", error_class="Oops")

    def sum_all(_):
        eventually(lambda: not summaries.catch_up(database) and not database.run(log_position.unsummed))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(sum_all, range(4)))
    assert total(history) == Sums(completed=20, failed=40)
    assert [error.group.failures for error in history.errors(9)] == [40]


def test_a_row_that_commits_after_a_later_one_is_not_missed(history, log, caller):
    slow = caller()
    slow.query(
        "INSERT INTO queuety_logs (handler, event, created_at) VALUES ('x', 'buried', UTC_TIMESTAMP())"
    )
    log(ago=5)
    assert total(history) == Sums()
    slow.commit()
    assert total(history) == Sums(completed=1, buried=1)


def test_an_id_that_was_never_committed_holds_the_sums_up_only_briefly(history, log):
    log(ago=40, id=5)
    assert total(history).completed == 1


def test_the_sums_go_on_after_the_log_has_been_emptied(sql, history, log):
    for _ in range(3):
        log()
    assert total(history).completed == 3
    sql.rows("TRUNCATE queuety_logs")
    log()
    total(history)
    log()
    assert total(history).completed >= 4


def test_failures_are_grouped_by_handler_class_and_place_whatever_their_message(app, flush, history):
    @app.job(max_attempts=2, backoff=[0], name="pay")
    def pay(n: int):
        if n < 3:
            raise ValueError(f"order {n}")
        if n == 3:
            raise ValueError("elsewhere")
        raise KeyError(n)

    ids = [pay.dispatch(n=n) for n in range(5)]
    flush()
    errors = sorted(history.errors(9), key=lambda error: (-error.buried, error.group.error_class))
    assert [(e.group.error_class, e.group.failures, e.buried) for e in errors] == [
        ("ValueError", 6, 3),
        ("KeyError", 2, 1),
        ("ValueError", 2, 1),
    ]
    group = errors[0].group
    assert group.place.startswith(f"{__file__}:")
    assert (group.message, group.job_id) == ("order 2", ids[2])
    assert changed(app, "retry", JobFilter(error=group.fingerprint)) == 3
    assert [app.jobs.get(each).status for each in ids] == ["pending"] * 3 + ["buried"] * 2
    assert [each.buried for each in history.errors(9) if each.group == group] == [0]


def test_a_large_group_counts_its_buried_jobs_and_a_retry_takes_them_all(app, flush, history):
    @app.job(max_attempts=1)
    def pay(n: int):
        raise ValueError(n)

    app.dispatch_many(pay, ({"n": n} for n in range(105)))
    flush()
    (error,) = history.errors(9)
    assert (error.group.failures, error.buried, error.capped) == (105, 105, False)
    assert changed(app, "retry", JobFilter(error=error.group.fingerprint)) == 105


TRACE = """Traceback (most recent call last):
  File "{directory}/jobs.py", line {line}, in pay
    gateway.post(order)
  File "/usr/lib/python3.11/site-packages/http/client.py", line 9, in post
    raise Refused
Refused
"""


def test_the_place_is_in_the_apps_own_code_and_a_release_that_moves_it_keeps_its_group(history, log):
    log("failed", ago=20, error_class="Refused", error_trace=TRACE.format(directory="/releases/1", line=10))
    log("failed", error_class="Refused", error_trace=TRACE.format(directory="/releases/2", line=14))
    ((group),) = (error.group for error in history.errors(9))
    assert (group.failures, group.place) == (2, "/releases/2/jobs.py:14 in pay")
    assert group.first_at < group.last_at


def test_the_place_in_an_exception_group_and_in_no_traceback():
    trace = '  + Exception Group Traceback:\n    |   File "/app/a.py", line 3, in go\n    |     raise X\n'
    assert Place.of(trace) == Place("/app/a.py", "3", "go", "raise X")
    assert Place.of("#0 /var/www/job.php(3): handle()") is None


def test_errors_are_paged_by_key_also_within_one_second(history, log):
    for n in range(5):
        log("failed", error_class=f"E{n}", created_at="2026-01-01")
    first = history.errors(3)
    rest = history.errors(3, (first[-1].group.last_at, first[-1].group.fingerprint))
    assert sorted(error.group.error_class for error in first + rest) == [f"E{n}" for n in range(5)]


def test_old_sums_go_and_so_do_old_errors_once_none_of_their_jobs_is_buried(app, sql, database, history, log):
    buried = sql.insert(handler="task", status="buried")
    log("buried", ago=40 * 86400, error_class="StillBuried", job_id=buried)
    log("buried", ago=40 * 86400, error_class="Deleted", job_id=buried + 1)
    log("failed", ago=6 * 86400, error_class="Recent")
    assert len(history.errors(9)) == 3
    database.run(minute_sums.forget_old)
    Operations(app).purge(None, None)
    assert sql.column("SELECT failed FROM queuety_minute_sums") == [1, 1]
    assert [error.group.error_class for error in history.errors(9)] == ["Recent", "StillBuried"]
    assert sql.column("SELECT job_id FROM queuety_burials") == [buried]


def test_ids_that_rise_by_two_are_no_gaps(database, log, sql):
    for log_id in (1, 3, 5):
        log(id=log_id)
    database.run(lambda db: db.execute("SET SESSION auto_increment_increment = 2"))
    summaries.catch_up(database)
    log(id=9)
    summaries.catch_up(database)
    assert sql.value("SELECT log_id FROM queuety_log_position") == 5, "7 may yet be committed"


def test_a_gap_among_ids_of_an_earlier_step_is_waited_for(database, log, sql):
    log(id=1)
    summaries.catch_up(database)
    for log_id in (3, 7):
        log(id=log_id)
    database.run(lambda db: db.execute("SET SESSION auto_increment_increment = 3"))
    summaries.catch_up(database)
    assert sql.value("SELECT log_id FROM queuety_log_position") == 1, "5 may yet be committed"
