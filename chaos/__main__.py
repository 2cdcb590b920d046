"""python -m chaos: exits 1 if a guarantee was broken, and then keeps the run's files."""

import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from chaos import checker, plan, summary, trial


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
def main(seed: int, jobs: int, rounds: int, server: Path | None) -> None:
    """Run mixed jobs under faults, and check Queuety's guarantees."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    started = time.monotonic()
    directory = Path(tempfile.mkdtemp(prefix="queuety-chaos-"))
    done = trial.conduct(plan.draw(seed, jobs, rounds), directory, program=server)
    report = checker.check(done.evidence)
    click.echo(f"\nSeed {seed}, {time.monotonic() - started:.0f} s\n{summary.render(done.evidence, report)}")
    if done.stuck:
        click.echo(f"The run was cut short: it {done.stuck}.")
    if done.stuck or report.violations:
        sys.exit(f"The journal, the logs and the server's data are in {directory}")
    shutil.rmtree(directory)


main()
