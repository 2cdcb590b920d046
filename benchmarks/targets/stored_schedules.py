"""What 100,000 stored schedules cost while few are due, and 10,000 that are due at once."""

import time
from contextlib import ExitStack

from benchmarks.autoscaling.ours import DEFAULTS
from benchmarks.harness import dashboard, servers
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Figure, Findings, of_figures
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.rows import sequence
from benchmarks.harness.stage import Site
from queuety import Queuety
from queuety.db.session import PRECISELY_NOW, seconds_between
from queuety_operator.database.readings import Reader
from queuety_operator.planning.spec import DatabaseSpec, Pool, PoolName, PoolSpec

_POOLS = 5
_READINGS = 300
_LEAD_SECONDS = 30


def measure(lab: Lab) -> Findings:
    many, due, rounds = lab.scaled(100_000, quick=5_000), lab.scaled(10_000, quick=1_000), lab.options.rounds
    with lab.site() as empty, lab.site() as full:
        # A tenth are paused and long overdue. Of the others, one falls due each minute.
        _store(
            full, many, f"{PRECISELY_NOW} + INTERVAL IF(seq % 10, seq, -seq) MINUTE", paused="seq % 10 = 0"
        )
        cpu_seconds: dict[Site, list[float]] = {empty: [], full: []}
        statements = alternate((empty, full), lambda site: _idle(lab, site, cpu_seconds[site]), rounds)
        cpu = {site: Spread.of(samples) for site, samples in cpu_seconds.items()}
        readings = alternate((empty, full), _reading, rounds)
        with dashboard.serve(full) as pages:
            first, found = (
                Spread.of(pages.load(path, must_say="report:") for _ in range(5))
                for path in ("/schedules", f"/schedules?text=t:{many - 1}")
            )

    def against_none(name: str, costs: dict[Site, Spread]) -> Figure:
        ratio = Spread.of([costs[full].median / costs[empty].median])
        return Figure(f"{many:,} schedules: {name}, against none", ratio, ".2f", Bound.AT_MOST, 1.2)

    burst = Spread.of(_burst(lab, due) for _ in range(rounds))
    return of_figures(
        "Stored schedules",
        [
            against_none("an idle pool's statements", statements),
            against_none("an idle pool's CPU", cpu),
            against_none("the time of the operator's reading", readings),
            Figure(f"{many:,} schedules: their page, ms", first, ".0f", Bound.UNDER, 1000),
            Figure(f"{many:,} schedules: a search for the last, ms", found, ".0f", Bound.UNDER, 1000),
            Figure(
                f"{due:,} due at once on {_POOLS} pools: seconds to the last job",
                burst,
                ".1f",
                Bound.AT_MOST,
                10,
            ),
        ],
    )


def _store(site: Site, count: int, next_at: str, paused: str = "0") -> None:
    """Copies of one that the app has set, each with its own number."""
    Queuety(database_url=site.url).schedules.set("model", "noop", {"number": 123456789}, cron="0 9 1 1 *")
    table = site.db.tables.stored_schedules
    site.db.execute(
        f"INSERT INTO {table} (name, handler, queue, times, content, next_at, paused)"
        f" SELECT CONCAT('report:', seq), handler, queue, times, REPLACE(content, '123456789', seq),"
        f" {next_at}, {paused} FROM {sequence(site.db, range(1, count + 1))}, (SELECT * FROM {table}) model"
    )
    site.db.execute(f"DELETE FROM {table} WHERE name = 'model'")


def _idle(lab: Lab, site: Site, cpu_seconds: list[float]) -> float:
    """Returns statements a second, and adds to `cpu_seconds`."""
    with site.pool(1) as pool:
        pool.until(lambda: site.db.rows(f"SELECT 1 FROM {site.db.tables.leaders}"), "the pool to lead")
        time.sleep(lab.scaled(4, quick=1))
        before = pool.cpu_seconds()
        statements = servers.statements_per_second(site.db, lab.scaled(10, quick=2))
        cpu_seconds.append(pool.cpu_seconds() - before)
        pool.stop()
    return statements


def _reading(site: Site) -> float:
    spec = PoolSpec(DatabaseSpec("queuety_", migrate=True), ("default",), 0, 10, 1, DEFAULTS, 300, False)
    reader, began = Reader(Pool(PoolName("bench", "pool"), "uid", 1, "", spec)), time.monotonic()
    for _ in range(_READINGS):
        reader.read(site.db, _LEAD_SECONDS)
    return time.monotonic() - began


def _burst(lab: Lab, count: int) -> float:
    """The pools run the jobs meanwhile."""
    with lab.site() as site, ExitStack() as resources:
        tables, pools = site.db.tables, [resources.enter_context(site.pool(1)) for _ in range(_POOLS)]
        pools[0].until(lambda: len(site.db.rows(f"SELECT 1 FROM {tables.workers}")) == _POOLS, "the pools")
        ((due,),) = site.db.rows(f"SELECT {PRECISELY_NOW} + INTERVAL 3 SECOND")
        _store(site, count, f"'{due}'")
        pools[0].await_jobs(count)
        ((seconds,),) = site.db.rows(
            f"SELECT {seconds_between('%s', 'MAX(last_at)')} FROM {tables.stored_schedules}", (due,)
        )
        time.sleep(1)
        if sorted(entry.number for entry in site.journal.entries()) != list(range(1, count + 1)):
            raise BrokenRun("a schedule gave no job, or more than one")
    return float(seconds)
