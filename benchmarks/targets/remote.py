"""Jobs that wait 100 ms, with 2 ms to the server, and on MySQL with its binary log."""

from dataclasses import dataclass

from benchmarks.harness import distance, steady
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import URL


@dataclass(frozen=True, slots=True)
class _Server:
    name: str
    far: bool = False
    mysql: bool = False
    goal: float = 0.7


_NEAR = _Server(distance.NEAR)
_FAR = _Server(distance.FAR, far=True)
_MYSQL = _Server("on MySQL, binary log on", mysql=True, goal=0.8)


def measure(lab: Lab) -> Findings:
    harder = [_FAR, *([_MYSQL] if lab.options.mysql else [])]
    trips = {server: distance.RoundTrips() for server in (_NEAR, *harder)}

    def pace(server: _Server) -> float:
        with lab.site(on_mysql=server.mysql) as site, distance.reached(site.url, far=server.far) as url:
            trips[server].take_at_rest(url)
            with trips[server].taken_under_load(url):
                return steady.our_pace(lab, site, Rows.of("nap"), **{URL: url}).jobs_per_second

    speeds = alternate([_NEAR, *harder], pace, lab.options.rounds)
    return Findings(
        f"{steady.TITLE}, by server",
        ("Plain jobs", *distance.RoundTrips.HEADER, "Jobs a second"),
        [(server.name, *trips[server].cells(), f"{speed:,.0f}") for server, speed in speeds.items()],
        [
            Target(
                f"{steady.JOBS} {server.name}, against MariaDB {_NEAR.name}",
                speeds[server].median / speeds[_NEAR].median,
                Bound.AT_LEAST,
                server.goal,
                "{:.1%}",
            )
            for server in harder
        ],
    )
