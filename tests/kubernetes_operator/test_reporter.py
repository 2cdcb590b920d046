"""What the operator says of a pool in its database, and how often."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from queuety.db.address import Address
from queuety.db.database import Database
from queuety.scaling.sql.pool_reports import PoolReport
from queuety_operator.controller import cache
from queuety_operator.controller.reporter import Reporter
from queuety_operator.planning import status
from queuety_operator.planning.status import Report
from tests.kubernetes_operator.builders import observation, pool, reading, turn
from tests.kubernetes_operator.test_grants import login

IDLE = PoolReport(("default",), 0, 0, "No job is ready.")


def summary(shop, replicas, **deployment):
    seen = observation(shop, reading(), replicas, deployment=deployment)
    report = Report.of(seen, turn(seen), seen.deployment, None)
    return status.summary(shop, status.status(report, {}, datetime.now(UTC)))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cache, "time", clock)
    return clock


def test_a_pool_at_zero_is_healthy_and_says_why():
    assert summary(pool(), 0) == IDLE


def test_a_pool_that_starts_has_no_problem_but_one_whose_pods_are_refused_has():
    assert summary(pool(minReplicas=1), 1, ready=0).problem is None
    assert summary(pool(minReplicas=1), 1, ready=0, failure="exceeded quota").problem == "exceeded quota"


def test_a_suspended_pool_says_so():
    report = summary(pool(suspend=True), 0)
    assert (report.suspended, report.problem) == (True, None)
    assert "suspended" in report.reason


def test_an_idle_pool_is_written_only_to_keep_its_report_from_lapsing(clock):
    reporter = Reporter(pool().id)
    writes = sum(reporter.due(IDLE) for clock.now in range(60))
    assert 4 <= writes <= 6


def test_a_reason_that_keeps_changing_is_written_every_few_seconds(clock):
    reporter = Reporter(pool().id)
    written = [clock.now for clock.now in range(10) if reporter.due(replace(IDLE, reason=str(clock.now)))]
    assert written == [0, 3, 6, 9]


def test_a_login_without_the_grant_is_told_once(sql, caplog):
    url, reporter = login(sql, "operator"), Reporter(pool().id)
    sql.rows(f"REVOKE ALL ON queuety_pool_reports FROM operator_{sql.name}")
    with closing(Database(Address.parse(url), "queuety_").connect()) as db:
        reporter.publish(db, IDLE)
        reporter.publish(db, IDLE)
        reporter.withdraw(db)

    assert caplog.text.count("grant the user that right") == 1
