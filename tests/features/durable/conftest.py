import pytest

from tests.features.steps.conftest import books, books_table  # noqa: F401


@pytest.fixture
def refund(app, ran):
    @app.job(max_attempts=1)
    def refund(value: str) -> None:
        ran.append(f"refund {value}")
        assert f"break {value}" not in ran

    return refund


@pytest.fixture
def double(app, ran):
    """It fails while `ran` has its number."""

    @app.job(max_attempts=1)
    def double(n: int) -> int:
        if n in ran:
            raise ValueError(f"no {n}")
        return 2 * n

    return double


@pytest.fixture
def status(app):
    return lambda job_id: "waiting" if (job := app.jobs.get(job_id)).is_waiting else job.status


@pytest.fixture
def child_of(app):
    return lambda job_id, step=-1: app.jobs.get(job_id).steps[step].child_id


@pytest.fixture
def leftovers(sql):
    tables = ("waits", "children", "checkpoints", "outbox", "order_keys")
    return lambda: [table for table in tables if sql.rows(f"SELECT 1 FROM queuety_{table}")]
