"""The tests in project/suite, of the Tasks contract, transactions and the dashboard; and the example's."""

import re
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples/django_shop"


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


def test_a_test_with_no_test_database_cannot_run_the_real_queue(project, sql):
    real = project.dispatch("place", {"name": "real"})
    project.write(
        "careless.py", "from django.test import SimpleTestCase\nfrom queuety.contrib.django import app"
    )
    project.write("careless.py", "class Test(SimpleTestCase):\n    def test(self): app.worker().flush()")
    assert "would use the real queue" in project.manage("test", "careless", expect=1)
    assert sql.state(real) == ("pending", 0)


def test_pytest_django_in_parallel(project, sql):
    options = "-q", "-n2", "--ds=settings", "-o", "queuety_app=queuety.contrib.django:app"
    assert "6 passed" in project.python_run("-m", "pytest", *options, "suite/under_pytest.py")
    assert sql.count() == 0


def test_the_example(make_project, empty_schema):
    assert "Ran 3 tests" in make_project(empty_schema, EXAMPLE).manage("test", "--noinput")
