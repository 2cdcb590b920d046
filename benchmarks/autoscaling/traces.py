"""The loads. Each is made from a seed, so every autoscaler meets the same jobs."""

import math
import random
from dataclasses import dataclass

HOUR = 3600
DAY = 24 * HOUR


@dataclass(frozen=True)
class Trace:
    name: str
    jobs: tuple[tuple[float, float], ...]  # (arrival, duration), by arrival
    limit: int | None = None  # of the one concurrency group that all the jobs are in
    scheduled: bool = False  # each job is a run of a schedule, so its time is known beforehand


def traces(seed):
    chance = random.Random(seed)

    def trace(name, arrivals, mean_seconds, limit=None, scheduled=False):
        durations = (mean_seconds * chance.lognormvariate(-0.125, 0.5) for _ in arrivals)
        return Trace(name, tuple(zip(arrivals, durations, strict=True)), limit, scheduled)

    def poisson(per_second, seconds, shape=lambda at: 1):
        arrivals, at = [], 0.0
        while (at := at + chance.expovariate(per_second)) < seconds:
            if chance.random() < shape(at):
                arrivals.append(at)
        return arrivals

    return [
        trace("burst", [60.0] * 2000, 2),
        trace(
            "daily curve", poisson(5, DAY, lambda at: 0.525 - 0.475 * math.cos(2 * math.pi * at / DAY)), 10
        ),
        trace("trickle, 1 a minute", poisson(1 / 60, 6 * HOUR), 2),
        trace("trickle, 1 in 5 minutes", poisson(1 / 300, DAY), 2),
        trace("long jobs", poisson(1 / 30, 6 * HOUR), 600),
        trace("limited group", [60.0] * 5000, 2, limit=3),
        trace(
            "hourly schedules",
            [float(at) for at in range(HOUR, DAY + 1, HOUR) for _ in range(3)],
            30,
            scheduled=True,
        ),
    ]
