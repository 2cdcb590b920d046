"""How long a process takes to import Queuety and define a job, and to start a command."""

import time

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.stage import Site

_RUNS = 7


def measure(lab: Lab) -> Findings:
    with lab.site() as ours, lab.released_site() as released:
        imports, commands = (
            alternate([ours, released], seconds, _RUNS * lab.options.rounds)
            for seconds in (_import, _command)
        )
    sites = {"Queuety": ours, "The last release": released}
    share = imports[ours].median / imports[released].median
    return Findings(
        "A process's start, seconds",
        ("Code", "`import queuety`, an app and a job", "`queuety --version`, with Python's own start"),
        [(name, f"{imports[site]:.3f}", f"{commands[site]:.3f}") for name, site in sites.items()],
        [Target("`import queuety`, against the last release", share, Bound.AT_MOST, 0.5, "{:.0%}")],
    )


def _import(site: Site) -> float:
    return site.run("benchmarks.apps.importing")[0]


def _command(site: Site) -> float:
    began = time.monotonic()
    site.output("queuety", "--version")
    return time.monotonic() - began
