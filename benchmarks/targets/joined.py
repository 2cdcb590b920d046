"""From the commit of a cancel or a signal in the app's transaction to its effect, on an idle pool."""

import random
import time
from collections.abc import Callable

import pymysql

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.stage import BOOKING
from queuety import Queuety
from support.waiting import until

_Change = Callable[[Queuety, int, object], object]  # it makes the job of that number run, once committed


def _signal(app: Queuety, number: int, connection: object) -> None:
    stand_in = Queuety(database_url=app._settings.database_url)  # a plan needs only the job's name
    step = stand_in.job(lambda number: None, name="note")
    run = stand_in.workflow("w").wait_for_signal("go").then(step).dispatch({"number": number})
    app.workflows.signal(run, "go", connection=connection)


def _cancel_waiting(app: Queuety, number: int, connection: object) -> None:
    first = app.dispatch("note", {"number": 0}, order_key=number, delay=3600)
    app.dispatch("note", {"number": number}, order_key=number)
    app.jobs.cancel(first, connection=connection)


def _cancel_running(app: Queuety, number: int, connection: object) -> None:
    job_id = app.dispatch("until_cancelled", {"number": number})
    until(lambda: app.jobs.get(job_id).status == "processing")
    app.jobs.cancel(job_id, connection=connection)


_CHANGES: dict[str, _Change] = {
    "A signal, until the next step starts": _signal,
    "A cancel of a waiting job, until the next of its order key starts": _cancel_waiting,
    "A cancel of a running job, until it is told": _cancel_running,
}


def measure(lab: Lab) -> Findings:
    times, chance = lab.scaled(20, quick=3), random.Random(1)
    with lab.site() as site, site.pool(1, app=BOOKING) as pool:
        app = Queuety(database_url=site.url)
        address = app._database.address
        login = {name: getattr(address, name) for name in ("host", "port", "user", "password", "database")}

        def seconds(change: _Change) -> float:
            (number,) = site.take_numbers(1)
            with pymysql.connect(**login, ssl_disabled=True) as connection:
                change(app, number, connection)
                time.sleep(
                    chance.uniform(1, 2)
                )  # the pool falls idle, and the commit meets its polls anywhere
                connection.commit()
                committed = time.monotonic()
            return pool.await_start(number) - committed

        spreads = {
            name: Spread.of(seconds(change) for _ in range(times)) for name, change in _CHANGES.items()
        }
        app._database.close()
    return Findings(
        f"From a commit to its effect, {times} times each",
        ("Change", "Seconds"),
        [(name, f"{spread:.2f}") for name, spread in spreads.items()],
        [
            Target(f"{name}, at the worst", each.high, Bound.UNDER, 1, "{:.2f} s")
            for name, each in spreads.items()
        ],
    )
