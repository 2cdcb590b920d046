"""The drain as a bar chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness.report import plural
from benchmarks.harness.rounds import Spread
from benchmarks.targets.systems import QUEUETY, QUEUETY_ON_MYSQL, System


def draw(speeds: Mapping[tuple[System, int], Spread], path: Path) -> None:
    pools = sorted({workers for _, workers in speeds})
    systems = sorted({system for system, _ in speeds}, key=lambda system: speeds[system, pools[-1]].median)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, workers in zip(figure.subplots(1, len(pools), sharex=True, sharey=True), pools, strict=True):
        spreads = [speeds[system, workers] for system in systems]
        bars = axes.barh(
            [system.name for system in systems],
            [spread.median for spread in spreads],
            xerr=[[s.median - s.low for s in spreads], [s.high - s.median for s in spreads]],
            color=["tab:blue" if system in (QUEUETY, QUEUETY_ON_MYSQL) else "0.7" for system in systems],
            error_kw={"elinewidth": 0.8},
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=plural(workers, "worker"), xlabel="no-op jobs a second: median and range")
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):  # text stays text, which keeps the file small
        figure.savefig(path, dpi=90)
