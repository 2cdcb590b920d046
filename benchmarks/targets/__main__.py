"""Measures Queuety against its targets, and prints Markdown: python -m benchmarks.targets [NAME ...]"""

import argparse
import os
import platform
import signal
import sys
import time
import traceback
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

from benchmarks.harness import report, servers
from benchmarks.harness.lab import Lab, Options
from benchmarks.targets import (
    atomic,
    batch,
    bulk,
    canary,
    causes,
    celery,
    checkpoint,
    claim,
    compute,
    crash,
    debounce,
    dispatch,
    django,
    drain,
    durable,
    encrypted,
    expired,
    fair,
    few_groups,
    fleet,
    footprint,
    group,
    group_rates,
    handlers,
    idle,
    imports,
    joined,
    killed_child,
    killed_pool,
    latency,
    limited,
    lookup,
    million,
    one_key,
    ordered,
    overviews,
    pages,
    permits,
    queues,
    rate,
    remote,
    results,
    retention,
    single,
    slots,
    snapshot,
    start,
    stored_schedules,
    switch,
    tenants,
    uncommitted,
    upgrade,
    waiting,
)

# In each list, those that write the most come last, so that the server's catching up disturbs no other.
_JOB_PATH = (
    *(imports, drain, single, handlers, slots, dispatch, latency),
    *(killed_child, killed_pool, claim, group, idle, rate, tenants),
    *(waiting, limited, remote, few_groups, permits, crash, compute, django),
    *(uncommitted, results, ordered, bulk, durable, million),
)
_ON_REQUEST = (
    *(queues, debounce, one_key, fair, expired, checkpoint, atomic, joined),
    *(encrypted, stored_schedules, group_rates, celery, canary),
    *(switch, footprint, fleet, retention, start, snapshot, lookup, pages, causes, overviews, upgrade, batch),
)


def _by_name(modules: Iterable[ModuleType]) -> dict[str, ModuleType]:
    return {module.__name__.rpartition(".")[2]: module for module in modules}


SCENARIOS = _by_name((*_JOB_PATH, *_ON_REQUEST))


def parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:14}{each.__doc__}" for name, each in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: those of the job path")
    parser.add_argument("--all", action="store_true", help="also the long ones, and those of single features")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it all runs")
    parser.add_argument("--rounds", type=int, help="default: 3, or 1 with --quick")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other queues")
    parser.add_argument("--mysql", type=Path, metavar="MYSQLD", help="add rows for this MySQL server program")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the drain, as .svg or .png")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=setting,
        metavar="QUEUETY_NAME=VALUE",
        help="for our workers",
    )
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {', '.join(SCENARIOS)}")
    if given.rounds is not None and given.rounds < 1:
        parser.error("--rounds must be at least 1")
    rounds = given.rounds or (1 if given.quick else 3)
    options = Options(given.quick, rounds, not given.no_peers, given.mysql, given.plot, dict(given.set))
    return given.names or list(SCENARIOS if given.all else _by_name(_JOB_PATH)), options


def setting(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def conditions(lab: Lab) -> str:
    options = lab.options
    lines = [
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}",
        *(f"{name}: {servers.describe(server)}" for name, server in lab.servers.items()),
        f"Settings: {', '.join(map('='.join, options.settings.items())) or 'the defaults'}",
        f"Cells give the median and the range; {report.plural(options.rounds, 'round')}",
        *(["Quick scale: the figures prove nothing"] if options.quick else []),
    ]
    return "### Conditions\n\n" + "\n".join(f"- {line}" for line in lines)


def run(lab: Lab, names: Sequence[str]) -> list[str]:
    """Returns the scenarios that broke. One that does costs the others nothing."""
    targets: list[report.Target] = []
    broken = []
    for name in names:
        started = time.monotonic()
        try:
            findings = SCENARIOS[name].measure(lab)
        except Exception:
            traceback.print_exc()
            broken.append(name)
        else:
            print(findings.markdown(), flush=True)
            targets += findings.targets
        print(f"{name} took {time.monotonic() - started:.0f} s\n", file=sys.stderr)
    print(report.verdicts(targets))
    print(conditions(lab))
    return broken


def main() -> None:
    names, options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and servers are ended
    with ExitStack() as resources:
        broken = run(Lab(options, resources), names)
    if broken:
        sys.exit(f"These scenarios broke, and their targets are not listed: {', '.join(broken)}")


if __name__ == "__main__":
    main()
