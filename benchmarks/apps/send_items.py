"""Starts a for_each over COUNT items, with about BYTES of records beside them. Prints the run's id."""

import json
import sys

from benchmarks.apps.long_work import each_item


def record(number: int) -> dict[str, object]:
    return {"sku": f"{number:08}", "name": "x" * 40, "tags": ["new", "sale"]}


def main(count: int, size: int) -> None:
    records = size // len(json.dumps(record(0), separators=(",", ":")))
    print(each_item.dispatch({"items": list(range(count)), "records": list(map(record, range(records)))}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
