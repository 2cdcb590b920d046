"""Sends COUNT jobs of an APP, a call for each, and prints the calls a second."""

import importlib
import sys
import time


def main(app: str, count: int) -> None:
    send = importlib.import_module(app).send
    send(0)  # connects, and may create tables
    started = time.monotonic()
    for number in range(1, count):
        send(number)
    print((count - 1) / (time.monotonic() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
