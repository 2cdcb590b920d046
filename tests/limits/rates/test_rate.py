import pytest

from queuety.middleware import RateLimited, UniqueJob
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from support.waiting import eventually, throughout


@pytest.mark.long
def test_two_pools_never_pass_the_rate_and_waiting_costs_no_attempt(site, sql, two_pools):
    site.define("app.job(lambda: note('start'), name='call', middleware=[RateLimited(max=10, window=2)])")
    two_pools()
    site.dispatch_many("call", [{}] * 100, max_attempts=1)
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 100, 60)
    starts = sorted(note["time"] for note in site.notes("start"))
    assert len(starts) == 100
    assert min(later - first for first, later in zip(starts, starts[10:], strict=False)) >= 2


def test_a_closed_handler_causes_no_writes_and_is_no_demand(site, sql, database, two_pools):
    site.define("app.job(lambda: note('start'), name='call', middleware=[RateLimited(max=2, window=600)])")
    pools = two_pools()
    site.dispatch_many("call", [{}] * 2000)
    eventually(lambda: sum(pool.metric("queuety_deferrals_total", reason="rate") for pool in pools) > 20)
    eventually(lambda: sql.count("status = 'pending'") == 1998)
    sql.rows("CREATE TRIGGER spy BEFORE UPDATE ON queuety_jobs FOR EACH ROW SET NEW.step_index = 1")
    site.dispatch("other")
    site.await_notes("end", handler="other")
    throughout(1, lambda: not sql.count("handler = 'call' AND step_index"))
    need = demand(database.run(BacklogReader(["default"]).read), None, 30)
    assert (need.slots, need.blocked) == (0, {"rate": 1998})


@pytest.mark.parametrize(
    ("when_blocked", "key", "states"),
    [
        ("defer", None, [("pending", 0), ("pending", 0)]),
        ("defer", "k", [("pending", 0), ("pending", 0)]),
        ("skip", None, [("completed", 1), ("completed", 1)]),
        ("fail", None, [("pending", 1), ("pending", 0)]),
        ("fail", "k", [("pending", 1), ("pending", 1)]),
    ],
)
def test_when_blocked(app, sql, when_blocked, key, states):
    ran = []
    limit = RateLimited(1, 600, key, when_blocked=when_blocked)
    job = app.job(lambda: ran.append(1), name="job", middleware=[limit])
    _, *blocked = (job.dispatch() for _ in range(3))
    app.worker().flush()
    assert (ran, [sql.state(job_id) for job_id in blocked]) == ([1], states)
    if when_blocked == "fail":
        assert sql.logs(blocked[0])[0]["error_class"] == "RateLimitExceeded"


def test_keys_and_windows_count_apart_and_one_key_spans_handlers(app):
    ran = []

    def limits(tenant):
        return [RateLimited(5, 60, key=tenant), RateLimited(2, 600, key=tenant)]

    for name in "ab":
        job = app.job(lambda tenant: ran.append(tenant), name=name, middleware=limits)
        app.dispatch_many(job, [{"tenant": tenant} for tenant in ("😀", "😁", "x" * 999)] * 3)
    app.worker().flush()
    assert sorted(ran) == sorted(["😀", "😁", "x" * 999] * 2)


@pytest.mark.parametrize("when_blocked", ["defer", "skip", "fail"])
def test_a_job_blocked_further_in_gives_its_start_back(app, sql, when_blocked):
    ran = []
    sql.insert("locks", lock_key="held", owner="php")

    def limits(lock):
        return [RateLimited(1, 600), UniqueJob(lock, when_blocked=when_blocked)]

    job = app.job(lambda lock: ran.append(lock), name="job", middleware=limits)
    job.dispatch("held")
    job.dispatch("free")
    app.worker().flush()
    assert ran == ["free"]


def test_starts_that_no_longer_count_are_cleaned_up(app, sql):
    app.job(lambda: None, name="job", middleware=[RateLimited(1, 600, key="k")]).dispatch()
    app.worker().flush()
    sql.rows("UPDATE queuety_rate_starts SET expires_at = '2020-01-01'")
    sql.rows("UPDATE queuety_gates SET touched_at = '2020-01-01'")
    app.worker().flush()
    assert sql.rows("SELECT 1 FROM queuety_rate_starts UNION SELECT 1 FROM queuety_gates") == []


def test_a_limit_that_another_middleware_hides_is_exact_for_quick_jobs_too(site, sql):
    site.define("""
        class PerTenant:
            def handle(self, job, call_next):
                return RateLimited(5, 600, key="tenant").handle(job, call_next)

        app.job(lambda: note("start"), name="call", middleware=[PerTenant()])
    """)
    sql.profile("call")
    site.dispatch_many("call", [{}] * 60)
    site.run("flush")
    assert (len(site.notes("start")), sql.count("attempts = 0")) == (5, 55)


def test_a_release_that_raises_a_limit_need_not_wait_for_the_old_window(make_app):
    def release(most):
        app = make_app()
        return app, app.job(lambda: None, name="call", middleware=[RateLimited(most, 86400)])

    app, call = release(2)
    app.dispatch_many(call, [{}] * 6)
    assert [release(most)[0].worker().flush() for most in (2, 2, 5)] == [2, 0, 3]
