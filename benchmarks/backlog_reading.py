"""The cost of one backlog reading as the backlog grows, on MariaDB: python -m benchmarks.backlog_reading"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from queuety.policy.scaling import demand
from queuety.storage import migrations
from queuety.storage.address import Address
from queuety.storage.backlog import BacklogReader
from queuety.storage.database import Database
from queuety.storage.embedded import EmbeddedServer
from queuety.storage.session import Timeouts

# SQL for the handler, group and limit of row number `seq`.
SHAPES = {
    "One lane, ready": "'job', NULL, NULL",
    "One lane, blocked by its full group": "'job', 'full', 3",
    "50 handlers, ready": "CONCAT('job ', seq % 50), NULL, NULL",
    "5,000 groups, ready": "'job', CONCAT('tenant ', seq % 5000), 1",
}
READINGS = 21


def fill(db, lane, first, last, status="pending"):
    db.execute(
        f"INSERT INTO {db.tables.jobs} (handler, concurrency_group, concurrency_limit, payload, status,"
        f" available_at, reserved_at) SELECT {lane}, '{{}}', '{status}', UTC_TIMESTAMP(), UTC_TIMESTAMP()"
        f" FROM seq_{first}_to_{last}"
    )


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
    options = ["--innodb-buffer-pool-size=1G", "--innodb-log-file-size=1G"]
    print(f"| Lanes | {sizes.small:,} rows, ms | {sizes.large:,} rows, ms | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, EmbeddedServer(Path(folder), options) as server:
        database = Database(Address.parse(server.url), "queuety_", Timeouts(reply=None))
        migrations.migrate(database, take_over=False)
        with closing(database.connect()) as db:
            for name, lane in SHAPES.items():
                db.execute(f"TRUNCATE {db.tables.jobs}")
                fill(db, "'job', 'full', 3", 1, 3, "processing")
                fill(db, lane, 1, sizes.small)
                small = milliseconds(db)
                fill(db, lane, sizes.small + 1, sizes.large)
                large = milliseconds(db)
                print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
