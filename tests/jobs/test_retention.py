from queuety.db import paging
from queuety.features.unique.sql import keys
from queuety.features.workflows.sql import runs
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql.retention import Scope
from queuety.models import Catalog, Handler, Limits
from queuety.scaling.sql import catalogs
from support.waiting import eventually

OLD = "2020-01-01"


def completed(sql, handler="task", **columns):
    return sql.insert(handler=handler, status="completed", **{"completed_at": OLD} | columns)


def test_a_pool_purges_only_what_is_old_its_own_and_unawaited(site, sql):
    gone = completed(sql)
    kept = [
        completed(sql, "a_strangers"),
        completed(sql, workflow_id=1),
        completed(sql, completed_at="2100-01-01"),
        sql.insert(handler="task", status="buried", failed_at=OLD),
        awaited := completed(sql),
        sql.insert(handler="task", queue="elsewhere", depends_on=awaited),
    ]
    for handler, at in (("task", OLD), ("a_strangers", OLD), ("task", "2100-01-01")):
        sql.insert("logs", handler=handler, event="completed", created_at=at)
    site.pool(1)
    eventually(
        lambda: (
            not sql.count("id = %s", gone) and sql.column("SELECT id FROM queuety_logs ORDER BY id") == [2, 3]
        )
    )
    assert sql.column("SELECT id FROM queuety_jobs ORDER BY id") == kept


def test_zero_days_keeps_for_ever(site, sql):
    completed(sql)
    site.run("flush", retention_days=0)
    assert "0 jobs" in site.run("purge", retention_days=0).stdout
    assert sql.count() == 1
    site.run("flush")
    assert sql.count() == 0


def test_a_sweep_gets_past_pages_of_rows_that_it_spares(app, sql, database):
    app.dispatch_many("theirs", ({} for _ in range(1200)))
    app.dispatch_many("ours", ({} for _ in range(700)))
    sql.rows("UPDATE queuety_jobs SET status = 'completed', completed_at = %s", OLD)
    assert paging.sweep_all(database, SWEEPS["completed"](Scope(60, {"ours"}))) == 700
    assert sql.count() == 1200


def test_purge_takes_an_age_and_says_what_it_did(site, sql):
    completed(sql, "a_strangers", completed_at=sql.value("SELECT UTC_TIMESTAMP() - INTERVAL 3 HOUR"))
    assert site.run("purge", app=None).stdout == "Purged 0 jobs and 0 log rows.\n"
    assert site.run("purge", "--older-than=2h", app=None).stdout == "Purged 1 job and 0 log rows.\n"


def test_only_the_unique_keys_of_ended_jobs_go(app, sql, database):
    ended, waiting = app.dispatch("a", unique=True), app.dispatch("b", unique=True)
    sql.rows("UPDATE queuety_jobs SET status = 'completed' WHERE id = %s", ended)
    paging.sweep_all(database, keys.of_ended_jobs)
    assert sql.column("SELECT job_id FROM queuety_unique_keys") == [waiting]


def test_deleting_most_of_a_table_waits_for_no_open_dispatch(app, sql, database):
    app.dispatch_many("task", ({"n": n} for n in range(400)), unique=True)
    flow = app.workflow("w").then(app.step(lambda state: None, name="step"))
    for _ in range(20):
        app.workflows.cancel(flow.dispatch())
    sql.rows("UPDATE queuety_jobs SET status = 'completed', completed_at = %s", OLD)
    sql.rows("UPDATE queuety_flow_runs SET finished_at = %s", OLD)
    sql.rows("ANALYZE TABLE queuety_jobs, queuety_unique_keys, queuety_flow_runs, queuety_flow_states")
    with sql.connect() as caller:
        app.dispatch("task", unique=True, connection=caller)
        flow.dispatch(connection=caller)
        sweeps = (SWEEPS["completed"](Scope(1)), keys.of_ended_jobs, runs.finished_runs(Scope(1)))
        assert [paging.sweep_all(database, sweep) for sweep in sweeps] == [400, 400, 20]


def test_the_rows_of_a_handler_that_no_app_has_any_more_go_and_phps_stay(make_app, sql, database):
    before, after = make_app(), make_app()
    for name, queue in (("dropped", "default"), ("neighbours", "default"), ("by_cron", "other")):
        before.job(lambda: None, name=name, queue=queue).dispatch()
    after.dispatch("dropped")  # without knowledge of the job
    before.workflow("w").delay(0).then(before.step(lambda state: None, name="step")).dispatch()
    eventually(lambda: before.worker().flush("default,other") and not sql.count("status = 'pending'"))
    neighbour = Catalog({"neighbours": Handler("neighbours", Limits(), ())})
    database.run(lambda db: catalogs.publish(db, "template", "pool", neighbour))
    for job_id in (completed(sql, "phps"), 9999):  # PHP has purged the second
        for event in ("started", "completed"):
            sql.insert("logs", handler="phps", job_id=job_id, event=event)
    for table, column in (("jobs", "completed_at"), ("logs", "created_at"), ("flow_runs", "finished_at")):
        sql.rows(f"UPDATE queuety_{table} SET {column} = %s", OLD)

    after.job(lambda: None, name="new")
    after.worker().flush()

    kept = "SELECT handler FROM queuety_{} ORDER BY handler"
    assert sql.column(kept.format("jobs")) == ["by_cron", "neighbours", "phps"]
    assert sql.column(kept.format("logs")) == ["by_cron", "neighbours", *["phps"] * 4]
    assert sql.column(kept.format("flow_runs")) == []
