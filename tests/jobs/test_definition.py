import subprocess
import sys
import textwrap

import pytest

from queuety import Queuety, UsageError
from queuety.middleware import UniqueJob


def takes_order(order_id: int): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "x" * 256}, "shorten it to at most 255"),
        ({"name": "__queuety_repeat"}, "reserved"),
        ({"queue": "a,b"}, "comma"),
        ({"queue": "q" * 65}, "at most 64"),
        ({"priority": "highest"}, "use background, low, normal, high, urgent"),
        ({"priority": 4}, "unknown priority"),
        ({"max_attempts": 0}, "from 1 to 255"),
        ({"backoff": "slow"}, "exponential, linear, fixed"),
        ({"timeout": -1}, "timeout"),
        ({"concurrency_limit": 0}, "concurrency_limit"),
        ({"retries": 2}, "no job option retries"),
        ({"middleware": [UniqueJob]}, r"write UniqueJob\(\)"),
        ({"middleware": UniqueJob()}, "must be a list"),
        ({"concurrency_group": lambda tenant: tenant}, "asks for `tenant`"),
    ],
)
def test_nonsense_is_refused_where_it_is_written(options, message):
    with pytest.raises(UsageError, match=message):
        Queuety().job(takes_order, **options)


def test_what_could_never_run_is_refused():
    def generator():
        yield

    for target, message in ((generator, "generator"), (lambda *args: 0, "position"), (dict, "no `handle`")):
        with pytest.raises(UsageError, match=message):
            Queuety().job(target)


def test_names_and_aliases_are_unique_whatever_their_case():
    app = Queuety()
    app.job(takes_order, aliases=["old"])
    for name in ("TAKES_ORDER", "Old"):
        with pytest.raises(UsageError, match="is taken"):
            app.job(takes_order, name=name)


def test_a_job_can_still_be_called_and_needs_no_database_for_that():
    @Queuety().job
    def double(number: int):
        """Twice."""
        return number * 2

    assert (double(4), double.__name__, double.__doc__) == (8, "double", "Twice.")


def test_mypy_checks_the_arguments_of_a_dispatch_and_the_type_of_a_result(tmp_path):
    source = """\
        from dataclasses import dataclass
        from queuety import Queuety
        app = Queuety()
        @app.job(queue="a")
        def send(to: str) -> None: ...
        @app.job
        @dataclass
        class Import:
            supplier: int
            def handle(self) -> None: ...
        job_id: int = send.options(delay=1).dispatch(to="ada")
        app.dispatch(Import(1))
        send.dispatch(to=1)
        send.options(dealy=1)
        app.dispatch(Import("1"))
        @app.job(store_result=True)
        def count() -> int: return 1
        @app.job(store_result=True)
        async def fetch() -> bytes: return b""
        async def wait() -> tuple[int, bytes, int, bytes]:
            return count.result(1), fetch.result(1), await count.aresult(1), await fetch.aresult(1)
        text: str = count.result(1, timeout=3)
        text = fetch.result(1)
        from typing import assert_type
        from queuety import CurrentJob
        async def durable(job: CurrentJob) -> None:
            assert_type((job.call("a", count), job.call("b", fetch)), tuple[int, bytes])
            assert_type((await job.acall("a", count), await job.acall("b", fetch)), tuple[int, bytes])
            assert_type(job.call_many("c", fetch, [{}]), list[bytes])
            assert_type(await job.acall_many("c", count, [{}], return_exceptions=True), list[int | Exception])
            job.call("d", send, to="ada"), job.call("e", Import(1))
            job.call("d", send, to=1)
    """
    (tmp_path / "typed.py").write_text(textwrap.dedent(source))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "typed.py"], cwd=tmp_path, capture_output=True, text=True
    )
    lines = [line.split(":")[1] for line in checked.stdout.splitlines() if ": error:" in line]
    assert lines == ["13", "14", "15", "22", "23", "32"], checked.stdout
