"""The cost of one backlog reading as the backlog grows, on MariaDB: python -m benchmarks.backlog_reading"""

import argparse
import statistics
import time
from contextlib import closing

from benchmarks.harness import servers
from benchmarks.harness.lab import scratch_folder
from benchmarks.harness.rows import GROUP_LIMIT, GROUPED, READY, Rows
from queuety.db import migrations
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand

SHAPES = {
    "One lane, ready": READY,
    "One lane, blocked by its full group": GROUPED,
    "50 handlers, ready": Rows.interleaved(50),
    "5,000 groups, ready": Rows.in_groups(5000),
}
READINGS = 21


def milliseconds(db):
    reader, times = BacklogReader(["default"]), []
    for _ in range(READINGS):
        started = time.perf_counter()
        backlog = reader.read(db)
        demand(backlog, None, 30)
        times.append(time.perf_counter() - started)
        assert backlog.lanes
    return statistics.median(times) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    sizes = parser.parse_args()
    print(f"| Lanes | {sizes.small:,} rows, ms | {sizes.large:,} rows, ms | Ratio |\n|---|--:|--:|--:|")
    with scratch_folder() as folder, servers.mariadb(folder) as server:
        database = servers.database(server.url)
        migrations.migrate(database, take_over=False)
        with closing(database.connect()) as db:
            for name, rows in SHAPES.items():
                db.execute(f"TRUNCATE {db.tables.jobs}")
                GROUPED.running().insert(db, range(GROUP_LIMIT))
                rows.insert(db, range(sizes.small))
                small = milliseconds(db)
                rows.insert(db, range(sizes.small, sizes.large))
                large = milliseconds(db)
                print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
