import os

import psutil

from queuety.models import Outcome
from queuety.pool.shared_state.counters import Counters


def test_a_scrape_touches_only_the_series_in_use():
    sets = [Counters(500 * 50) for _ in range(33)]
    for number, counters in enumerate(sets):
        counters.count_outcome(24_999 - number % 2, Outcome.COMPLETED, 0.2)
    before = psutil.Process().memory_info().rss
    totals = Counters.totals(sets)
    assert psutil.Process().memory_info().rss - before < 5 << 20
    assert {series: each.outcomes[0] for series, each in totals.items()} == {24_998: 16, 24_999: 17}


def test_the_next_worker_in_a_place_goes_on_with_its_series():
    counters = Counters(3)
    for series in ((2, 0), (1, 0, 2)):
        if not (pid := os.fork()):
            for each in series:
                counters.count_outcome(each, Outcome.COMPLETED, 1)
            os._exit(0)
        os.waitpid(pid, 0)
    assert {series: each.outcomes[0] for series, each in Counters.totals([counters]).items()} == {
        0: 2,
        1: 1,
        2: 2,
    }
