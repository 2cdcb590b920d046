from support.waiting import until
from tests.cgroup_v2.container import metric

SLOTS = 24


def test_a_worker_takes_few_jobs_that_compute_and_fills_its_slots_with_jobs_that_wait(
    site, sql, new_container
):
    """The jobs compute in subprocesses, whose CPU only the cgroup's figures show."""
    site.define("""
        @app.job
        def computes():
            with noted():
                subprocess.run(
                    "until [ -e go ]; do i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done; done", shell=True
                )
    """)
    container = new_container(cores=0.5)
    pool = container.pool(1, f"--concurrency={SLOTS}")
    site.dispatch_many("computes", [{}] * SLOTS)
    until(lambda: sql.value("SELECT short_of_cpu FROM queuety_workers") or len(site.notes("start")) == SLOTS)
    goal = container.figure("cpu.stat", "nr_throttled") + 20
    until(lambda: container.figure("cpu.stat", "nr_throttled") >= goal)
    assert 1 <= len(site.notes("start")) <= SLOTS // 3
    assert metric(pool, "queuety_slots", state="held") >= SLOTS - SLOTS // 3
    assert metric(pool, "queuety_deferrals_total", reason="cpu")

    site.release()
    until(lambda: sql.count("status = 'completed' AND attempts = 1") == SLOTS)
    site.dispatch_many("other", [{"seconds": 600}] * SLOTS)
    until(lambda: len(site.notes("start", handler="other")) == SLOTS)
    until(lambda: not sql.value("SELECT short_of_cpu FROM queuety_workers"))
