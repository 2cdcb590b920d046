"""python -m chaos: exits 1 if a guarantee was broken, and then keeps the run's files."""

import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

from chaos import checker, plan, summary, trial
from chaos.bank import audit
from chaos.bank import trial as bank
from chaos.canvases import audit as canvas_audit
from chaos.canvases import trial as canvases
from chaos.failovers import OF_A_PAIR, OF_GALERA, GaleraServer, PairServer
from chaos.records import FaultKind
from chaos.server import Server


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
@click.option(
    "--only",
    type=click.Choice(["queue", "bank", "canvases", "switch", "replica", "galera"]),
    multiple=True,
    help="Run just these parts. Default: all but switch, which is one fault of replica.",
)
def main(seed: int, jobs: int, rounds: int, server: Path | None, only: tuple[str, ...]) -> None:
    """Run mixed jobs, the bank's transfers and canvases under faults, and check the guarantees."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    directory = Path(tempfile.mkdtemp(prefix="queuety-chaos-"))

    def conclude(title: str, started: float, text: str, stuck: str | None, *, is_broken: bool) -> None:
        click.echo(f"\n{title}, seed {seed}, {time.monotonic() - started:.0f} s\n{text}")
        if stuck:
            click.echo(f"The run was cut short: it {stuck}.")
        if stuck or is_broken:
            sys.exit(f"The journal, the logs and the server's data are in {directory}")

    def run_queue(name: str, faults: Sequence[FaultKind], kind: type[Server]) -> None:
        """Each fault gets the same share of jobs, in whichever part."""
        started = time.monotonic()
        acts = plan.draw(seed, max(jobs * len(faults) // len(plan.FAULTS), 1), rounds, faults)
        done = trial.conduct(acts, directory / f"{name}-queue", program=server, kind=kind)
        report = checker.check(done.evidence)
        text = summary.render(done.evidence, report)
        conclude(f"The queue ({name})", started, text, done.stuck, is_broken=bool(report.violations))

    def run_bank(name: str, faults: Sequence[str], kind: type[Server]) -> None:
        started = time.monotonic()
        banked = bank.conduct(
            seed, list(faults) * rounds, directory / f"{name}-bank", program=server, kind=kind
        )
        violations = audit.violations(banked.books)
        text = summary.render_bank(banked, violations)
        conclude(f"The bank ({name})", started, text, banked.stuck, is_broken=bool(violations))

    def run_canvases() -> None:
        started = time.monotonic()
        done = canvases.conduct(seed, list(canvases.FAULTS) * rounds, directory / "canvases", program=server)
        violations = canvas_audit.violations(done.canvases)
        text = summary.render_canvases(done, violations)
        conclude("Canvases", started, text, done.stuck, is_broken=bool(violations))

    parts = only or ("queue", "bank", "canvases", "replica", *(() if server else ("galera",)))
    if "queue" in parts:
        run_queue("single", plan.FAULTS, Server)
    if "bank" in parts:
        run_bank("single", list(bank.FAULTS), Server)
    if "canvases" in parts:
        run_canvases()
    if "switch" in parts:
        run_queue("switch", [FaultKind.SWITCH_AND_DETACH], PairServer)
    for name, faults, kind in ("replica", OF_A_PAIR, PairServer), ("galera", OF_GALERA, GaleraServer):
        if name in parts:
            run_queue(name, faults, kind)
            run_bank(name, faults, kind)
    shutil.rmtree(directory)


main()
