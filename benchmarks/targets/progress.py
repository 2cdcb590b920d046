"""A job that calls `report` 1,000,000 times: its time, and the writes that it causes."""

from typing import NamedTuple

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import most_within
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import TALKING, Site
from queuety import Queuety


class _Run(NamedTuple):
    seconds: float
    writes: int  # while the job ran; its last report is saved with its outcome
    most_in_a_second: int
    kept_the_last: bool


def measure(lab: Lab) -> Findings:
    """A million calls may end before the first write, so a longer job shows the rate of writes."""
    calls, longer = lab.scaled(1_000_000, quick=100_000), lab.scaled(10_000_000, quick=3_000_000)
    runs = {count: [_run(lab, count) for _ in range(lab.options.rounds)] for count in (calls, longer)}
    if not all(run.writes for run in runs[longer]):
        raise BrokenRun(f"no progress was saved while a job reported {longer:,} times")
    seconds = {count: Spread.of(run.seconds for run in each) for count, each in runs.items()}
    most = {count: max(run.most_in_a_second for run in each) for count, each in runs.items()}
    lost = sum(not run.kept_the_last for each in runs.values() for run in each)
    return Findings(
        "A job that reports its progress in a tight loop",
        ("Calls", "Seconds", "Writes while it ran", "Most in any second"),
        [
            (
                f"{count:,}",
                f"{seconds[count]:.2f}",
                f"{Spread.of(run.writes for run in each):.0f}",
                str(most[count]),
            )
            for count, each in runs.items()
        ],
        [
            Target(f"{calls:,} calls of `report`", seconds[calls].median, Bound.UNDER, 2, "{:.2f} s"),
            Target("Writes of progress in any second", max(most.values()), Bound.AT_MOST, 2, "{}"),
            Target("Jobs whose last report was lost", lost, Bound.AT_MOST, 0, "{}"),
        ],
    )


def _run(lab: Lab, calls: int) -> _Run:
    with lab.site() as site:
        _record_writes(site)
        site.add(Rows("'count_up'", payload=f"JSON_OBJECT('number', seq, 'calls', {calls:d})"))
        with site.pool(1, app=TALKING) as pool:
            pool.await_jobs(1)
            pool.stop()
        site.require_settled(1)
        (entry,) = site.journal.entries()
        (job,) = Queuety(database_url=site.url).jobs.list()
        writes = [at for (at,) in site.db.rows(f"SELECT at FROM progress_writes WHERE done < {calls:d}")]
    kept = job.progress is not None and job.progress.done == calls
    return _Run(entry.ended - entry.started, len(writes), most_within(writes, 1) if writes else 0, kept)


def _record_writes(site: Site) -> None:
    """By a trigger, so that the count is the server's own."""
    site.db.execute("CREATE TABLE progress_writes (at DOUBLE, done BIGINT)")
    site.db.execute(
        f"CREATE TRIGGER record_progress AFTER UPDATE ON {site.db.tables.jobs} FOR EACH ROW"
        " INSERT INTO progress_writes SELECT UNIX_TIMESTAMP(SYSDATE(6)), JSON_VALUE(NEW.progress, '$[0]')"
        " FROM DUAL WHERE NOT NEW.progress <=> OLD.progress"
    )
