import json
import os
import random
import signal
from contextlib import suppress

import psutil
import pytest

from support.waiting import eventually

FLOW = """
    options = {"max_attempts": 100, "backoff": [0]}

    def counting(name):
        def count(state):
            note("step")
            return {name: state.get(name, 0) + 1}
        return app.step(count, name=name, **options)

    @app.step(**options)
    def square(state):
        return state["item"] ** 2

    @app.step(max_attempts=1)
    def check(state):
        assert Path("mended").exists(), "\\x1b[31mnot mended"

    first, left, right = map(counting, ["first", "left", "right"])
    flow = app.workflow("sums").then(first).parallel(left, right).for_each("items", square, into="squares")
    flow = flow.delay(0).then(first)
    checked = app.workflow("checked").then(first).wait_for_signal("go").then(check).then(left)

    @app.job
    def start(runs: int = 0):
        for n in range(runs):
            flow.dispatch({"items": [n, n + 1]})
        if not runs:
            checked.dispatch()
"""


@pytest.mark.long
def test_200_runs_end_right_while_workers_are_killed(site, sql):
    site.define(FLOW)
    site.dispatch("start", {"runs": 200})
    site.run("work", "--once")
    chance = random.Random(6)
    pools = [site.pool(2, worker_lease=2) for _ in range(2)]

    for kill in range(1, 25):
        eventually(lambda: len(site.notes("step")) >= 30 * kill)  # noqa: B023
        if kill % 8 == 0:
            pools.pop(0).kill()
            pools.append(site.start("work", "--workers=2", worker_lease=2))
        else:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                os.kill(chance.choice(site.notes("step")[-4:])["pid"], signal.SIGKILL)

    eventually(
        lambda: sql.value("SELECT COUNT(*) FROM queuety_flow_runs WHERE status = 'completed'") == 200, 90
    )
    for n in range(200):
        counts = {"first": 2, "left": 1, "right": 1}
        expected = {"items": [n, n + 1], "squares": [n**2, (n + 1) ** 2], **counts}
        assert site.producer.workflows.get(n + 1).state == expected
    assert sql.count("run_id IS NOT NULL") == 200 * 7
    assert sql.value("SELECT COUNT(*) FROM queuety_logs WHERE error_class LIKE 'Worker%%'") > 0


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_step_whose_worker_dies_before_saving_its_output_runs_again_for_free_if_it_may(site, sql, attempts):
    site.define(f"""
        @app.step(max_attempts={attempts})
        def slow(state):
            with noted():
                wait_for()
            return dict(saved=True)

        @app.job
        def start():
            app.workflow("w").then(slow).dispatch()
    """)
    site.dispatch("start")
    site.pool(1)
    (started,) = site.await_notes("start")
    with sql.connect() as blocker:
        blocker.query("SELECT 1 FROM queuety_flow_runs FOR UPDATE")
        site.release()
        eventually(
            lambda: any("flow_runs" in (row["Info"] or "") for row in sql.rows("SHOW FULL PROCESSLIST"))
        )
        os.kill(started["pid"], signal.SIGKILL)
    eventually(lambda: site.producer.workflows.get(1).status == ("failed", "completed")[attempts - 1])
    assert (len(site.notes("start")), sql.job(started["id"])["attempts"]) == (attempts, 1)
    assert site.producer.workflows.get(1).state == ({"saved": True} if attempts > 1 else {})


def test_the_commands_show_and_steer_a_run_without_the_app(site):
    def command(*args, expect=0):
        done = site.run("workflow", *args, expect=expect, app=None)
        return done.stdout + done.stderr

    site.define(FLOW)
    assert command("list") == "There is no such run.\n"
    site.dispatch_many("start", [{}, {}])
    site.run("flush")
    command("signal", "1", "go", '--data={"by": "ada"}')
    site.run("flush")

    assert command("show", "1").splitlines() == [
        "Run 1 of checked: failed",
        "  [x] first",
        "  [x] wait for signal go",
        "  [!] check  (job 5 buried)",
        "  [ ] left",
        "Error: step check was buried: AssertionError: \\x1b[31mnot mended",
        'State: {"first":1,"by":"ada"}',
    ]
    assert [run["id"] for run in json.loads(command("list", "--status=FAILED", "--format=json"))] == [1]
    site.release("mended")
    command("retry", "1")
    command("cancel", "2")
    site.run("flush")
    assert [line.split()[2] for line in command("list").splitlines()[1:]] == ["cancelled", "completed"]
    assert json.loads(command("show", "1", "--format=json"))["state"]["left"] == 1
    assert "there is no workflow run 9" in command("show", "9", expect=1)
