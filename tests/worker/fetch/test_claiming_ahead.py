"""Which jobs a fetch claims beyond the free slots."""

import pytest

from queuety.middleware import RateLimited
from queuety.models import Profile


@pytest.fixture
def quick(app):
    return app.job(lambda text="": None, name="quick")


@pytest.fixture
def warm(app, fetching, quick):
    """Gives a worker whose jobs are all measured as quick, and that has claimed one of them."""

    def warm(queues=("default",), **options):
        worker = fetching(queues, **options)
        for kind in worker.context.types.values():
            worker.context.shared.set_profile(kind.number, Profile(0.0012, 0))
        quick.options(queue=queues[-1], priority="urgent").dispatch()
        assert len(worker.fetch(1, room=255)) == 1
        return worker

    return warm


def ids(claims):
    return [claim.id for claim in claims]


def test_jobs_of_several_handlers_and_priorities_are_prefetched_in_their_order(app, sql, quick, warm):
    other = app.job(lambda: None, name="other")
    worker = warm()
    low = [job.dispatch() for job in (quick, other) * 3]
    high = [job.options(priority="high").dispatch() for job in (other, quick)]
    claims = worker.fetch(1, room=255)
    assert (ids(claims), {claim.prefetched for claim in claims}) == (high + low, {True})
    stored = [sql.job(claim.id)["claim_token"] for claim in claims]
    assert (stored, len(set(stored))) == ([claim.token for claim in claims], 8)


@pytest.mark.parametrize(("slots", "room", "count"), [(1, 255, 41), (2, 255, 84), (2, 10, 12), (2, 0, 2)])
def test_it_claims_fifty_milliseconds_of_work_for_each_slot(app, quick, warm, slots, room, count):
    worker = warm()
    app.dispatch_many(quick, [{}] * 300)
    assert len(worker.fetch(slots, room=room)) == count


def test_jobs_that_each_get_a_slot_are_not_prefetched(app, quick, warm):
    worker = warm()
    app.dispatch_many(quick, [{}] * 3)
    assert [claim.prefetched for claim in worker.fetch(3, room=255)] == [False] * 3


@pytest.mark.parametrize(
    "kind", ["one attempt", "group", "rate", "expires", "large", "large from elsewhere", "slow", "unmeasured"]
)
def test_the_prefetch_ends_at_a_job_that_needs_a_slot_of_its_own(app, sql, quick, warm, kind):
    limits = {"rate": {"middleware": [RateLimited(9, 60)]}, "group": {"concurrency_group": "g"}}
    single = app.job(lambda text="": None, name="single", **limits.get(kind, {}))
    worker = warm()
    profile = {"slow": Profile(1, 0), "unmeasured": None}.get(kind, Profile(0.0012, 0))
    worker.context.shared.set_profile(worker.context.types["single"].number, profile)
    options = {"one attempt": {"max_attempts": 1}, "expires": {"expires": 600}}.get(kind, {})
    text = "x" * 20_000 * kind.startswith("large")
    before = [quick.dispatch() for _ in range(3)]
    job_id, after = single.options(**options).dispatch(text), quick.dispatch()
    if kind == "large from elsewhere":
        sql.rows("UPDATE queuety_jobs SET run_alone = 0")

    assert ids(worker.fetch(1, room=255)) == before
    assert sql.value("SELECT COUNT(*) FROM queuety_rate_starts") == 0
    (claim,) = worker.fetch(1, room=255)
    assert (claim.id, claim.prefetched, text in claim.payload) == (job_id, False, True)
    assert ids(worker.fetch(1, room=255)) == [after]


def test_no_job_overtakes_one_that_gets_the_slot_of_a_refused_job(app, quick, warm):
    worker = warm()
    app.dispatch("unknown here")
    first, single, last = quick.dispatch(), quick.options(max_attempts=1).dispatch(), quick.dispatch()
    assert ids(worker.fetch(2, room=255) + worker.fetch(1)) == [first, single, last]


def test_a_short_backlog_is_shared_with_the_other_workers_of_the_pool(app, quick, warm):
    worker = warm(most=4)
    app.dispatch_many(quick, [{}] * 40)
    assert len(worker.fetch(1, room=255)) == 10


def test_jobs_are_prefetched_from_behind_a_blocked_backlog(app, quick, warm):
    stuck = app.job(lambda: None, name="stuck")
    worker = warm()
    app.dispatch_many(stuck, [{}] * 600)
    app.queues.pause("default", handler="stuck")
    app.dispatch_many(quick, [{}] * 30)
    assert [claim.handler for claim in worker.fetch(1, room=255)] == ["quick"] * 30


def test_an_earlier_queue_comes_before_the_one_that_it_expected(quick, warm):
    worker = warm(("first", "second"))
    later, sooner = ([quick.options(queue=name).dispatch() for _ in range(2)] for name in ("second", "first"))
    assert ids(worker.fetch(1, room=255)) == sooner + later


def test_a_job_that_turns_up_ahead_of_a_busy_queue_is_next(app, sql, quick, warm):
    worker = warm()
    app.dispatch_many(quick, [{}] * 400)
    for _ in range(6):
        worker.fetch(1, room=255)
    older = sql.insert(handler="quick", available_at="2020-01-01")
    assert ids(worker.fetch(1)) == [older]


def test_a_lane_that_needs_a_free_slot_is_not_starved_behind_a_blocked_backlog(app, quick, warm):
    stuck, single = (
        app.job(lambda: None, name="a stuck"),
        app.job(lambda: None, name="single", max_attempts=1),
    )
    worker = warm()
    app.dispatch_many(stuck, [{}] * 100)
    app.queues.pause("default", handler="a stuck")
    app.dispatch_many(single, [{}] * 100)
    app.dispatch_many(quick, [{}] * 2000)
    while worker.fetch(0, room=40, running=10):
        assert app.jobs.list(handler="quick", status="pending", limit=1)
    assert [claim.handler for claim in worker.fetch(1, room=40, running=9)][:1] == ["single"]


def test_nor_is_a_fair_handler_whose_turn_comes_when_the_slots_are_full(app, warm):
    first = app.job(lambda: None, name="a quick", fair=True, concurrency_group="tenant")
    second = app.job(lambda: None, name="b single", fair=True, concurrency_group="tenant", max_attempts=1)
    worker = warm()
    for job in (first, second):
        app.dispatch_many(job, [{}] * 100)
    assert [worker.fetch(1, room=40)[0].handler for _ in range(4)] == ["a quick", "b single"] * 2


def test_it_does_not_go_on_locking_the_rows_of_a_queue_that_has_been_paused(app, sql, quick, warm):
    worker = warm()
    waiting = [quick.dispatch() for _ in range(3)]
    app.queues.pause("default")
    assert worker.fetch(1, room=255) == worker.fetch(1, room=255, commit=False) == []
    assert (
        sql.column("SELECT id FROM queuety_jobs WHERE id > 1 ORDER BY id FOR UPDATE SKIP LOCKED") == waiting
    )


def test_nor_is_a_lane_that_comes_up_after_the_newest_rows_have_filled_the_slots(app, quick, warm):
    stuck, single = (
        app.job(lambda: None, name="stuck"),
        app.job(lambda: None, name="a single", max_attempts=1),
    )
    worker = warm()
    for job, count in ((stuck, 300), (single, 20), (quick, 2000)):
        app.dispatch_many(job, [{}] * count)
    app.queues.pause("default", handler="stuck")
    assert [worker.fetch(1, room=255)[0].handler for _ in range(20)].count("a single") >= 5
