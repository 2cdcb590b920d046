from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from queuety import Queuety
from queuety.db.connection import OwnSession
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims, lanes
from queuety.jobs.sql.claims import Among, Terms
from queuety.jobs.sql.lanes import Cursor
from queuety.limits.admission import claim_of
from queuety.models import Failure, Limits, Outcome, Result


def first(db, count, start=None):
    return lanes.heads("default", lanes.first(db, "default", count, start).get())


def claim(db, fetch_id, count=1):
    for head in first(db, 1):
        if rows := claims.lock_front_of(db, head, count, Among.ALL, prefetching=count > 1):
            taken = [claim_of(row, claims.token_of(row.head.id, fetch_id), Limits()) for row in rows]
            claims.take(db, taken, Terms(None, 3, 0, False), "worker")
            return taken
    return []


def rows_read(db):
    return int(db.rows("SHOW SESSION STATUS LIKE 'Handler_read_next'")[0][1])


def test_32_claimers_complete_each_job_exactly_once(app, sql, database):
    app.dispatch_many("a", ({} for _ in range(1500)))

    def work(number):
        done = []
        with closing(database.connect()) as db:
            while True:
                db.execute("BEGIN")
                held = claim(db, number + 1, count=1 + number % 3)
                db.execute("COMMIT")
                if not held:
                    break
                done += [each.id for each in held]
                db.execute("BEGIN")
                assert len(settle(db, [Result(c.id, c.token, Outcome.COMPLETED) for c in held])) == len(held)
                db.execute("COMMIT")
        return done

    with ThreadPoolExecutor(32) as threads:
        runs = Counter(job_id for done in threads.map(work, range(32)) for job_id in done)
    assert (len(runs), set(runs.values())) == (1500, {1})
    assert sql.count("status = 'completed' AND attempts = 1") == 1500
    assert sql.value("SELECT COUNT(*) FROM queuety_logs") == 1500


def test_an_open_claim_is_skipped_not_waited_for(app, database):
    first, second = app.dispatch("a"), app.dispatch("a")
    with closing(database.connect()) as slow:
        slow.execute("BEGIN")
        assert claim(slow, 1)[0].id == first
        assert database.transact(lambda db: claim(db, 2))[0].id == second


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("rows", [3, 5000])
def test_the_claim_neither_sorts_nor_reads_the_backlog(app, database, monkeypatch, group, rows):
    app.dispatch_many("a", ({} for _ in range(rows)), concurrency_group=group, delay=3600, priority="urgent")
    app.dispatch_many("a", ({} for _ in range(rows)), concurrency_group=group)
    queue, statements = OwnSession._queue, []

    def noted(self, statement, args, reader=None):
        statements.append((statement, args))
        queue(self, statement, args, reader)

    def read(db):
        db.execute("BEGIN")
        before = rows_read(db)
        assert claim(db, 1)
        assert lanes.newest(db, "default", 0, 2)
        count = rows_read(db) - before
        db.execute("ROLLBACK")
        return count

    with closing(database.connect()) as db:
        # The first time, MySQL may read its data dictionary, and counts those rows too.
        read(db)
        with monkeypatch.context() as patch:
            patch.setattr(OwnSession, "_queue", noted)
            assert read(db) < 10
        plans = [db.rows(f"EXPLAIN {text}", args) for text, args in statements if text.startswith("SELECT")]
    assert "idx_lane" in str(plans)
    assert "filesort" not in str(plans)


def test_a_read_from_a_scan_position_seeks_to_it(app, database):
    app.dispatch_many("a", ({} for _ in range(3000)))
    with closing(database.connect()) as db:
        head = first(db, 2900)[-1]
        start = lanes.Start(head.priority, head.position)
        claims.lock_next(db, "default", 1, start, prefetching=False)()  # so that its tables are open
        before = rows_read(db)
        locked = claims.lock_next(db, "default", 2, start, prefetching=False)()[0]
        assert first(db, 2, start)[0] == head == locked[0].head
        assert rows_read(db) - before < 10
        assert first(db, 1, lanes.Start(0, (0, 0)))[0].id == 1


@pytest.mark.parametrize(
    "cursor", [None, Cursor("a"), Cursor("a", "g"), Cursor("a", whole_handler=True)], ids=str
)
def test_a_step_among_the_lanes_reads_only_its_page(app, database, cursor):
    for handler, group in (("a", None), ("a", "g"), ("a", "h"), ("b", None)):
        app.dispatch_many(handler, [{}] * 2000, concurrency_group=group)
    with closing(database.connect()) as db:
        before = rows_read(db)
        assert [part.rows for part in lanes.page(db, "default", 0, cursor, 32)] == [32]
        assert rows_read(db) - before < 100


@pytest.mark.parametrize("outcome", list(Outcome))
def test_a_result_is_refused_once_its_claim_is_gone(app, sql, database, outcome):
    job_id = app.dispatch("a")
    (held,) = database.transact(lambda db: claim(db, 1))
    database.transact(lambda db: settle(db, [Result(job_id, held.token, Outcome.DEFERRED)]))
    database.transact(lambda db: claim(db, 2))
    before = sql.job(job_id)
    late = Result(job_id, held.token, outcome, failure=Failure("Late", "late"))
    assert database.transact(lambda db: settle(db, [late])) == []
    assert (sql.job(job_id), sql.logs(job_id)) == (before, [])


def test_a_row_that_php_swept_and_claimed_again_is_no_longer_ours(app, sql, database):
    job_id = app.dispatch("a")
    (held,) = database.transact(lambda db: claim(db, 1))
    sql.rows("UPDATE queuety_jobs SET attempts = attempts + 1")
    assert database.transact(lambda db: settle(db, [Result(job_id, held.token, Outcome.COMPLETED)])) == []


def test_locking_most_of_a_table_waits_for_no_open_dispatch(app, sql, database):
    app.dispatch_many("task", [{}] * 190)
    sql.rows(
        "UPDATE queuety_jobs SET status = 'processing', attempts = 1, claim_attempt = 1, claim_token = 7"
    )
    sql.rows("ANALYZE TABLE queuety_jobs")
    results = [Result(job_id, 7, Outcome.COMPLETED) for job_id in range(1, 191)]
    with sql.connect() as caller:
        app.dispatch("task", connection=caller)
        assert len(database.transact(lambda db: settle(db, results))) == 190
        assert Queuety(database_url=sql.url).jobs.bulk("delete", queue="default").apply() == 190
