"""The recorded outcome is what the job did, whatever it raised and however it was run."""

import random
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from support.waiting import eventually

ODD_JOBS = """
    import contextlib, dataclasses, sys
    from queuety import Bury, Defer, JobCancelled, Retry

    class Fatal(Exception): ...

    class Passes:
        def handle(self, job, call_next):
            return call_next(job)

    def refuse(*_):
        raise OSError("the error's own code")

    QUIRKS = {
        "none": {},
        "empty": {"__len__": lambda self: 0},
        "false": {"__bool__": lambda self: False},
        "no truth": {"__bool__": refuse},
        "no attributes": {"__getattr__": refuse},
        "no text": {"__str__": refuse, "__repr__": refuse},
        "frozen": {"__setattr__": refuse},
        "no equal": {"__eq__": refuse, "__hash__": None},
        "odd notes": {"__notes__": 7},
        "surrogate": {"__str__": lambda self: "\\udc80\\0"},
    }
    KINDS = {
        "error": (Exception, ()), "base": (BaseException, ()), "interrupt": (KeyboardInterrupt, ()),
        "cancelled": (asyncio.CancelledError, ()), "generator exit": (GeneratorExit, ()),
        "exit 0": (SystemExit, (0,)), "exit": (SystemExit, ()), "exit 3": (SystemExit, (3,)),
        "exit text": (SystemExit, ("0",)), "fatal": (Fatal, ()), "bury": (Bury, ()),
        "defer": (Defer, (3600,)), "retry": (Retry, (3600,)), "cancel": (JobCancelled, ()),
    }

    def made(kind, quirk):
        base, arguments = KINDS[kind]
        error = (odd := type("Odd", (base,), {}))(*arguments)
        for name, value in QUIRKS[quirk].items():
            setattr(odd, name, value)
        return error

    def plain(kinds: list, quirk: str, depth: int):
        note("start")
        errors = [made(kind, quirk) for kind in kinds]
        for _ in range(depth):
            errors = [BaseExceptionGroup("tasks", errors)]
        raise errors[0]

    async def on_loop(kinds: list, quirk: str, depth: int):
        await asyncio.sleep(0)
        plain(kinds, quirk, depth)

    for body in (plain, on_loop):
        for suffix, middleware in (("", []), (" wrapped", [Passes(), Timeout(60)])):
            name = body.__name__ + suffix
            app.job(body, name=name, middleware=middleware, give_up_on=Fatal, backoff=[3600])
"""
QUIRKS = ["none", "empty", "false", "no truth", "no attributes", "no text", "frozen", "no equal"]
QUIRKS += ["odd notes", "surrogate"]
FAILED, BURIED, CANCELLED, DEFERRED = ("pending", 1), ("buried", 1), ("failed", 1), ("pending", 0)
ALONE = dict.fromkeys(["base", "interrupt", "cancelled", "generator exit", "exit 3", "exit text"], FAILED)
ALONE |= dict.fromkeys(["exit 0", "exit"], ("completed", 1))
IN_GROUPS = {"defer": DEFERRED, "error": FAILED, "retry": FAILED, "cancel": CANCELLED, "fatal": BURIED}
IN_GROUPS |= {"bury": BURIED}  # from the mildest to the gravest


@pytest.mark.parametrize("concurrency", [1, 5])
def test_whatever_a_job_raises_its_outcome_is_the_one_that_it_asked_for(site, sql, concurrency):
    site.define(ODD_JOBS)
    chance, cases = random.Random(concurrency), {}
    for handler in ("plain", "on_loop", "plain wrapped", "on_loop wrapped"):
        singly = [([kind], quirk, 0) for kind in ALONE | IN_GROUPS for quirk in chance.sample(QUIRKS, 2)]
        singly += [(["error"], quirk, 0) for quirk in QUIRKS]
        grouped = [
            (
                chance.sample(list(IN_GROUPS), chance.randint(1, 3)),
                chance.choice(QUIRKS),
                chance.randint(1, 3),
            )
            for _ in range(15)
        ]
        for kinds, quirk, depth in singly + grouped:
            job_id = site.dispatch(handler, {"kinds": kinds, "quirk": quirk, "depth": depth})
            cases[job_id] = handler, kinds, quirk, depth
    site.run("flush", f"--concurrency={concurrency}")

    states = {row["id"]: (row["status"], row["attempts"]) for row in sql.rows("SELECT * FROM queuety_jobs")}
    classes = {row["job_id"]: row["error_class"] for row in sql.rows("SELECT * FROM queuety_logs")}
    for job_id, case in cases.items():
        _, kinds, _, depth = case
        right = ALONE.get(kinds[0]) or IN_GROUPS[max(kinds, key=list(IN_GROUPS).index)]
        assert states[job_id] == right, case
        if right == BURIED or (right == FAILED and not depth):
            assert classes[job_id] == "Odd", case
    assert sorted(note["id"] for note in site.notes("start")) == sorted(cases)
    assert len({note["pid"] for note in site.notes("start")}) == 1


def test_what_a_task_group_wraps_is_obeyed_and_an_exit_is_told_plainly(site, sql):
    site.define("""
        import sys

        @app.job(failed=on_failed)
        async def grouped():
            async def gives_up():
                raise queuety.Bury("no such customer")

            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(asyncio.sleep(60))
                tasks.create_task(gives_up())

        app.job(lambda: sys.exit(3), name="exits", max_attempts=1)

        @app.job(timeout=0.05, max_attempts=1)
        def exits_late():
            try:
                wait_for("never")
            finally:
                sys.exit(0)
    """)
    ids = [site.dispatch(name) for name in ("grouped", "exits", "exits_late")]
    site.run("flush")
    assert {sql.state(job_id) for job_id in ids} == {("buried", 1)}
    first, second, third = (sql.job(job_id)["error_message"] for job_id in ids)
    assert (first, second, "time limit" in third) == ("no such customer", "the job called sys.exit(3)", True)
    assert site.notes("failed")[0]["kind"] == "Bury"


@pytest.mark.parametrize(
    "source",
    [
        "logging.root.addHandler(type('Dead', (logging.Handler,), {'emit': refuse})())",
        "logging.getLogger('queuety').addFilter(refuse)",
        "logging.setLogRecordFactory(refuse)",
    ],
    ids=["handler", "filter", "factory"],
)
def test_logging_that_raises_costs_only_log_lines(site, sql, source):
    site.define(f"import logging\ndef refuse(*_): raise OSError('gone away')\n{source}\n")
    site.dispatch_many("task", [{}, {"fail": True}, {"seconds": 0.1}] * 2, max_attempts=1)
    assert site.run("flush", "--concurrency=3").stdout == "Ran 6 jobs.\n"
    assert (sql.count("status = 'completed'"), sql.count("error_message = 'it broke'")) == (4, 2)


def test_a_job_that_cancels_all_tasks_leaves_no_job_running_for_ever(site, sql):
    site.define("""
        @app.job
        async def tidies_up():
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
    """)
    site.dispatch_many("tidies_up", [{}] * 40)
    site.pool(1, "--concurrency=20", worker_prefetch=1)
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 40)


@pytest.mark.parametrize("slots", [False, True])
def test_a_frozen_error_is_itself_also_past_a_context_manager(app, sql, flush, slots):
    @dataclass(frozen=True, slots=slots)
    class Declined(Exception):
        code: int

    @app.job(give_up_on=Declined)
    def charge():
        with contextmanager(lambda: (yield))():
            raise Declined(1)

    job_id = charge.dispatch()
    flush()
    assert sql.state(job_id) == ("buried", 1)
