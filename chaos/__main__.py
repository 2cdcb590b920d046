"""python -m chaos: exits 1 if a guarantee was broken, and then keeps the run's files."""

import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from chaos import checker, plan, summary, trial
from chaos.bank import audit
from chaos.bank import trial as bank


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(1), default=100_000, show_default=True)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    help="Each has every kind of fault once.",
)
@click.option(
    "--server",
    type=click.Path(exists=True, path_type=Path),
    help="The mysqld or mariadbd to run on. Default: the installed one.",
)
@click.option("--only", type=click.Choice(["queue", "bank"]), help="Run just one half.")
def main(seed: int, jobs: int, rounds: int, server: Path | None, only: str | None) -> None:
    """Run mixed jobs under faults, then the bank's transfers, and check Queuety's guarantees."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    directory = Path(tempfile.mkdtemp(prefix="queuety-chaos-"))

    def conclude(title: str, started: float, text: str, stuck: str | None, *, is_broken: bool) -> None:
        click.echo(f"\n{title}, seed {seed}, {time.monotonic() - started:.0f} s\n{text}")
        if stuck:
            click.echo(f"The run was cut short: it {stuck}.")
        if stuck or is_broken:
            sys.exit(f"The journal, the logs and the server's data are in {directory}")

    if only != "bank":
        started = time.monotonic()
        done = trial.conduct(plan.draw(seed, jobs, rounds), directory, program=server)
        report = checker.check(done.evidence)
        text = summary.render(done.evidence, report)
        conclude("The queue", started, text, done.stuck, is_broken=bool(report.violations))
    if only != "queue":
        started = time.monotonic()
        banked = bank.conduct(seed, list(bank.FAULTS) * rounds, directory / "bank", program=server)
        violations = audit.violations(banked.books)
        text = summary.render_bank(banked, violations)
        conclude("The bank", started, text, banked.stuck, is_broken=bool(violations))
    shutil.rmtree(directory)


main()
