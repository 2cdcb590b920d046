"""1,000 order keys of 30 jobs that wait 100 ms, beside the same jobs with no key."""

from collections.abc import Sequence
from itertools import pairwise

from benchmarks.harness import steady
from benchmarks.harness.dispatching import jobs_of
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.journal import Entry
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import SCHEDULING, concurrency

_KEYS = 1_000


def measure(lab: Lab) -> Findings:
    """The ordered jobs are timed to the very last, and the unordered ones only while all slots are full."""
    each = lab.scaled(30, quick=10)
    out_of_order: list[int] = []

    def pace(ordered: bool) -> float:
        if not ordered:
            with lab.site() as site:
                return steady.our_pace(lab, site, Rows.of("nap")).jobs_per_second
        entries = _drain(lab, each)
        out_of_order.append(_out_of_order(entries, each))
        return jobs_per_second(entries, steady.WORKERS)

    speeds = alternate([False, True], pace, lab.options.rounds)
    what = f"{_KEYS:,} keys of {each} ordered jobs"
    return Findings(
        steady.TITLE,
        ("Jobs", "Jobs a second", "Out of order"),
        [
            ("Unordered", f"{speeds[False]:,.0f}", ""),
            (what, f"{speeds[True]:,.0f}", f"{sum(out_of_order):,}"),
        ],
        [
            Target(f"{what}: out of order", sum(out_of_order), Bound.EXACTLY, 0, "{:,}"),
            Target(
                f"{what}, against unordered",
                speeds[True].median / speeds[False].median,
                Bound.AT_LEAST,
                0.5,
                "{:.1%}",
            ),
        ],
    )


def _drain(lab: Lab, each: int) -> list[Entry]:
    """A key's jobs are neighbours in the queue, so workers that ignored the key would start them together."""
    count = _KEYS * each
    with lab.site() as site:
        jobs = jobs_of(site)
        jobs.app.dispatch_many(jobs.ordered_nap, ({"number": n, "key": str(n // each)} for n in range(count)))
        with site.pool(steady.WORKERS, app=SCHEDULING, **concurrency(steady.SLOTS)) as pool:
            pool.await_jobs(count)
            pool.stop()
        site.require_settled(count)
        return site.journal.entries()


def _out_of_order(entries: Sequence[Entry], each: int) -> int:
    """The jobs that started before the one before them in their key had ended."""
    return sum(
        earlier.number // each == later.number // each and later.started < earlier.ended
        for earlier, later in pairwise(sorted(entries))
    )
