"""Another job's claim, and the operator's slots, with a million jobs behind one order key."""

from benchmarks.harness.backlogs import NO_PREFETCH, Backlog, Shape
from benchmarks.harness.dispatching import copy_job, jobs_of
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import READY
from benchmarks.harness.stage import Site
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand

# The operator wants the more slots, the sooner the jobs are to start.
_TARGET_SECONDS = 1


def measure(lab: Lab) -> Findings:
    """As in `claim`, one transaction lies between two jobs. Those behind the key have the same handler."""
    behind = lab.scaled(1_000_000, quick=30_000)
    others = Shape("Other jobs", waiting=20_000, timed=lab.scaled(1_000, quick=200), variables=NO_PREFETCH)
    with lab.site() as plain, lab.site() as keyed:
        first = _fill(keyed, behind)
        slots = {"ready": _slots(keyed)}
        _keep_running(keyed, first)
        slots["running"] = _slots(keyed)
        backlogs = [Backlog(site, others) for site in (plain, keyed)]
        speeds = alternate(backlogs, lambda backlog: backlog.speed(1), lab.options.rounds)
    without, beside = (speeds[backlog].inverted(1000) for backlog in backlogs)
    what = f"{behind:,} jobs behind one key"
    return Findings(
        what,
        ("What", "Figure"),
        [
            ("Another job's claim without them, ms", f"{without:.2f}"),
            ("With them, ms", f"{beside:.2f}"),
            *((f"Slots wanted while the first is {state}", f"{n:,}") for state, n in slots.items()),
        ],
        [
            Target(
                f"{what}: another job's claim", beside.median / without.median, Bound.AT_MOST, 2, "{:.1f}x"
            ),
            *(
                Target(f"{what}: slots wanted while the first is {state}", n, Bound.EXACTLY, 1, "{:,}")
                for state, n in slots.items()
            ),
        ],
    )


def _fill(site: Site, behind: int) -> int:
    """Returns the id of the job that has the turn."""
    first, second = map(jobs_of(site).noop.options(order_key="key").dispatch, site.take_numbers(2))
    copy_job(site, second, behind - 1)
    return first


def _keep_running(site: Site, job_id: int) -> None:
    running = READY.running()
    site.db.execute(
        f"UPDATE {site.db.tables.jobs} SET status = {running.status}, reserved_at = {running.reserved_at}"
        f" WHERE id = {job_id:d}"
    )


def _slots(site: Site) -> int:
    return demand(BacklogReader(["default"]).read(site.db), None, _TARGET_SECONDS).slots
