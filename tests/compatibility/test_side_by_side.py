"""Released workers and today's share one database, as during a rollout."""

import shutil
import time
from collections import Counter
from pathlib import Path

import pytest

from queuety import Queuety
from support.waiting import eventually
from tests.compatibility.release import CURRENT

SETTINGS = {"app": "shared_jobs:app", "resource_group_cost_budgets": '{"costly": 7}'}
AT_ONCE = {"grouped": 2, "budgeted": 2, "locked": 1}
# Each side has a queue to itself, so both are sure to want every limit.
QUEUES = ("old", "new", "both")


@pytest.fixture
def site(site):
    shutil.copy(Path(__file__).with_name("shared_jobs.py"), site.directory)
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


@pytest.mark.parametrize("concurrency", [1, 8])
def test_each_job_runs_once_and_every_limit_holds_across_both(release, site, sql, concurrency):
    def await_all(handler):
        eventually(lambda: not sql.count("handler = %s AND status <> 'completed'", handler))

    old = site.pool(3, "--queue=old,both", wrapper=release.wrapper, **SETTINGS)
    new = site.pool(3, "--queue=new,both", worker_concurrency=concurrency, **SETTINGS)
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
    assert (old.stop(), new.stop()) == (0, 0)

    assert broken_promises(site, began) == set()
    assert sql.column("SELECT DISTINCT attempts FROM queuety_jobs WHERE status = 'completed'") == [1]
    assert len(site.notes("end")) == sql.count("status = 'completed'")
    for handler in (*AT_ONCE, "hourly", "paced", "free"):
        packages = {note["package"] for note in site.notes("start", handler=handler)}
        assert packages == {release.package, CURRENT.package}


def test_a_newer_pool_passes_order_keys_on_and_cancels_expired_jobs_for_released_workers(release, site, sql):
    site.dispatch_many("free", [{"tag": str(n)} for n in range(4)], queue="old", order_key="k")
    site.dispatch("free", {"tag": "expired"}, queue="old", expires=0.01)
    site.pool(1, "--queue=new", **SETTINGS)
    eventually(lambda: sql.count("status = 'failed'"))
    site.pool(2, "--queue=old", wrapper=release.wrapper, **SETTINGS)

    ended = site.await_notes("end", 4)

    assert [(note["tag"], note["package"]) for note in ended] == [(str(n), release.package) for n in range(4)]


def test_a_newer_pool_finishes_a_batch_whose_members_released_workers_have_run(release, site, sql):
    batch = site.producer.batch("b", on_success="callback")
    batch.add_many("free", [{"tag": str(n)} for n in range(20)], queue="old")
    batch_id = batch.dispatch()
    site.pool(1, "--queue=old", wrapper=release.wrapper, **SETTINGS)
    eventually(lambda: sql.count("status = 'completed'") == 20)

    site.run("flush", "--queue=new", **SETTINGS)

    assert (site.producer.batches.get(batch_id).completed, sql.count("handler = 'callback'")) == (20, 1)


def test_pools_that_share_no_tables_break_every_one_of_these_promises(release, site, sql):
    site.pool(2, "--queue=both", wrapper=release.wrapper, **SETTINGS)
    site.pool(2, "--queue=both", "--migrate", table_prefix="apart_", **SETTINGS)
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
