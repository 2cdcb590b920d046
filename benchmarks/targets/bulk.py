"""The speed and the memory of `dispatch_many`."""

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread

# Large payloads carry even the smaller call past what a dispatch keeps in memory, in few rows.
_PADDING = 10_000


def measure(lab: Lab) -> Findings:
    jobs, few = lab.scaled(50_000, quick=10_000), 2_500
    many = few * lab.scaled(8, quick=2)
    speed = Spread.of(_dispatch(lab, jobs, 0)[0] for _ in range(lab.options.rounds))
    peaks = {count: _dispatch(lab, count, _PADDING)[1] for count in (few, many)}
    return Findings(
        "Bulk dispatch from a generator",
        ("One call", "Figure"),
        [
            (f"{jobs:,} small jobs, jobs a second", f"{speed:,.0f}"),
            *((f"{n * _PADDING / 1e6:.0f} MB of payloads, peak MB", f"{mb:.1f}") for n, mb in peaks.items()),
        ],
        [
            Target("Bulk dispatch", speed.median, Bound.AT_LEAST, 20_000, "{:,.0f} a second"),
            Target(
                f"Peak memory of a bulk dispatch {many // few} times as large",
                peaks[many] / peaks[few],
                Bound.AT_MOST,
                1.1,
                "{:.2f}x",
            ),
        ],
    )


def _dispatch(lab: Lab, jobs: int, padding: int) -> tuple[float, float]:
    with lab.site() as site:
        speed, peak_megabytes = site.run("benchmarks.apps.send_in_bulk", jobs, padding)
        if (stored := site.count("pending")) != jobs:
            raise BrokenRun(f"{jobs:,} jobs were dispatched, but {stored:,} stored")
    return speed, peak_megabytes
