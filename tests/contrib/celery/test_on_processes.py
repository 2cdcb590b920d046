"""`queuety work` in the place of `celery worker`."""

import os
import socket

import pytest
from celery import chord, signature
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded, WorkerLostError

from queuety import Queuety
from support.waiting import eventually

CRASHES = """
    from celery.signals import task_postrun

    def die_once():
        if not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    for name, late in ("early", False), ("late", True):
        celery.task(name=name, acks_late=late)(lambda: [note("body"), die_once()] and 1)
        celery.task(name=f"{name}.after", acks_late=late)(lambda: note("body") or 1)

    task_postrun.connect(lambda task, **_: task.name.endswith("after") and die_once(), weak=False)

    @celery.task(name="next")
    def following(value):
        note("next")
        return value

    @celery.task(name="told")
    def told(request, error, traceback):
        note("errback", kind=type(error).__name__)
"""


@pytest.mark.parametrize(
    ("name", "settings", "bodies"),
    [
        ("early", {}, 1),
        ("late", {}, 2),
        ("late.after", {}, 2),
        ("early", {"queuety_rerun_after_crash": True}, 2),
    ],
)
def test_after_a_crash_a_task_starts_again_only_if_it_asks_to_and_no_step_is_doubled(
    site, tasks, name, settings, bodies
):
    tasks(CRASHES, **settings)
    first = signature(name).on_error(signature("told"))
    result = chord(
        [first | signature("next"), signature("next", [2]).set(countdown=0.5)], signature("next")
    )()
    site.start("work")
    if bodies == 1:
        with pytest.raises(WorkerLostError, match="SIGKILL"):
            result.parent[0].get(timeout=30)
        eventually(lambda: result.state == "FAILURE")
        assert [note["kind"] for note in site.notes("errback")] == ["WorkerLostError"]
    else:
        assert (result.get(timeout=30), len(site.notes("next"))) == ([1, 2], 3)
    assert len(site.notes("body")) == bodies


def test_a_lost_pool_fails_only_the_task_that_ran_and_none_that_it_had_prefetched(site, tasks, sql):
    celery = tasks("""
        import psutil
        from queuety.jobs import context

        fetches = []

        @celery.task(name="quick")
        def quick(n):
            note("ran", n=n)
            fetches.append((claim := context.attempt().claim).token - claim.id)
            if fetches.count(fetches[-1]) == 3 and not Path("lost").exists():
                Path("lost").write_text(str(n))
                pool = psutil.Process().parent()
                for process in pool, *sorted(pool.children(), key=lambda each: each.pid == os.getpid()):
                    process.kill()
    """)
    results = [celery.send_task("quick", [n]) for n in range(100)]
    site.start("work", worker_lease=1).wait()
    assert sql.count("status = 'processing'") >= 3
    site.start("work", worker_lease=1)
    celery.ResultSet(results).get(timeout=60, propagate=False)
    lost = int((site.directory / "lost").read_text())
    assert [n for n, each in enumerate(results) if each.state != "SUCCESS"] == [lost]
    assert sorted(note["n"] for note in site.notes("ran")) == list(range(100))


def test_an_atomic_task_whose_worker_dies_after_its_commit_goes_on_to_its_next_step(site, tasks, sql):
    sql.rows("CREATE TABLE ledger (cents INT)")
    site.define("""
        from sqlalchemy import create_engine
        engine = create_engine(os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:"))
        host = queuety.Queuety(transaction=engine.begin)
    """)
    tasks(
        CRASHES
        + """
    @celery.task(name="credit.after", queuety={"atomic": True})
    def credit():
        queuety.current_job().connection.exec_driver_sql("INSERT INTO ledger VALUES (5)")
        return {"paid": 5}
    """,
        queuety_app="site_jobs:host",
    )
    result = (signature("credit.after") | signature("next"))()
    site.start("work")
    assert (result.get(timeout=30), result.parent.result) == ({"paid": 5}, {"paid": 5})
    assert (sql.column("SELECT * FROM ledger"), (site.directory / "died").exists()) == ([5], True)


LIMITED = """
    from celery.exceptions import SoftTimeLimitExceeded
    from celery.signals import task_failure, task_revoked

    task_failure.connect(lambda **_: note("failure"), weak=False)
    task_revoked.connect(lambda terminated, **_: note("revoked", terminated=terminated), weak=False)

    @celery.task(name="spin", bind=True, acks_late=True)
    def spin(self, swallows):
        note("start")
        while True:
            try:
                self.update_state(state="PROGRESS")
                time.sleep(0.02)
            except BaseException as error:
                if swallows == "soft" and isinstance(error, SoftTimeLimitExceeded):
                    time.sleep(0.3)
                    return "tidied"
                if not (swallows == "all" or (swallows == "exceptions" and isinstance(error, Exception))):
                    raise
"""


@pytest.mark.parametrize("concurrency", [1, 8])
def test_time_limits_raise_what_celery_does(site, tasks, concurrency, app):
    celery = tasks(LIMITED)
    site.start("work", f"--concurrency={concurrency}")
    assert celery.send_task("spin", ["soft"], soft_time_limit=0.2).get(timeout=30) == "tidied"
    with pytest.raises(SoftTimeLimitExceeded):
        celery.send_task("spin", [None], soft_time_limit=0.2, time_limit=20).get(timeout=30)
    for swallows in "exceptions", "all":
        with pytest.raises(TimeLimitExceeded):
            (result := celery.send_task("spin", [swallows], time_limit=0.2)).get(timeout=30)
        (job,) = app.jobs.list(tag=result.id)
        assert (job.attempts, "killed 1 s later" in job.error) == (1, swallows == "all")


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_terminated_task_is_revoked_and_does_not_fail(site, tasks, concurrency, sql):
    celery = tasks(LIMITED)
    site.start("work", f"--concurrency={concurrency}")
    result = celery.send_task("spin", ["exceptions"])
    site.await_notes("start")
    result.revoke(terminate=True)
    with pytest.raises(TaskRevokedError, match="terminated"):
        result.get(timeout=30)
    assert ([note["terminated"] for note in site.notes("revoked")], site.notes("failure")) == ([True], [])
    assert celery.AsyncResult(result.id).state == "REVOKED"


def test_the_pool_takes_the_apps_settings_sends_its_signals_and_names_what_it_leaves_out(site, tasks):
    celery = tasks(
        """
        from celery import bootsteps, signals

        for name in (
            *("celeryd_init", "worker_init", "after_setup_logger", "celeryd_after_setup", "worker_ready"),
            *("worker_process_init", "worker_shutting_down", "worker_process_shutdown", "worker_shutdown"),
            "heartbeat_sent",
        ):
            getattr(signals, name).connect(lambda name=name, **_: note(name), weak=False)

        class Probe(bootsteps.StartStopStep): ...
        celery.steps["worker"].add(Probe)
        celery.task(name="pid")(lambda: os.getpid())
        celery.task(name="waits")(lambda: celery.send_task("pid").get(timeout=1))
        """,
        worker_concurrency=2,
        worker_max_tasks_per_child=1,
        worker_direct=True,
        queuety_beet=True,
    )
    pool = site.start("work")
    site.await_notes("worker_process_init", 2)
    assert len({celery.send_task("pid").get(timeout=30) for _ in range(3)}) == 3
    with pytest.raises(RuntimeError, match="Never call result"):
        celery.send_task("waits").get(timeout=30)
    assert pool.stop() == 0
    ours = [note["event"] for note in site.notes(pid=pool.process.pid)]
    assert ours == [
        *("celeryd_init", "worker_init", "after_setup_logger", "celeryd_after_setup", "worker_ready"),
        *("worker_shutting_down", "worker_shutdown"),
    ]
    assert len(site.notes("worker_process_shutdown")) == len(site.notes("worker_process_init"))
    assert [line.partition("WARNING ")[2] for line in pool.log.splitlines() if "WARNING" in line][:4] == [
        "there is no Celery setting queuety_beet; did you mean queuety_beat?",
        "this worker does not honour the setting worker_direct",
        "this worker does not honour the bootstep site_jobs.Probe",
        "this worker does not honour the signal heartbeat_sent",
    ]


@pytest.mark.parametrize(("options", "order"), [((), "ababab"), (("--strict-order",), "aaabbb")])
def test_the_apps_queues_take_turns(site, tasks, options, order):
    celery = tasks("celery.task(name='which')(lambda q: note('ran', q=q))", task_queues={"a": {}, "b": {}})
    for queue in "aaabbb":
        celery.send_task("which", [queue], queue=queue)
    site.run("work", "--max-jobs=6", *options, worker_prefetch=1)
    assert "".join(note["q"] for note in site.notes("ran")) in (order, order[::-1] * (not options))


def test_control_calls_are_answered_from_the_tables(site, tasks, caplog):
    celery = tasks("celery.task(name='hold')(lambda n: wait_for())")
    asking, node = celery.control.inspect(timeout=60), f"celery@{socket.gethostname()[:47]}"
    assert (celery.control.ping(), asking.active()) == ([], None)
    running, later = celery.send_task("hold", [1]), celery.send_task("hold", [2], countdown=600)
    site.start("work", "--workers=2")
    (active,) = eventually(lambda: (asking.active() or {}).get(node))
    assert (active["id"], active["name"], active["args"]) == (running.id, "hold", [1])
    assert [each["request"]["id"] for each in asking.scheduled()[node]] == [later.id]
    assert (asking.ping(), asking.registered()) == ({node: {"ok": "pong"}}, {node: ["hold"]})
    assert [queue["name"] for queue in asking.active_queues()[node]] == ["celery"]
    assert asking.query_task(running.id)[node][running.id][0] == "active"
    eventually(lambda: asking.stats()[node]["pool"]["max-concurrency"] == 2)
    assert celery.control.ping(["celery@elsewhere"]) == []
    assert "error" in celery.control.rate_limit("hold", "1/s", reply=True)[0][node]
    assert "rate_limit has no effect" in caplog.text


def test_celery_beat_publishes_and_celery_worker_says_what_to_run(site, tasks, sql):
    tasks("celery.task(name='tick')(lambda: None)", beat_schedule={"tick": {"task": "tick", "schedule": 0.2}})
    beat = site._launch(["-m", "celery", "-A", "site_jobs", "beat"], {}, *[open(os.devnull, "r+")] * 3)  # noqa: PTH123, SIM115
    try:
        eventually(lambda: sql.count("handler = 'tick'") >= 2)
    finally:
        beat.kill()
        beat.wait()
    done = site.run_python("-m", "celery", "-A", "site_jobs", "worker", "--pool=solo", expect=1)
    assert "queuety --app module:app work" in done.stderr


def test_a_retry_and_a_failure_outlast_an_outage_of_the_database(site, tasks, make_celery, new_server):
    tasks("""
        @celery.task(name="steer", bind=True)
        def steer(self, retries):
            note("start")
            wait_for()
            note("end")
            if self.request.retries:
                return "again"
            raise self.retry(countdown=0.5) if retries else KeyError()
    """)
    with new_server() as server:
        site.run("migrate", database_url=server.url)
        celery = make_celery(Queuety(database_url=server.url))
        retried, failed = (
            signature("steer", [True]).delay(),
            (signature("steer", [False]) | signature("steer"))(),
        )
        site.start("work", "--workers=2", database_url=server.url)
        site.await_notes("start", 2)
        server.stop()
        site.release()
        site.await_notes("end", 2)
        server.start()
        assert retried.get(timeout=60) == "again"
        with pytest.raises(KeyError):
            celery.AsyncResult(failed.id).get(timeout=60)


def test_sentrys_events_are_sent_before_a_worker_is_recycled(site, tasks):
    source = """
        import sentry_sdk

        class Unhurried(sentry_sdk.transport.Transport):
            envelopes = []

            def capture_envelope(self, envelope):
                self.envelopes += filter(None, [envelope.get_event()])

            def flush(self, *_, **__):
                while self.envelopes:
                    note("event", kind=self.envelopes.pop()["exception"]["values"][0]["type"])

        sentry_sdk.init("http://key@127.0.0.1/1", transport=Unhurried)
        celery.task(name="divide")(lambda: 1 / 0)
    """
    celery = tasks(source, worker_max_tasks_per_child=1)
    site.start("work")
    for _ in range(2):
        celery.send_task("divide")
    eventually(lambda: len(site.notes("event")) >= 2)
