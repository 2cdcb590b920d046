"""Two dispatches that would make the same call are one job."""

import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from datetime import date

import pydantic
import pytest


@dataclass
class Filter:
    day: date
    exact: bool = False


@pytest.fixture
def job(app):
    @app.job(aliases=["former"])
    def job(a: int, b: float = 2, c=1, where: Filter | None = None, unset=object): ...

    return job.options(unique=True)


def test_every_spelling_of_a_call_is_one_job(app, job):
    ids = [
        job.dispatch(1),
        job.dispatch(a=1, b=2),
        job.dispatch(b=2.0, a="1"),
        job.dispatch(1, c=1, where=None),
    ]
    assert len({*ids, app.dispatch("former", {"a": 1, "c": 1}, unique=True)}) == 1
    assert job.dispatch(1, where=Filter(date.min)) == job.dispatch(1, where={"day": "0001-01-01"})


def test_other_calls_are_other_jobs(app, job):
    assert len({job.dispatch(1), job.dispatch(2), job.dispatch(1, 3), job.dispatch(1, c=True)}) == 4

    @app.job
    def log_in(password: pydantic.SecretStr): ...

    assert len({log_in.options(unique=True).dispatch(password) for password in "ab"}) == 2


@pytest.mark.parametrize(
    ("stored", "again"),
    [
        ('["job", {"a": 1}]', {"a": 1, "b": 2}),
        ('["job", {"a": "1", "b": 2}]', {"a": "1", "b": 2}),
        ('["job", {"a": 1, "b": 2}]', {"a": 1}),
        ('["former", {"a": 1}]', {"a": 1}),
    ],
)
def test_a_key_that_the_first_release_stored_still_holds(app, sql, stored, again):
    @app.job(aliases=["former"])
    def job(a: int, b: int = 2): ...

    earlier, key = sql.insert(handler="job"), hashlib.sha256(stored.encode()).hexdigest()
    sql.rows(f"INSERT INTO queuety_unique_keys (hash, job_id) VALUES ('{key}', {earlier})")
    assert app.dispatch(job, again, unique=True) == earlier


def test_sets_at_any_depth_are_equal_in_every_process(sql):
    script = f"""if True:
        import dataclasses, msgspec, pydantic, queuety
        Data = dataclasses.make_dataclass("Data", [("tags", set[str])])
        Struct = msgspec.defstruct("Struct", [("tags", set[str])])
        Model = pydantic.create_model("Model", tags=(set[str], ...))
        tags = set("abcdefgh")
        payload = dict(a=[dict(b=tags)], b={{frozenset(tags), frozenset("xy")}}, c=Data(tags), d=Struct(tags))
        payload["e"] = [Model(tags=tags)]
        queuety.Queuety(database_url="{sql.url}").dispatch("a", payload, unique=True)
    """
    for seed in "12":
        subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONHASHSEED": seed})
    assert sql.count() == 1


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_running_job_that_dispatches_itself_gets_one_successor(app, sql, concurrency):
    successors = []

    @app.job
    async def poll():
        successors.extend(
            [poll.options(unique=True, delay=60).dispatch(), await poll.options(unique=True).adispatch()]
        )

    first = poll.options(unique=True).dispatch()
    assert app.worker(concurrency=concurrency).flush() == 1
    assert successors == sql.column(f"SELECT id FROM queuety_jobs WHERE id > {first}") * 2 != []


def test_a_running_job_stays_unique_when_its_successor_is_cancelled(app, flush):
    seen = []

    @app.job(unique=True)
    def poll():
        assert app.jobs.cancel(poll.dispatch())
        with ThreadPoolExecutor(1) as elsewhere:
            seen.append(elsewhere.submit(Context().run, poll.options(delay=60).dispatch).result())

    first = poll.dispatch()
    assert (flush(), seen) == (1, [first])


def test_a_successor_gets_its_own_while_the_first_job_still_runs(app):
    runs, has_third_run = [], threading.Event()

    @app.job(unique=True)
    def poll():
        runs.append(run := len(runs) + 1)
        if run == 3:
            has_third_run.set()
        else:
            poll.dispatch()
        if run == 1:
            runs.append(has_third_run.wait(20))

    poll.dispatch()
    assert (app.worker(concurrency=3).flush(), runs) == (3, [1, 2, 3, True])


def test_snapshot_isolation_does_not_roll_the_callers_transaction_back(job, sql):
    if not sql.rows("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"):
        pytest.skip("only MariaDB has this setting")
    with sql.connect() as caller:
        caller.query("SET innodb_snapshot_isolation = ON")
        caller.query("INSERT INTO queuety_queue_states (queue) VALUES ('mine')")
        caller.query("SELECT * FROM queuety_jobs")
        waiting, earlier = job.dispatch(0), job.dispatch(1)
        sql.rows("UPDATE queuety_jobs SET status = 'processing' WHERE id = %s", earlier)
        assert [job.options(connection=caller).dispatch(n) for n in (0, 1)] == [waiting, earlier]
        sql.rows("UPDATE queuety_jobs SET status = 'completed' WHERE id = %s", earlier)
        assert job.options(connection=caller).dispatch(1) > earlier
        with caller.cursor() as cursor:
            cursor.execute("SELECT @@innodb_snapshot_isolation")
            assert cursor.fetchone() == (1,)
        caller.commit()
    assert sql.column("SELECT queue FROM queuety_queue_states") == ["mine"]
