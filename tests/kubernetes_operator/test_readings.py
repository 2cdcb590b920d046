"""The operator's reading of a real database, and the sizes that follow from it."""

import pytest

from queuety.db import migrations
from queuety.errors import SchemaError
from queuety.middleware import RateLimited, Timeout
from queuety.models import Catalog, Handler
from queuety.pool import catalog
from queuety.scaling import rule
from queuety.scaling.sql import catalogs, pool_reports, workers
from queuety.scaling.sql.pool_reports import PoolReport
from queuety.scaling.sql.workers import Identity
from queuety.settings import Settings
from queuety_operator.database.credentials import Login
from queuety_operator.database.readings import AttemptCounter, Reader
from queuety_operator.database.trials import TrialReader
from queuety_operator.planning import sizing, status
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.observation import Cause, Fault
from support.waiting import eventually
from tests.kubernetes_operator.builders import pool


def publish(database, shop, catalog):
    database.run(lambda db: catalogs.publish(db, template_key(shop), str(shop.id), catalog))


def catalog_of(app):
    return catalog.of(app._registry, Settings(), ("default",))


def pods_for(database, shop):
    return sizing.size(shop, database.run(Reader(shop).read), None, replicas=0, ready=0, now=0).pods


def test_a_large_backlog_limited_to_five_a_minute_asks_for_one_worker(app, sql, database):
    @app.job(middleware=[RateLimited(5, 60)])
    def call() -> None: ...

    shop = pool()
    publish(database, shop, catalog_of(app))
    app.dispatch_many("call", [{}] * 2000)
    assert pods_for(database, shop) == 1

    assert app.worker().flush("default") == 5
    assert pods_for(database, shop) == 0
    sql.rows("UPDATE queuety_gates SET closed_until = NULL")  # as when the minute is over
    assert pods_for(database, shop) == 1


def test_a_rate_that_only_a_running_job_reveals_counts_from_then_on(app, sql, database):
    @app.job(middleware=lambda: [RateLimited(5, 60)])
    def call() -> None: ...

    shop = pool(scaling={"targetLatencySeconds": 0})
    publish(database, shop, catalog_of(app))
    call.dispatch()
    app.worker().flush("default")
    app.dispatch_many("call", [{}] * 2000)
    assert pods_for(database, shop) == 1


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({}, None),
        ({"timeout": 900}, "for 900 s"),
        ({"middleware": [Timeout(900)]}, "for 900 s"),
        ({"timeout": 0}, "no time limit"),
    ],
)
def test_each_kind_of_time_limit_is_compared_with_the_drain(app, database, options, warning):
    @app.job(**options)
    def job() -> None: ...

    publish(database, pool(), catalog_of(app))
    event = status.short_drain(pool(), database.run(Reader(pool()).read))
    assert warning in event.message if warning else event is None


def test_until_a_new_image_reports_the_old_pods_say_what_can_run(app, database):
    old, new = pool(), pool(image="shop:2")
    publish(database, old, Catalog({"job": Handler("job")}))
    app.dispatch_many("job", [{}] * 5)
    assert pods_for(database, new) == 1

    who = workers.Identity("old", ("default",), str(old.id), "pod", template_key(old))
    database.run(lambda db: workers.renew(db, who, rule.Load(1), 60, retired=False))
    assert pods_for(database, new) == 5


def report(database, name, load, shop=None, queues=("default",)):
    who = workers.Identity(name, queues, *((str(shop.id), name, template_key(shop)) if shop else ()))
    database.run(lambda db: workers.renew(db, who, load, 60, retired=False))


def test_a_concurrency_that_the_app_sets_is_remembered_at_zero_pods(database):
    reader = Reader(shop := pool())
    assert database.run(reader.read).concurrency is None
    report(database, "a", rule.Load(1, concurrency=50), shop)
    assert database.run(reader.read).concurrency == 50
    database.run(lambda db: workers.leave(db, "a"))
    assert database.run(reader.read).concurrency == 50


@pytest.mark.parametrize(("spec", "pods"), [({"image": "shop:2"}, 2), ({"concurrency": 20}, 5)])
def test_until_new_pods_report_their_concurrency_it_is_the_pools_or_the_old_pods(app, database, spec, pods):
    publish(database, old := pool(), Catalog({"job": Handler("job")}))
    report(database, "a", rule.Load(1, concurrency=50), old)
    app.dispatch_many("job", [{}] * 100)
    assert pods_for(database, pool(**spec)) == pods


def test_a_target_deployment_is_sized_in_slots_and_grows_when_its_workers_are_short_of_cpu(app, database):
    theirs = pool(targetRef={"name": "theirs"}, concurrency=50)
    short = rule.Load(1, 1, concurrency=50, busy_slots=10, short_of_cpu=1, held_slots=40)
    app.dispatch_many("job", [{}] * 60)
    report(database, "of another pool", short, pool("other"))
    report(database, "on another queue", short, queues=("mail",))
    assert pods_for(database, theirs) == 2

    report(database, "theirs", short)
    assert pods_for(database, theirs) == 1 + 6


@pytest.mark.parametrize(
    ("timeout", "silence", "abandoned"),
    [(None, 500, False), (None, 700, True), (3600, 700, False), (60, 100, True)],
)
def test_a_targets_silent_job_runs_until_the_stale_timeout(sql, database, timeout, silence, abandoned):
    theirs = pool(targetRef={"name": "theirs"}, staleTimeoutSeconds=timeout)
    sql.insert(handler="job", status="processing", attempts=1)
    sql.rows("UPDATE queuety_jobs SET reserved_at = UTC_TIMESTAMP() - INTERVAL %s SECOND", silence)
    (job,) = database.run(Reader(theirs).read).backlog.running
    assert job.abandoned == abandoned


@pytest.mark.parametrize(("value", "abandoned"), [("3600", False), ("soon", True), ("inf", True)])
def test_a_stale_timeout_in_the_pods_environment_holds_for_the_operator(sql, database, value, abandoned):
    shop = pool(env=[{"name": "QUEUETY_STALE_TIMEOUT", "value": value}])
    sql.insert(handler="job", status="processing", attempts=1)
    sql.rows("UPDATE queuety_jobs SET reserved_at = UTC_TIMESTAMP() - INTERVAL 700 SECOND")
    (job,) = database.run(Reader(shop).read).backlog.running
    assert job.abandoned == abandoned


def test_outdated_tables_are_a_fault_that_a_starting_pod_mends(empty_schema, monkeypatch):
    monkeypatch.setattr(migrations, "VERSION", 1)
    migrations.migrate(empty_schema.database, take_over=False)
    with pytest.raises(SchemaError, match="queuety migrate") as raised:
        empty_schema.database.run(Reader(pool()).read)
    assert Fault.of(raised.value).cause is Cause.TABLES


def test_attempts_are_counted_from_the_log_and_each_series_begins_at_zero(sql, app, database):
    def counted():
        return database.run(lambda db: counter.read(db, ["default"], app._catalog()))

    job, counter = app.job(lambda: 1 / 0, name="job", max_attempts=1), AttemptCounter()
    assert counted()["job", "buried"] == 0
    job.dispatch()
    job.options(queue="other").dispatch()
    app.worker().flush(["default", "other"])
    assert [counted()["job", "buried"] for _ in range(3)] == [0, 1, 1]


def test_a_pod_tells_how_many_connections_it_has_with_those_of_its_jobs(site, sql, database):
    login = {name: getattr(sql.address, name) for name in ("host", "port", "user", "password")}
    site.define(f"""
        import time, pymysql
        from queuety import Queuety

        app = Queuety()

        @app.job
        def connects():
            own = [pymysql.connect(**{login}) for _ in range(20)]
            time.sleep(60)
    """)
    site.pool(1, pool="store/shop", pod="a")
    site.dispatch("connects")
    eventually(lambda: any(worker.connections in range(22, 60) for worker in database.run(workers.living)))


def test_a_canarys_error_is_cut_to_a_line_with_no_password_and_an_encrypted_jobs_is_left_out(
    make_app, database
):
    def job():
        raise ValueError("the password s3cret is wrong\nand more")

    app = make_app(canary="abcdef0", encryption_keys="A" * 43 + "=")
    for name in ("plain", "encrypted"):
        app.job(job, name=name, encrypted=name == "encrypted").dispatch()
    app.worker().flush("default")
    shop, reader = pool(release={"canarySeconds": 60}), TrialReader("abcdef0")
    database.run(lambda db: catalogs.publish(db, template_key(shop), "store/shop", app._catalog()))
    database.run(lambda db: reader.read(db, shop, Login("mysql://shop:s3cret@mysql/shop")))
    errors = {name: tally.unpaired.error for name, tally in reader.evidence.tallies.items()}
    assert errors == {"plain": "the password *** is wrong", "encrypted": ""}


def test_a_pod_starts_no_worker_while_the_others_have_all_of_its_pools_connections(site, sql, database):
    report, draining = (
        PoolReport(("default",), 1, most_pods=1),
        Identity("w", ("default",), "store/shop", "a"),
    )
    database.run(lambda db: pool_reports.publish(db, "store/shop", report))
    database.run(lambda db: workers.renew(db, draining, rule.Load(1), 60, retired=False))
    job_id = site.dispatch("task")
    stopped, waiting = [site.start("work", pool="store/shop", pod=name) for name in "bc"]
    eventually(lambda: all("waiting to start" in each.log for each in (stopped, waiting)))
    assert stopped.stop() == 0
    assert sql.state(job_id) == ("pending", 0)
    database.run(lambda db: workers.leave(db, "w"))
    eventually(lambda: sql.state(job_id) == ("completed", 1))
