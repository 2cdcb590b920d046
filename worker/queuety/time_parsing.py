"""Lengths of time and moments, as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from queuety import checks

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]*\.?[0-9]+)\s*(ms|s|m|h|d|w)(?:(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r|ay|eek)s?)?\s*"

MOMENT_EXAMPLES = "write it like 2h, or in UTC like '2027-01-31 14:00'"


def seconds(what: str, given: str) -> float | None:
    """From a number of them, or a sum such as 1h30m. None for any other text."""
    text = given.strip().lower()
    if re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        text += "s"
    if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return checks.seconds(what, sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))


def moment(what: str, given: str) -> datetime | timedelta | None:
    """A time, in UTC unless it has a zone, or a length of time back from now. None for any other text."""
    text = given.strip()
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.removesuffix(" UTC"))
        if not text.isdigit():
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    back = seconds(what, text.removesuffix("ago"))
    return None if back is None else timedelta(seconds=back)
