"""Released workers and today's share one database, as during a rollout."""

import re
import time
from collections import Counter
from datetime import date
from decimal import Decimal
from textwrap import dedent

import pytest

from queuety import Queuety
from support.waiting import eventually
from tests.compatibility.release import CURRENT, add_apps

SETTINGS = {"app": "newer_jobs:app", "resource_group_cost_budgets": '{"costly": 7}'}
AT_ONCE = {"grouped": 2, "budgeted": 2, "locked": 1}
# Each side has a queue to itself, so both are sure to want every limit.
QUEUES = ("old", "new", "both")


@pytest.fixture
def site(site):
    add_apps(site.directory)
    return site


def broken_promises(site, began):
    broken = {handler for handler, most in AT_ONCE.items() if site.most_at_once(handler=handler) > most}
    if max(Counter(note["tag"] for note in site.notes("start")).values()) > 1:
        broken.add("once")
    if len(site.notes("start", handler="hourly")) > 10:
        broken.add("hourly")
    # A note may come late, never early, so only the time since the first dispatch gives a sure bound.
    times = sorted(note["time"] for note in site.notes("start", handler="paced"))
    if any(at < began + number // 6 for number, at in enumerate(times)):
        broken.add("paced")
    return broken


def dispatch(app, handler, each, queues=QUEUES, batch="", **payload):
    for queue in queues:
        tags = (f"{handler} {queue} {batch}{number}" for number in range(each))
        app.dispatch_many(handler, [{"tag": tag, **payload} for tag in tags], queue=queue)


def test_each_job_runs_once_and_every_limit_holds_across_both(release, site, sql):
    def await_all(handler):
        eventually(lambda: not sql.count("handler = %s AND status <> 'completed'", handler))

    pools = [
        site.pool(1, f"--queue={queue},both", f"--concurrency={slots}", wrapper=code.wrapper, **SETTINGS)
        for queue, code in (("old", release), ("new", CURRENT))
        for slots in (1, 8)
    ]
    began = time.time()
    for turn, queue in enumerate(("new", "old", "new", "old")):  # each must count the other's starts
        dispatch(site, "hourly", 2, [queue], batch=f"{turn}.")
        await_all("hourly")
    dispatch(site, "hourly", 5)
    dispatch(site, "paced", 7)
    for handler, most in AT_ONCE.items():
        dispatch(site, handler, 5, seconds=0.04, until=handler)
        site.await_notes("start", most, handler=handler)  # the limit is reached, not only kept
        site.release(handler)
        await_all(handler)
    dispatch(site, "free", 100)
    for handler in ("free", "paced"):
        await_all(handler)
    site.await_notes("end", 10, handler="hourly")
    assert [pool.stop() for pool in pools] == [0] * 4

    assert broken_promises(site, began) == set()
    assert sql.column("SELECT DISTINCT attempts FROM queuety_jobs WHERE status = 'completed'") == [1]
    assert len(site.notes("end")) == sql.count("status = 'completed'")
    for handler in (*AT_ONCE, "hourly", "paced", "free"):
        packages = {note["package"] for note in site.notes("start", handler=handler)}
        assert packages == {release.package, CURRENT.package}


def test_each_takes_up_what_the_other_began_and_exports_the_same_metrics(release, site, sql):
    app = site.producer
    for number in range(8):
        app.dispatch("free", {"tag": f"ordered {number}"}, queue=QUEUES[number % 2], order_key="k")
    earlier = None
    for number in range(4):
        earlier = app.dispatch("free", {"tag": f"after {number}"}, queue=QUEUES[number % 2], after=earlier)
    batch = app.batch("mixed", on_success="callback")
    for queue in QUEUES:
        batch.add_many("double", [{"number": number} for number in range(20)], queue=queue)
    batch_id = batch.dispatch()
    script = "from newer_jobs import relay; print(relay.dispatch({}))"
    run_id = int(release.python("-c", script, site=site))

    old = site.pool(1, "--queue=old,both,default", wrapper=release.wrapper, **SETTINGS)
    new = site.pool(1, "--queue=new,both,default", **SETTINGS)
    eventually(lambda: not sql.count("status <> 'completed'") and site.notes("callback"))

    for name, count in (("ordered", 8), ("after", 4), ("relay", 4)):
        ends = [(note["tag"], note["package"]) for note in site.notes("end") if note["tag"].startswith(name)]
        assert ends == [(f"{name} {n}", (release, CURRENT)[n % 2].package) for n in range(count)]
    assert app.workflows.get(run_id).state == {"legs": 4}
    assert list(app.batches.results(batch_id)) == [2 * number for number in range(20)] * 3
    assert (app.batches.get(batch_id).completed, sql.count("handler = 'callback'")) == (60, 1)
    assert sql.column("SELECT DISTINCT attempts FROM queuety_jobs") == [1]

    manual = (release.root / "docs/reference/monitoring.md").read_text().partition("## Workers' metrics")[2]
    documented = set(re.findall(r"^\| `(queuety_\w+)", manual, re.M))
    assert documented and documented <= metric_types(new).keys()
    assert {(name, metric_types(old)[name]) for name in documented} <= metric_types(new).items()
    eventually(lambda: series(old, documented) <= series(new, documented))


def test_the_release_reads_typed_values_as_before_and_types_outlive_only_what_it_leaves(release, site, app):
    script = """
        from datetime import date
        from queuety import Queuety

        app = Queuety()

        @app.job
        def job(day: date, loose):
            print(repr(day), repr(loose))

        app.step(lambda state: {"changed": "2"}, name="step")
        print(job.options(unique=True).dispatch(date.min, "1"))
        app.worker().flush()
    """
    job_id = app.dispatch("job", {"day": date.min, "loose": Decimal(1)}, unique=True)
    flow = app.workflow("w").then(app.step(lambda state: None, name="step"))
    run_id = flow.dispatch({"kept": Decimal(1), "changed": Decimal(1)})
    assert release.python("-c", dedent(script), site=site) == f"{job_id}\ndatetime.date(1, 1, 1) '1'\n"
    assert app.workflows.get(run_id).state == {"kept": Decimal(1), "changed": "2"}


def metric_types(pool):
    return dict(re.findall(r"^# TYPE (\S+) (\S+)", pool.body("/metrics"), re.M))


def series(pool, metrics):
    """Each with its labels, and with the values of those that do not depend on which jobs it ran."""
    return {
        (sample.name, *sorted(sample.labels), sample.labels.get("state"), sample.labels.get("outcome"))
        for sample in pool.samples()
        if sample.name.startswith(tuple(metrics)) and not sample.name.startswith("queuety_batches")
    }


@pytest.mark.stress
def test_pools_that_share_no_tables_break_every_one_of_these_promises(release, site, sql):
    site.pool(1, "--queue=both", "--concurrency=2", wrapper=release.wrapper, **SETTINGS)
    site.pool(1, "--queue=both", "--concurrency=2", "--migrate", table_prefix="apart_", **SETTINGS)
    apps = (site.producer, Queuety(database_url=sql.url, table_prefix="apart_"))
    for app in apps:
        dispatch(app, "hourly", 6, ["both"])
    site.await_notes("end", 12, handler="hourly")
    for handler, most in AT_ONCE.items():
        for app in apps:
            dispatch(app, handler, most, ["both"], until=handler)
        site.await_notes("start", 2 * most, handler=handler)
        site.release(handler)
    began = time.time()
    for app in apps:
        dispatch(app, "paced", 12, ["both"])
    site.await_notes("end", 24, handler="paced")
    assert broken_promises(site, began) == {*AT_ONCE, "once", "hourly", "paced"}


def test_a_released_worker_runs_no_encrypted_job_or_step(release, site, sql):
    jobs = """
        from queuety import Queuety
        app = Queuety()
        app.job(lambda **any: print("ran"), name="job")
        app.step(lambda state: print("ran"), name="step")
    """
    (site.directory / "plain_jobs.py").write_text(dedent(jobs))
    app = Queuety(database_url=sql.url, encryption_keys="A" * 43 + "=")
    job_id = app.dispatch("job", {"customer": 7}, encrypted=True)
    app.workflow("w").then(app.step(lambda state: None, name="step", encrypted=True)).dispatch({"ok": False})
    assert "ran" not in release.python("-m", "queuety", "flush", site=site, app="plain_jobs:app")
    assert (sql.state(job_id)[0], sql.state(job_id + 1)) == ("buried", ("pending", 0))
