"""`app.schedules`: schedules that are set at run time."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from queuety import NotFound, PayloadError, UsageError, current_job
from queuety.features.schedules.stored.scheduler import StoredScheduler
from queuety.features.schedules.stored.sql import PAGE
from queuety.pool import catalog
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from queuety.scaling.sql import catalogs
from support.waiting import eventually
from tests.features.encryption.conftest import KEY
from tests.harness.status import concerns


@pytest.fixture
def report(app, ran):
    @app.job
    def report(customer: int, day: date | None = None) -> None:
        ran.append((customer, day) if day else customer)

    return report


@pytest.fixture
def make_due(sql):
    return lambda ago=1: sql.rows(
        "UPDATE queuety_stored_schedules SET next_at = UTC_TIMESTAMP() - INTERVAL %s SECOND", ago
    )


def publish(app, pool="pool", queues=("default",)):
    """As a pool at zero has."""
    found = catalog.of(app._registry, app._settings, queues)
    app._database.run(lambda db: catalogs.publish(db, f"{pool}-template", pool, found))
    return found


def said(app):
    return "\n".join(concerns(app))


def test_a_schedule_is_stored_shown_run_replaced_and_deleted(app, report, ran, flush, make_due):
    payload = {"customer": 7, "day": date(2027, 1, 1)}
    app.schedules.set("report:7", report, payload, cron="0 9 * * Monday", timezone="Asia/Tokyo")
    info = app.schedules.get("REPORT:7")
    assert (info.state, info.cron, info.payload) == (
        "active",
        "0 9 * * mon",
        {"customer": 7, "day": "2027-01-01"},
    )
    assert f"{info.next_at.astimezone(ZoneInfo('Asia/Tokyo')):%a %H:%M}" == "Mon 09:00"
    assert flush() == 0
    make_due(86400 * 30)
    assert (flush(), flush(), ran) == (1, 0, [(7, date(2027, 1, 1))])
    app.schedules.set("Report:7", report, {"customer": 8}, every=60)
    assert [(each.name, each.every, each.last_job) for each in app.schedules.list()] == [("report:7", 60, 1)]
    make_due()
    app.schedules.delete("report:7")
    assert flush() == 0
    for call in app.schedules.get, app.schedules.delete, app.schedules.pause, app.schedules.run:
        with pytest.raises(NotFound, match="schedule report:7"):
            call("report:7")


def test_setting_it_again_keeps_its_time_and_its_pause(app, report, ran, flush, make_due):
    app.schedules.set("a", report, {"customer": 1}, every=3600)
    make_due()
    app.schedules.set("a", report, {"customer": 2}, every=3600)
    assert (flush(), ran) == (1, [2])
    app.schedules.pause("a")
    make_due()
    app.schedules.set("a", report, {"customer": 3}, every=3600)
    assert (app.schedules.get("a").state, flush()) == ("paused", 0)
    assert app.schedules.run("a") == app.schedules.get("a").last_job
    app.schedules.resume("a")
    assert (flush(), ran) == (1, [2, 3])
    assert app.schedules.get("a").next_at > datetime.now(UTC) + timedelta(minutes=59)


def test_each_of_many_gives_one_job_however_many_tick(app, sql, report, caller, make_due):
    for n in range(many := 2 * PAGE + 20):
        app.schedules.set(f"r:{n}", report, {"customer": n}, cron="@daily")
    make_due()

    def tick(_):
        scheduler = StoredScheduler(app._database, app._registry, print)
        while scheduler.step():
            pass

    transaction = caller()
    for n in range(PAGE + 5):
        app.schedules.resume(f"r:{n}", connection=transaction)
    tick(0)
    assert sql.count() == many - PAGE - 5, "an open transaction holds up only its own"
    transaction.commit()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(tick, range(4)))
    tick(0)
    assert sql.count() == many
    last_jobs = {job.id: f"r:{job.payload['customer']}" for job in app.jobs.list(limit=many)}
    assert {each.last_job: each.name for each in app.schedules.list()} == last_jobs


def test_overlap_and_unique_and_the_options_that_were_given_hold(app, sql, report, flush, make_due):
    given = report.options(queue="slow", tags=["a"], expires=timedelta(hours=1), order_key=7, max_attempts=9)
    app.schedules.set("skips", given, {"customer": 1}, every=1, overlap="skip", priority="high")
    unique = app.job(lambda: None, name="unique", unique=True, queue="slow")
    for name in "ab":
        app.schedules.set(name, unique, every=1)
    for _ in range(2):
        make_due(), flush()
    (job,) = app.jobs.list(handler="report")
    assert (job.queue, job.priority, job.tags, job.order_key, job.max_attempts) == ("slow", 2, ("a",), "7", 9)
    assert job.expires_at
    assert sql.count() == 2


def test_its_job_follows_a_release_that_renames_it_and_changes_its_options(app, make_app, report, make_due):
    app.schedules.set("a", report, {"customer": 7}, every=60)
    new = make_app()

    @new.job(aliases=["report"], queue="reports", concurrency_group=lambda customer: f"c:{customer}")
    def summary(customer: int, pages: int = 1) -> None: ...

    make_due()
    assert new.worker().flush("reports") == 1
    assert [(job.handler, job.concurrency_group) for job in new.jobs.list()] == [("summary", "c:7")]
    assert new.schedules.get("a").queue == "reports"


def test_a_payload_that_no_longer_fits_fails_as_a_job(app, make_app, report, make_due):
    app.schedules.set("a", report, {"customer": 7}, every=60)
    (new := make_app()).job(lambda account: None, name="report")
    make_due(), new.worker().flush()
    assert "`account` is missing" in new.jobs.get(1).error


def test_one_whose_job_no_worker_knows_is_a_problem_and_waits(app, make_app, sql, report, flush, make_due):
    app.schedules.set("a", report, {"customer": 7}, every=60)
    (new := make_app()).job(lambda: None, name="other")
    pool, tool = publish(new), make_app()
    make_due(600), new.worker().flush()
    assert (sql.count(), tool.schedules.get("a").state) == (0, "unknown job")
    assert "No worker knows the job report, so its stored schedules do not run, such as a" in said(tool)
    need = demand(app._database.run(BacklogReader(["default"]).read), pool, 30)
    assert (need.slots, need.unknown_scheduled) == (0, {"report"})
    publish(app)
    assert said(tool) == "The schedule a is overdue; start a worker that can run report"
    assert (flush(), said(tool)) == (1, "")


@pytest.mark.parametrize("others", [0, PAGE])
def test_it_wakes_only_a_pool_that_has_its_job_and_its_queue(app, report, make_due, others):
    def slots(queue="default", lead=0):
        backlog = app._database.run(lambda db: BacklogReader([queue]).read(db, lead))
        return demand(backlog, publish(app, queues=(queue,)), 30).slots

    for n in range(others):
        app.schedules.set(f"other:{n}", "another app's", every=1)
    make_due(5)
    app.schedules.set("a", report, {"customer": 7}, every=60)
    assert (slots(), slots(lead=90), slots("mail", lead=90)) == (0, 1, 0)
    app.schedules.pause("a")
    assert slots(lead=90) == 0


def test_a_name_in_the_code_cannot_be_set_or_deleted_also_by_a_tool_without_the_code(app, make_app, report):
    app.schedule(report, {"customer": 0}, every=60, name="nightly")
    app.schedules.list(), publish(app)
    for each in app, make_app():
        with pytest.raises(UsageError, match="defined in the code"):
            each.schedules.set("NIGHTLY", "report", {"customer": 1}, every=1)
        with pytest.raises(UsageError, match="defined in the code"):
            each.schedules.delete("nightly")


def test_a_release_that_defines_a_stored_name_takes_it_over(app, make_app, sql, report, flush, make_due):
    app.schedules.set("nightly", report, {"customer": 1}, every=60)
    (new := make_app()).schedule("report", {"customer": 2}, every=60, name="nightly")
    new.worker().flush(), publish(new), make_due()
    assert (flush(), sql.count()) == (0, 0)
    assert [each.state for each in app.schedules.list()] == ["active", "shadowed"]
    assert "The stored schedule nightly does not run" in said(app)
    app.schedules.delete("nightly")
    assert app.schedules.get("nightly").payload == {"customer": 2}


def test_the_list_is_paged_by_name_over_both_kinds_and_a_prefix_is_text(app, report):
    app.schedule(report, {"customer": 0}, every=60, name="b")
    for name in "a", "C", "d_1", "dx1", "d%":
        app.schedules.set(name, report, {"customer": 1}, every=60)

    def names(**options):
        return [each.name for each in app.schedules.list(**options)]

    assert (names(limit=2), names(limit=1, after="b")) == (["a", "b"], ["C"])
    assert (names(prefix="D_"), names(prefix="d%")) == (["d_1"], ["d%"])


def test_a_transaction_finds_what_it_has_set(app, sql, report, caller):
    schedules, joined = app.schedules, {"connection": (transaction := caller())}
    schedules.set("é😀", report, {"customer": 1}, every=60, **joined)
    schedules.pause("é😀", **joined), schedules.run("é😀", **joined)
    assert (schedules.get("é😀", **joined).state, len(schedules.list(**joined))) == ("paused", 1)
    schedules.set("another", report, {"customer": 1}, every=60)
    with pytest.raises(NotFound):
        schedules.delete("é😀")
    transaction.rollback()
    assert ([each.name for each in schedules.list()], sql.count()) == (["another"], 0)


def test_a_transaction_replaces_one_that_is_there(app, report, caller):
    app.schedules.set("a", report, {"customer": 1}, every=60)
    app.schedules.set("a", report, {"customer": 2}, cron="@daily", connection=(transaction := caller()))
    transaction.commit()
    assert [(each.payload, each.every) for each in app.schedules.list()] == [({"customer": 2}, None)]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"cron": "61 * * * *"}, UsageError, "cron expression"),
        ({"cron": "0 0 30 2 *"}, UsageError, "cron expression"),
        ({"cron": "1," * 1000 + "1 * * * *"}, UsageError, "more than 500"),
        ({"cron": "² * * * *"}, UsageError, "cron expression"),
        ({"timezone": "Mars/Olympus"}, UsageError, "unknown timezone"),
        ({"every": 60}, UsageError, "either cron= or every="),
        ({"overlap": "never"}, UsageError, "allow or skip"),
        ({"queue": "a,b"}, UsageError, "comma"),
        ({"name": "a\nb"}, UsageError, "unprintable"),
        ({"payload": {"customer": "seven"}}, PayloadError, "`customer`"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(app, report, change, error, cause):
    good = {"name": "a", "job": report, "payload": {"customer": 7}, "cron": "@daily"}
    app.schedules.set(**good)
    before = app.schedules.list()
    with pytest.raises(error, match=cause):
        app.schedules.set(**good | change)
    assert app.schedules.list() == before


def test_declaring_one_at_run_time_raises_but_a_late_import_may(app, report, flush, tmp_path, monkeypatch):
    @app.job(max_attempts=1)
    def declares():
        app.schedule(report, {"customer": current_job().id}, every=60)

    declares.dispatch(), flush()
    assert "app.schedules.set" in app.jobs.get(1).error
    with pytest.raises(UsageError, match=r"app\.schedules\.set"):
        app.schedule(report, {"customer": 1}, every=60)
    (tmp_path / "late_jobs.py").write_text(
        "import pytest\npytest.app.schedule('report', {'customer': 1}, every=60)"
    )
    monkeypatch.syspath_prepend(tmp_path), monkeypatch.setattr(pytest, "app", app, raising=False)
    importlib.import_module("late_jobs")
    assert app.schedules.get("report").every == 60


def test_running_pools_pick_up_a_schedule_from_a_producer_that_lacks_the_code(site):
    site.pool(1), site.pool(1)
    site.producer.schedules.set("a", "other", {"tag": "stored"}, every=0.3)
    eventually(lambda: len(site.notes("end", tag="stored")) >= 2)


def test_a_run_from_a_process_without_the_code_has_the_options_of_the_workers(app, make_app, flush, sql):
    app.job(lambda customer: None, name="report", priority="high", order_key=lambda customer: f"c{customer}")
    tool = make_app().schedules
    tool.set("a", "report", {"customer": 7}, every=3600)
    tool.pause("a")
    assert (tool.run("a"), tool.run("a")) == (None, None)
    assert demand(app._database.run(BacklogReader(["default"]).read), publish(app), 30).slots == 1
    assert (flush(), flush()) == (1, 0)
    job, after = app.jobs.get(tool.get("a").last_job), tool.get("a")
    assert (job.priority, job.order_key, after.state, after.last_at) == (2, "c7", "paused", None)


@pytest.mark.parametrize(("first", "second"), [("r:🚀", "r:🍕"), ("r:ア", "r:あ"), ("r:José", "r:jose")])
def test_a_name_that_the_server_takes_for_another_never_touches_that(app, report, first, second):
    app.schedules.set(first, report, {"customer": 1}, every=60)
    with pytest.raises(UsageError, match="cannot tell"):
        app.schedules.set(second, report, {"customer": 2}, every=60)
    for call in app.schedules.get, app.schedules.delete, app.schedules.pause:
        with pytest.raises(NotFound):
            call(second)
    assert [(each.name, each.payload) for each in app.schedules.list(prefix="r:")] == [
        (first, {"customer": 1})
    ]


def test_a_zone_is_read_in_any_case_and_is_never_the_hosts(app, report):
    app.schedules.set(
        "a", report, {"customer": 1}, cron="@daily", timezone="america/new york", overlap="Skip"
    )
    assert (app.schedules.get("a").timezone, app.schedules.get("a").overlap) == ("America/New_York", "skip")
    with pytest.raises(UsageError, match="unknown timezone"):
        app.schedules.set("a", report, {"customer": 1}, cron="@daily", timezone="localtime")


def test_a_run_that_waits_for_a_worker_outlasts_its_schedule(app, make_app, report, ran, flush):
    tool = make_app().schedules
    for customer in 1, 2:
        tool.set("a", "report", {"customer": customer}, cron="0 0 1 1 *")
        tool.run("a")
        assert tool.get("a").next_at < datetime.now(UTC) + timedelta(seconds=5)
    tool.delete("a")
    assert (flush(), ran) == (2, [1, 2])


@pytest.mark.parametrize("then", ["delete", "set"])
def test_an_asked_run_outlives_its_schedule_with_all_of_its_options(app, make_app, flush, ran, caller, then):
    report = app.job(lambda n: ran.append(n), name="report", unique=True, order_key="k")
    tool, names = make_app().schedules, ["a" * 255, "duplicate", "withdrawn"]
    first, transaction = report.options(delay=60).dispatch(1), caller()
    for n, name in enumerate(names):
        tool.set(name, "report", {"n": n}, every=3600)
        tool.run(name)
        if then == "set":
            tool.set(name, "report", {"n": "new"}, every=3600, connection=transaction)
        else:
            tool.delete(name, connection=transaction)
        transaction.commit()
    tool.delete(*(each.name for each in tool.list() if each.name.endswith("of withdrawn")))
    assert flush() == 0
    app.jobs.retry(first)
    assert (flush(), ran) == (2, [1, 0])
    assert [each.name for each in tool.list()] == (names if then == "set" else [])


@pytest.mark.parametrize("encrypted", [False, True])
def test_new_times_do_not_double_an_asked_run(make_app, ran, encrypted):
    app, tool = make_app(encryption_keys=KEY), make_app().schedules
    report = app.job(lambda n: ran.append(n), name="report", encrypted=encrypted)
    for every in 3600, 3600, 7200:
        app.schedules.set("a", report, {"n": 1}, every=every)
        tool.run("a")
    assert (app.worker().flush(), ran, len(tool.list())) == (1, [1], 1)


def test_the_same_call_written_another_way_does_not_double_an_asked_run(app, make_app, ran, flush):
    report, tool = (
        app.job(lambda a, b: ran.append(a + b), name="report", max_attempts=9),
        make_app().schedules,
    )
    app.schedules.set("a", report, {"a": 1, "b": 2}, every=3600)
    tool.run("a")
    tool.set("a", "report", {"b": 2, "a": 1}, every=3600)
    tool.run("a")
    assert (flush(), ran, len(tool.list())) == (1, [3], 1)


def test_an_asked_run_stays_one_run(app, make_app, report, ran, flush, sql):
    tool = make_app().schedules
    for _ in range(2):
        tool.set("a", "report", {"customer": 1}, every=3600)
        tool.run("a")
    tool.delete("a")
    sql.rows("UPDATE queuety_stored_schedules SET asked_at = '2020-01-01'")
    (left,) = app.schedules.list()
    assert (left.times, left.every, left.state) == ("once", None, "overdue")
    for change in tool.pause, tool.resume, lambda name: tool.set(name, "report", {"customer": 1}, every=60):
        with pytest.raises(UsageError, match="is a single run"):
            change(left.name)
    assert app.schedules.run(left.name)
    assert (flush(), ran, tool.list()) == (1, [1], [])


def test_a_run_with_the_code_answers_one_that_was_asked(app, make_app, report, flush):
    app.schedules.set("a", report, {"customer": 1}, every=3600)
    assert (make_app().schedules.run("a"), app.schedules.run("a"), flush()) == (None, 1, 1)
