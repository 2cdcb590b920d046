import threading

import pytest

from queuety import NotFound
from queuety.features.batches import progress
from queuety.features.batches.progress import BatchFinisher
from queuety.features.batches.sql import batches
from queuety.features.batches.sql import members as batch_members
from queuety.operations import Operations
from support.waiting import eventually


def test_a_burial_stops_nothing_and_success_comes_once_after_a_retry(app, dispatch, flush, called, broken):
    broken.update((1, 3))
    batch_id = dispatch(5)
    flush()
    assert (app.batches.get(batch_id).status, called) == ("failed", [("finish", 0, 3, 2, 0)])
    assert [job.payload["n"] for job in app.jobs.list(batch=batch_id, status="buried")] == [3, 1]
    assert app.batches.results(batch_id) == [0, 4, 8]

    broken.remove(1)
    assert app.batches.retry(batch_id) == 2
    assert (app.batches.get(batch_id).status, app.batches.get(batch_id).pending) == ("running", 2)
    flush()
    broken.clear()
    app.jobs.retry(app.jobs.list(batch=batch_id, status="buried")[0].id)
    flush()

    assert called[1:] == [("success", 0, 5, 0, 0)]
    assert (app.batches.retry(batch_id), app.batches.cancel(batch_id), flush()) == (0, 0, 0)
    assert app.batches.get(batch_id).status == "completed"


def test_a_cancelled_batch_finishes_and_can_be_retried(app, dispatch, flush, called, pass_time):
    other, batch_id = dispatch(1, delay=60), dispatch(450, delay=60)
    assert app.batches.cancel(batch_id) == 450
    flush()
    assert (app.batches.get(batch_id).status, called) == ("cancelled", [("finish", 0, 0, 0, 450)])
    assert app.batches.retry(batch_id) == 450
    assert [(each.id, each.pending) for each in app.batches.list()] == [(batch_id, 450), (other, 1)]


def test_members_that_are_deleted_expire_or_follow_a_cancelled_job_count_as_cancelled(
    app, dispatch, double, flush, called, pass_time
):
    batch_id, parent = dispatch(1), double.dispatch()
    app.jobs.delete(app.batches.add(batch_id, double))
    app.batches.add(batch_id, double, expires=5)
    app.batches.add(batch_id, double, after=parent)
    app.jobs.cancel(parent)
    pass_time(6)
    flush()
    assert (app.batches.get(batch_id).status, called) == ("failed", [("finish", 0, 1, 0, 3)])


def test_maintenance_counts_what_another_program_has_ended_and_the_operator_starts_a_pod_for_it(
    app, dispatch, sql, flush, called, slots, monkeypatch
):
    monkeypatch.setattr(batch_members, "PAGE", 2)
    batch_id = dispatch(7, delay=60)
    assert slots() == 0
    sql.rows("UPDATE queuety_jobs SET status = IF(id = 3, 'buried', 'completed')")
    assert slots() == 1
    flush()
    assert (called, slots()) == ([("finish", 0, 6, 1, 0)], 0)

    sql.rows("UPDATE queuety_jobs SET status = 'completed'")
    assert app.batches.retry(batch_id) == 0
    flush()
    assert called[1:] == [("success", 0, 7, 0, 0)]


def test_two_workers_that_settle_the_last_members_at_once_finish_it_without_maintenance(
    app, dispatch, sql, called, monkeypatch
):
    both_have_looked, finish_if_done = threading.Barrier(2, timeout=30), progress.finish_if_done
    both_run, shards, looked = threading.Barrier(2, timeout=30), iter(range(64)), set()

    def look(db, ids):
        finished = finish_if_done(db, ids)
        if threading.get_ident() not in looked:
            looked.add(threading.get_ident())
            assert not finished
            both_have_looked.wait()
        return finished

    monkeypatch.setattr(BatchFinisher, "step", lambda self: False)
    monkeypatch.setattr(progress, "finish_if_done", look)
    monkeypatch.setattr(batches.secrets, "randbelow", lambda most: next(shards))
    batch = app.batch("b", on_finish="finish")
    batch.add_many(app.job(lambda: both_run.wait(), name="meet"), [{}] * 2)
    batch.dispatch()
    workers = [threading.Thread(target=app.worker().flush) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert called == [("finish", 0, 2, 0, 0)]


def test_retention_spares_what_a_batch_still_needs(app, dispatch, double, flush, broken, sql, monkeypatch):
    monkeypatch.setattr(batch_members, "PAGE", 2)
    broken.add(5)
    done, failed, running = dispatch(5), dispatch(6), dispatch(2)
    app.batches.add(running, double, delay=60)
    flush()
    sql.rows("UPDATE queuety_jobs SET completed_at = '2020-01-01' WHERE status = 'completed'")
    Operations(app).purge(3600, None)
    assert [len(app.batches.results(each)) for each in (done, failed, running)] == [5, 5, 2]

    sql.rows("UPDATE queuety_job_batches SET finished_at = '2020-01-01' WHERE finished_at IS NOT NULL")
    Operations(app).purge(3600, None)
    assert [each.id for each in app.batches.list()] == [running, failed]
    assert app.batches.results(running) == [0, 2]
    with pytest.raises(NotFound, match="has been deleted, with its result"):
        app.batches.results(failed)
    for table in ("batch_members", "batch_counts"):
        assert set(sql.column(f"SELECT batch_id FROM queuety_{table}")) == {running, failed}


def test_pools_finish_many_batches_each_exactly_once_and_never_early(site, sql):
    site.define("""
        @app.job
        def done(batch_id):
            note("done", batch=batch_id, left=app.jobs.list(batch=batch_id, status="processing") != [],
                 completed=app.batches.get(batch_id).completed)
    """)
    sql.profile("other")
    pool = site.pool(2, "--concurrency=4")
    sizes = {}
    for size in (*range(1, 12), 600):
        batch = site.producer.batch("b", on_success="done")
        batch.add_many("other", [{}] * size)
        sizes[batch.dispatch()] = size
    eventually(lambda: pool.metric("queuety_batches_total", status="completed") == len(sizes))
    eventually(lambda: not sql.count("status <> 'completed'"))
    found = sorted((note["batch"], note["completed"], note["left"]) for note in site.notes("done"))
    assert found == [(batch_id, size, False) for batch_id, size in sizes.items()]


def test_a_batch_and_its_results_are_kept_for_a_buried_callback(app, sql, flush):
    sums = []

    @app.job(max_attempts=1)
    def report(batch_id: int):
        sums.append(sum(app.batches.results(batch_id)))
        assert len(sums) > 1

    batch = app.batch("sum", on_success=report)
    batch.add_many(app.job(lambda: 20, name="count", store_result=True), [{}] * 2)
    batch_id = batch.dispatch()
    flush()
    sql.rows("UPDATE queuety_jobs SET completed_at = completed_at - INTERVAL 99 DAY")
    sql.rows("UPDATE queuety_job_batches SET finished_at = finished_at - INTERVAL 99 DAY")
    flush()
    assert (app.jobs.retry(app.batches.get(batch_id).success_job), flush(), sums) == (True, 1, [40, 40])
    flush()
    assert app.batches.list() == []
