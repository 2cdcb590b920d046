"""Dispatches COUNT jobs with PADDING more bytes each in one call. Prints jobs a second, and peak memory."""

import sys
import time

from benchmarks.apps.ours import app, noop, send
from benchmarks.harness.memory import peak_megabytes


def main(count: int, padding: int) -> None:
    extra = {"padding": "x" * padding} if padding else {}
    send(0)  # connects
    started = time.monotonic()
    sent = app.dispatch_many(noop, ({"number": number, **extra} for number in range(1, count)))
    print(sent / (time.monotonic() - started), peak_megabytes())


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
