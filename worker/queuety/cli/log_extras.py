"""What `extra=` has added to a log record, as JSON that shows no secret."""

import json
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping

from queuety.errors import JobCancelled, JobTimeout
from queuety.jobs.payloads.masking import masked

# A formatter adds the last two.
_STANDARD = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])
_MOST_DEPTH = 16
_COUNT = re.compile("tokens|count$", re.IGNORECASE)


def of(record: logging.LogRecord, skipped: Collection[str]) -> Iterator[tuple[str, object]]:
    for key, value in list(vars(record).items()):
        if key not in _STANDARD and key not in skipped and not (name := str(key)).startswith("_"):
            yield name, _shown(name, value)


def _shown(name: str, value: object) -> object:
    try:
        json.dumps(plain := _plain(value, ()))
    except (JobTimeout, JobCancelled):
        raise
    except Exception:
        return f"<{type(value).__name__}>"
    is_count = isinstance(plain, int | float) and _COUNT.search(name)
    return plain if is_count or isinstance(plain, bool | None) else masked({name: plain})[name]


def _plain(value: object, within: tuple[int, ...]) -> object:
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if id(value) in within or len(within) == _MOST_DEPTH:
        return "..."
    # A web framework's request, as Django logs it. Its text would have the query string.
    if isinstance(method := getattr(value, "method", None), str) and hasattr(value, "path"):
        return f"{method} {value.path}"
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(each, within) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each, within) for each in value]
    return str(value)
