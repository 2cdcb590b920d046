"""Dispatches a batch of COUNT no-op members. Prints its id, the seconds that took, and peak memory."""

import sys
import time

from benchmarks.apps.long_work import app, finished
from benchmarks.apps.ours import noop
from benchmarks.harness.memory import peak_megabytes


def main(count: int) -> None:
    started = time.monotonic()
    batch = app.batch("bench", on_success=finished)
    batch.add_many(noop, ({"number": number} for number in range(count)))
    print(batch.dispatch(), time.monotonic() - started, peak_megabytes())


if __name__ == "__main__":
    main(int(sys.argv[1]))
