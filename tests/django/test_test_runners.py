"""The tests in project/suite, of the Tasks contract, transactions and the dashboard; and the example's."""

import re
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/django_shop"


def test_the_suite_passes_in_parallel_and_leaves_the_real_queue_alone(project, sql):
    real = project.dispatch("place", {"name": "real"})
    output = project.manage(
        "test",
        "suite",
        "--parallel=2",
        "--noinput",
        "--settings=suite.settings",
        QUEUETY_DATABASE_URL=sql.url,
    )
    assert int(re.search(r"Ran (\d+) tests", output)[1]) > 20
    assert (sql.count(), sql.state(real)) == (1, ("pending", 0))


def test_pytest_django_in_parallel(project, sql):
    options = "-q", "-n2", "--ds=settings", "-o", "queuety_app=queuety.contrib.django:app"
    assert "6 passed" in project.python_run("-m", "pytest", *options, "suite/under_pytest.py")
    assert sql.count() == 0


def test_the_example(make_project, empty_schema):
    assert "Ran 3 tests" in make_project(empty_schema, EXAMPLE).manage("test", "--noinput")
