import pytest

from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.resources.memory import ProcessMemory
from queuety.pool.context import PoolOptions
from queuety.pool.shared_state.workers import Status
from queuety.worker.slot_table import SlotTable
from support.waiting import eventually, throughout
from tests.limits.resources.test_memory import cgroup


@pytest.fixture
def container(site):
    """A container of 1000 MB, whose use the test sets."""
    root = site.directory / "root"
    site.define(f"""
        from queuety.limits.resources.memory import SystemMemory
        SystemMemory.__init__.__defaults__ = (Path("{root}"),)
    """)

    def use(**megabytes):
        cgroup(draft := site.directory / "draft", 2, "", 1000, **megabytes)
        (root / "sys/fs/cgroup").mkdir(parents=True, exist_ok=True)
        for file in (draft / "sys/fs/cgroup").iterdir():
            file.replace(root / "sys/fs/cgroup" / file.name)

    use()
    return use


def test_a_job_waits_for_tmpfs_and_not_for_page_cache(site, sql, container):
    container(tmpfs=980)
    pool = site.pool(1)
    job_id = site.dispatch("task")
    eventually(lambda: pool.metric("queuety_deferrals_total", reason="system_memory") > 2)
    eventually(lambda: sql.value("SELECT short_of_memory FROM queuety_workers") == 1)
    assert sql.state(job_id) == ("pending", 0)
    container(cache=980)
    eventually(lambda: sql.state(job_id) == ("completed", 1), 5)


@pytest.mark.parametrize("setting", ["resource_admission", "resource_system_memory_awareness"])
def test_the_memory_test_can_be_turned_off(site, container, setting):
    container(tmpfs=980)
    pool = site.pool(1, **{setting: "false"})
    site.dispatch("task")
    site.await_notes("end")
    assert pool.metric("queuety_deferrals_total") == 0


@pytest.mark.parametrize(("peak", "headroom", "at_once"), [(400, 32, 2), (400, 300, 1), (5000, 32, 1)])
def test_jobs_that_have_just_started_count_and_one_too_big_runs_alone(
    site, sql, container, peak, headroom, at_once
):
    sql.profile("task", ms=500, mb=peak)
    site.pool(4, worker_max_memory=0, resource_system_memory_headroom_mb=headroom)
    site.dispatch_many("task", [{"seconds": 0.6}] * 4)
    site.await_notes("end", 4)
    assert site.most_at_once() == at_once


def test_a_job_with_no_profile_reserves_the_workers_limit(site, container):
    site.pool(4, worker_max_memory=400)
    site.dispatch_many("task", [{"until": "go"}] * 4)
    site.await_notes("start", 2)
    throughout(1, lambda: len(site.notes("start")) == 2)
    site.await_notes("start", 4)


def test_behind_a_job_that_waits_for_memory_only_tiny_ones_pass(site, sql, container):
    site.define("medium = app.job(lambda: note('end'), name='medium')")
    for handler, mb in (("task", 600), ("medium", 100), ("other", 1)):
        sql.profile(handler, ms=100, mb=mb)
    site.pool(3, worker_max_memory=0)
    site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    big, medium, _ = site.dispatch("task"), site.dispatch("medium"), site.dispatch("other")
    site.await_notes("end", handler="other")
    throughout(0.5, lambda: sql.state(big) == sql.state(medium) == ("pending", 0))
    site.release()
    site.await_notes("end", 4)


@pytest.mark.parametrize(("headroom", "processes"), [(16, 1), (60, 3)])
def test_a_worker_makes_way_for_a_fresh_one_when_the_next_job_would_not_fit(site, sql, headroom, processes):
    sql.profile("task", ms=100, mb=80)
    site.dispatch_many("task", [{}] * 3)
    site.run("flush", resource_memory_headroom_mb=headroom, worker_prefetch=1)
    assert len({note["pid"] for note in site.notes("end")}) == processes


@pytest.mark.parametrize(("window", "ran"), [(60, 1), (5, 2)])
def test_a_time_box_passes_over_what_would_not_fit_by_recent_durations(site, sql, window, ran):
    sql.profile("task", ms=100_000)
    sql.rows("UPDATE queuety_logs SET created_at = created_at - INTERVAL 10 MINUTE")
    site.dispatch("other")
    slow = site.dispatch("task")
    site.run("flush", "--max-time=50", resource_profile_window_minutes=window)
    assert len(site.notes("end")) == ran
    site.run("flush", "--max-time=50")
    assert sql.state(slow) == ("completed", 1), "it starts first in a fresh run"


def test_the_time_headroom_counts(site, sql):
    sql.profile("task", ms=20_000)
    site.dispatch("other")
    site.dispatch("task")
    assert site.run("flush", "--max-time=50", resource_time_headroom_ms=40_000).stdout == "Ran 1 job.\n"


def test_profiles_are_read_again_after_their_ttl(site, sql, container):
    container(anon=500)
    sql.profile("task", ms=100, mb=700)
    pool = site.pool(1, resource_profile_ttl=0.2)
    site.dispatch("task")
    eventually(lambda: pool.metric("queuety_deferrals_total", reason="system_memory"))
    sql.rows("UPDATE queuety_logs SET memory_peak_kb = 1")
    site.await_notes("end", timeout=5)


def test_an_adaptive_pool_adds_only_the_children_that_memory_allows(site, container):
    site.shorten("wait for memory")
    container(anon=700)
    pool = site.start(
        "work", "--max-workers=4", metrics=True, worker_max_memory=300, worker_pool_scale_interval=0.1
    )
    site.dispatch_many("task", [{"until": "go"}] * 8)
    site.await_notes("start")
    throughout(1, lambda: pool.metric("queuety_workers") == 1)
    container(anon=0)
    eventually(lambda: pool.metric("queuety_workers") > 1)


def test_a_job_that_waits_for_memory_keeps_its_turn_while_another_worker_looks_at_it(site, sql, container):
    for handler, mb in (("task", 600), ("other", 100)):
        sql.profile(handler, ms=100, mb=mb)
    pool = site.pool(2, worker_max_memory=0)
    site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    big = site.dispatch("task")
    with sql.connect() as another_worker:
        another_worker.query(f"SELECT 1 FROM queuety_jobs WHERE id = {big} FOR UPDATE")
        medium = site.dispatch("other")
        goal = pool.metric("queuety_deferrals_total", reason="system_memory") + 3
        eventually(lambda: pool.metric("queuety_deferrals_total", reason="system_memory") >= goal, 10)
        assert sql.state(medium) == ("pending", 0)


def test_what_a_workers_last_job_took_does_not_count_towards_its_next_reservation(app, sql):
    app.job(lambda: None, name="large")
    context = app._context(PoolOptions(("default",), least=2, most=2))
    claiming, asking = context.shared.workers[:2]
    claiming.status = asking.status = Status.LIVE
    claiming.grown = claiming.reserved = 2**50

    def refusal():
        resources = ResourceAdmission(
            app._settings, context.shared, asking, ProcessMemory(), recycles=True, time_box=None
        )
        return resources.refusal(context.types["large"].number)

    assert refusal() is None
    SlotTable(claiming, context.shared.profile).rest(rss=0)
    assert refusal() == "system_memory"


def test_the_jobs_of_one_worker_each_reserve_their_peak(site, sql, container):
    sql.profile("task", ms=500, mb=100)
    pool = site.pool(1, "--concurrency=30", worker_max_memory=0)
    site.dispatch_many("task", [{"until": "go"}] * 30)
    site.await_notes("start", 9)
    eventually(lambda: pool.metric("queuety_slots", state="held") == 21)
    throughout(0.5, lambda: len(site.notes("start")) == 9)


def test_jobs_with_no_profile_share_their_workers_reservation(site, container):
    site.pool(1, "--concurrency=30", worker_max_memory=400)
    site.dispatch_many("task", [{"until": "go"}] * 30)
    site.await_notes("start", 30, timeout=4)


def test_jobs_that_run_together_are_put_down_for_their_share_of_the_memory(site, sql):
    site.dispatch_many("task", [{"mb": 10, "seconds": 1}] * 8)
    site.run("flush", "--concurrency=8")
    assert all(5 < kb / 1024 < 20 for kb in sql.column("SELECT memory_peak_kb FROM queuety_logs"))
