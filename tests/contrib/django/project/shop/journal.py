import json
import time
from pathlib import Path


def note(event, **details):
    with Path("journal").open("a") as journal:
        journal.write(json.dumps({"event": event, "time": time.monotonic(), **details}) + "\n")


def wait_for(name):
    while name and not Path(name).exists():
        time.sleep(0.02)
