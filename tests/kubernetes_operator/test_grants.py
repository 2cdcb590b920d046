"""The grants that docs/reference/security.md lists are enough."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from queuety import Queuety, current_job
from queuety.admin.health import verdict
from queuety.db import migrations
from queuety.db.address import Address
from queuety.db.database import Database
from queuety.errors import DatabaseError
from queuety.models import Catalog
from queuety.scaling.sql import catalogs, workers
from queuety.web import create_app
from queuety_operator.controller import concerns
from queuety_operator.database.readings import Reader
from tests.harness.shop import stock
from tests.kubernetes_operator.builders import pool
from tests.web.conftest import visitor

PAGE = (Path(__file__).parents[2] / "docs/reference/security.md").read_text()


def login(schema, role):
    user = f"{role}_{schema.name}"
    schema.rows(f"CREATE USER {user} IDENTIFIED BY 'secret'")
    for privileges, table in re.findall(rf"^GRANT (.+) ON shop\.(\S+) TO {role};$", PAGE, re.MULTILINE):
        schema.rows(f"GRANT {privileges} ON {schema.name}.{table} TO {user}")
    return f"mysql://{user}:secret@{schema.url.rpartition('@')[2]}"


def test_a_worker_migrates_and_runs_what_a_producer_dispatches(empty_schema):
    worker = Queuety(database_url=login(empty_schema, "worker"))
    migrations.migrate(worker._database, take_over=False)
    producer = Queuety(database_url=login(empty_schema, "producer"))

    @worker.job
    def job(number: int = 0) -> None: ...

    first = producer.dispatch("job", {}, unique=True)
    assert producer.dispatch("job", {}, unique=True) == first
    producer.dispatch("job", {"number": 1}, after=first)
    producer.dispatch_many("job", [{"number": 2}] * 2, tags=["a"])
    assert len(producer.jobs.list(tag="a")) == 2

    for number in range(2):
        producer.dispatch("job", {"number": number}, order_key="k", expires=60, unique="k", debounce=0)

    batch = producer.batch("b", on_finish="other")
    batch.add("job")
    producer.batches.add(batch_id := batch.dispatch(), "job")

    assert worker.worker().flush("default") == 7
    assert (producer.batches.get(batch_id).status, producer.batches.results(batch_id)) == (
        "completed",
        [None] * 2,
    )

    steps = [app.step(lambda state: {"done": True}, name="step") for app in (producer, worker)]
    run = producer.workflow("w").wait_for_signal("go", timeout=60).then(steps[0]).dispatch()
    producer.workflows.signal(run, "go")
    worker.worker().flush("default")
    assert producer.workflows.get(run).state == {"done": True}

    worker.job(lambda: current_job().wait_for("go"), name="durable", store_result=True)
    producer.jobs.signal(durable := producer.dispatch("durable"), "early")
    worker.worker().flush("default")
    assert producer.jobs.signal(durable, "go", 1) and len(producer.jobs.get(durable).steps) == 2
    assert (worker.worker().flush("default"), producer.jobs.result(durable, 0)) == (1, 1)

    producer.schedules.set("mine", "job", every=3600)
    producer.schedules.pause("mine")
    producer.schedules.run("mine")
    assert [each.state for each in producer.schedules.list()] == ["paused"]
    producer.dispatch("job", concurrency_group="g")
    producer.limits.set("g", concurrency=1, rate=(1, 60))
    assert worker.worker().flush("default") == 2
    assert [each.started for each in producer.limits.list()] == [1]
    assert producer.limits.clear("g")
    producer.schedules.delete("mine")


def test_the_dashboard_acts_with_its_grants_and_shows_every_page_with_select_alone(app, sql):
    def dashboard():
        return visitor(create_app(Queuety(database_url=url), authorize=lambda request: "admin"))

    shop, url = stock(app), login(sql, "dashboard")
    admin = dashboard()
    admin.act(f"/jobs/{shop.buried[0]}/retry")
    admin.act(f"/workflows/{shop.waiting_run}/cancel")
    assert (sql.state(shop.buried[0])[0], app.workflows.get(shop.waiting_run).status) == (
        "pending",
        "cancelled",
    )

    sql.rows(f"REVOKE INSERT, UPDATE, DELETE ON {sql.name}.* FROM dashboard_{sql.name}")
    reader = dashboard()
    for page in (
        "",
        "queues",
        "handlers",
        "jobs",
        "errors",
        "workflows",
        "batches",
        "schedules",
        "limits",
        "workers",
    ):
        assert "denied" not in reader.read(f"/{page}")
    for page in (f"jobs/{shop.delayed}", f"workflows/{shop.failed_run}", f"batches/{shop.batch}"):
        assert "denied" not in reader.read(f"/{page}")


def test_the_operator_reads_retires_and_bears_witness_but_changes_no_job(sql):
    sql.insert(handler="job")
    sql.database.run(lambda db: catalogs.publish(db, "t", "store/shop", Catalog({})))
    ordered = sql.insert(handler="ordered", available_at="9999-01-01", created_at="2020-01-01")
    sql.insert("order_waiters", job_id=ordered, hash=1, marked=1)
    reader = Reader(pool())

    with closing(Database(Address.parse(login(sql, "operator")), "queuety_").connect()) as db:
        assert [lane.handler for lane in reader.read(db).backlog.lanes] == ["job", "ordered"]
        sql.insert("job_batches", name="b", handler="job", queue="default", created_at="2020-01-01")
        assert reader.read(db).backlog.chores_due
        Queuety(database_url=sql.url).limits.set("g", concurrency=0)
        sql.insert(handler="job", concurrency_group="g")
        assert reader.read(db).backlog.group_states.of("job", "g").concurrency == 0
        assert reader.census(db, []).unserved == {"default": 2}
        workers.stamp(db)
        sql.rows("UPDATE queuety_witness SET stamped_at = '2020-01-01'")
        workers.stamp(db)
        workers.retire(db, ["a"])
        workers.unretire(db, ["a"])
        catalogs.mark_served(db, "store/shop", "t")
        with pytest.raises(DatabaseError, match="denied"):
            db.execute("UPDATE queuety_jobs SET payload = '[]'")


def test_the_operator_comes_to_the_verdict_that_status_does(app, sql):
    stock(app)
    app.dispatch("task", after=1)
    sql.insert(handler="task", status="processing")
    with closing(Database(Address.parse(login(sql, "operator")), "queuety_").connect()) as db:
        found = concerns.read(db, 600)
        assert found == verdict(Queuety(database_url=sql.url).queues.overview())
        assert {"unserved", "failing", "buried", "stranded"} <= {each.cause for each in found}
        for table in "handler_sums", "jobs":
            sql.rows(f"REVOKE ALL ON queuety_{table} FROM operator_{sql.name}")
            assert "unchecked" in {each.cause for each in concerns.read(db, 600)}
