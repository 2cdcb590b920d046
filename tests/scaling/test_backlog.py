import pytest

from queuety.features.dependencies import sql as cancellation
from queuety.limits.sql import pauses
from queuety.models import Limits
from queuety.scaling import rule
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from queuety.scaling.sql import counts as queue_counts
from queuety.scaling.sql import workers
from queuety.scaling.sql.counts import COUNTED

DIGITS = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))

CLAIMED = {"status": "processing", "attempts": 1, "claim_attempt": 1, "claimed_by": "pod"}


def fill(sql, count, handler="'job'", group="NULL", at="'2020-01-01'", queue="default"):
    """`handler` and `group` are SQL, and may use the row's number `n`."""
    sql.rows(
        f"INSERT INTO queuety_jobs (queue, handler, concurrency_group, payload, available_at)"
        f" WITH digits AS ({DIGITS}),"
        " numbers AS (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n"
        f"  FROM digits a, digits b, digits c, digits e, digits f WHERE 10000 * f.d < {count})"
        f" SELECT '{queue}', {handler}, {group}, '[]', {at} FROM numbers WHERE n < {count}"
    )


def read(database, **options):
    return database.run(BacklogReader(["default"], **options).read)


def counts(found):
    return {(lane.handler, lane.limits.group): lane.ready for lane in found.lanes}


def test_ready_jobs_are_counted_by_lane(sql, database):
    fill(sql, 3, "'a'")
    fill(sql, 2, "'a'", "'g'")
    sql.insert(handler="b", concurrency_group="h", concurrency_limit=2, cost_units=5)
    fill(sql, 4, "'delayed'", at="'2999-01-01'")
    fill(sql, 4, queue="other")
    sql.insert(handler="done", status="completed")

    found = read(database)

    assert counts(found) == {("a", None): 3, ("a", "g"): 2, ("b", "h"): 1}
    assert Limits("h", 2, 5) in {lane.limits for lane in found.lanes}
    assert all(lane.oldest_seconds > 86400 and not lane.capped for lane in found.lanes)


def test_counts_stay_exact_across_the_pages_of_a_larger_backlog(sql, database):
    fill(sql, 2100, "CONCAT('h', MOD(n, 3))", "CONCAT('g', MOD(n, 10))")
    assert counts(read(database)) == {(f"h{h}", f"g{g}"): 70 for h in range(3) for g in range(10)}


def test_a_lane_past_the_cap_hides_no_other_and_costs_no_more_as_it_grows(sql, database):
    def rows_read(db):
        def total():
            return sum(int(value) for _, value in db.rows("SHOW SESSION STATUS LIKE 'Handler_read%'"))

        before = total()
        found = BacklogReader(["default"]).read(db)
        assert counts(found) == {("big", None): COUNTED, ("small", None): 1}
        assert {lane.handler for lane in found.lanes if lane.capped} == {"big"}
        return total() - before

    fill(sql, COUNTED + 1, "'big'")
    sql.insert(handler="small", available_at="2021-01-01")
    at_the_cap = database.run(rows_read)
    fill(sql, COUNTED, "'big'")
    assert database.run(rows_read) < at_the_cap * 1.1


def test_among_too_many_lanes_successive_readings_reach_them_all(sql, database):
    fill(sql, 12_000, group="CONCAT('g', n)")
    reader = BacklogReader(["default"])
    first, second = database.run(reader.read), database.run(reader.read)
    assert len(first.lanes) < 12_000 == len(counts(first) | counts(second))


def test_phps_workflow_steps_count_only_for_phps_workers(sql, database):
    sql.insert(handler="step", workflow_id=1)
    assert counts(read(database)) == {}
    assert counts(read(database, php_workers=True)) == {("step", None): 1}


def test_history_and_pauses_reach_the_rule(sql, database):
    fill(sql, 300)
    sql.profile("job", ms=1000)
    assert demand(read(database), None, 30).slots == 10
    database.run(lambda db: pauses.pause(db, "DEFAULT"))
    assert demand(read(database), None, 30).slots == 0


@pytest.mark.parametrize(("lease", "running"), [(60, 1), (-1, 0)])
def test_a_prefetch_takes_one_slot_until_its_lease_lapses(sql, database, lease, running):
    who = workers.Identity("pod", ("default",))
    database.run(lambda db: workers.renew(db, who, rule.Load(), lease, retired=False))
    for _ in range(3):
        sql.insert(handler="job", **CLAIMED, claim_batched=1)

    found = read(database)

    need = demand(found, None, 30)
    assert (need.running, found.chores_due, need.slots) == (running, not running, 1)


@pytest.mark.parametrize(("busy", "prefetched", "slots"), [(5, 20, 5), (5, 1, 3), (1, 20, 3)])
def test_prefetched_jobs_take_the_busy_slots_that_the_others_leave(sql, database, busy, prefetched, slots):
    who, load = workers.Identity("pod", ("default",)), rule.Load(1, 1, concurrency=9, busy_slots=busy)
    database.run(lambda db: workers.renew(db, who, load, 60, retired=False))
    for number in range(prefetched + 2):
        sql.insert(handler=f"job {number % 3}", **CLAIMED, claim_batched=number < prefetched)

    assert demand(read(database), None, 30).running == slots


def test_queues_that_nobody_serves_are_those_with_ready_jobs_and_no_pause(sql, database):
    for queue in ("default", "forgotten", "paused"):
        fill(sql, 2, queue=queue)
    fill(sql, 2, queue="later", at="'2999-01-01'")
    database.run(lambda db: pauses.pause(db, "paused"))

    assert database.run(lambda db: queue_counts.ready_elsewhere(db, ["Default"])) == {"forgotten": 2}


@pytest.mark.parametrize("at", ["'2020-01-01'", "'0000-00-00'"])
def test_a_large_backlog_is_counted_in_every_priority(sql, database, at):
    sql.rows("SET sql_mode = ''")
    for priority, count in ((3, 100), (2, 700), (0, 900)):
        fill(sql, count, f"'p{priority}'", at=at)
        sql.rows("UPDATE queuety_jobs SET priority = %s WHERE handler = %s", priority, f"p{priority}")
    sql.insert(handler="a", priority=2, available_at="2021-01-01")

    assert counts(read(database)) == {("p3", None): 100, ("p2", None): 700, ("a", None): 1, ("p0", None): 900}


def test_it_looks_ahead_only_as_far_as_it_is_asked_to(app, database):
    app.dispatch_many("job", [{}] * 3, delay=100)
    app.dispatch("job", delay=150)
    app.dispatch("job", delay=100, queue="other")
    reader = BacklogReader(["default"])
    found = [database.run(lambda db, lead=lead: reader.read(db, lead)) for lead in (0, 50, 120, 200)]
    assert [sum(lane.ready for lane in each.upcoming) for each in found] == [0, 0, 3, 4]
    assert not any(each.lanes for each in found)
    assert found[-1].upcoming_seconds >= 49


def test_a_long_list_of_ids_is_looked_up_and_not_scanned_for(app, database, sql):
    def entries_read(db):
        return sum(int(value) for _, value in db.rows("SHOW SESSION STATUS LIKE 'Handler_read%'"))

    def cost(db):
        before = entries_read(db)
        cancellation.lock_dependants(db, range(1, 1001))
        return entries_read(db) - before

    app.dispatch_many("job", [{}] * 10_000)
    assert database.transact(cost) < 3000


def test_queues_are_quiet_only_while_a_reading_would_find_nothing(app, sql, database):
    def is_quiet(lead=5):
        return database.run(lambda db: queue_counts.is_quiet(db, ["default", "mail"], lead))

    app.dispatch("job", queue="other")
    job_id = app.dispatch("job", queue="mail", delay=60)
    assert (is_quiet(), is_quiet(lead=120)) == (True, False)
    for status, quiet in (("processing", False), ("completed", True), ("buried", True)):
        sql.rows("UPDATE queuety_jobs SET status = %s WHERE id = %s", status, job_id)
        assert is_quiet() == quiet
    app.schedules.set("soon", "job", every=1)
    assert not is_quiet()


def test_a_queue_that_is_named_in_two_spellings_counts_once(sql, database):
    fill(sql, 3)
    assert demand(database.run(BacklogReader(["default", "Default"]).read), None, 0).slots == 3
