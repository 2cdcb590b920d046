"""give_up_on, Retry and jitter."""

from datetime import timedelta

import pytest

from queuety import Retry, UsageError


def delays(sql):
    return sql.column(
        "SELECT TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), not_before) / 1e6 FROM queuety_jobs ORDER BY id"
    )


def test_an_error_to_give_up_on_buries_at_once_and_calls_failed(app, sql):
    failures = []

    @app.job(give_up_on=(OSError,), failed=lambda error: failures.append(type(error)))
    def job(denied: bool):
        raise PermissionError if denied else KeyError

    denied, other = job.dispatch(True), job.dispatch(False)
    app.worker().flush()
    assert (sql.state(denied), sql.state(other), failures) == (
        ("buried", 1),
        ("pending", 1),
        [PermissionError],
    )
    with pytest.raises(UsageError, match="classes of exceptions"):
        app.job(lambda: None, name="other", give_up_on=["OSError"])


def test_retry_is_a_failed_attempt_with_its_own_backoff(app, sql):
    @app.job(max_attempts=2, backoff=[900])
    def job(hours: int | None):
        raise Retry(after=None if hours is None else timedelta(hours=hours))

    jobs = [job.dispatch(hours) for hours in (2, None, -1)]
    app.worker().flush()
    assert [sql.state(each) for each in jobs] == [("pending", 1), ("pending", 1), ("buried", 2)]
    assert delays(sql)[:2] == [pytest.approx(7200, abs=30), pytest.approx(900, abs=30)]


@pytest.mark.parametrize(("backoff", "spreads"), [("fixed", True), ([60], False)])
def test_jitter_lengthens_the_named_backoffs_alone(make_app, sql, backoff, spreads):
    app = make_app(retry_jitter=1)
    app.dispatch_many(app.job(lambda: 1 / 0, name="job", backoff=backoff), [{}] * 30)
    app.worker().flush()
    waits = sql.column(
        "SELECT TIMESTAMPDIFF(SECOND, l.created_at, j.available_at)"
        " FROM queuety_jobs j JOIN queuety_logs l ON l.job_id = j.id"
    )
    assert 55 <= min(waits) <= max(waits) <= 120
    assert (max(waits) > 75) == spreads
