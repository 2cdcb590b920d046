"""Checks of the names, numbers and times that users write, against what the tables can hold."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

from queuety.errors import UsageError
from queuety.lazy import difflib
from queuety.models import MAX_CONCURRENCY, Backoff, Priority, distinct

MAX_SECONDS = 100 * 365 * 86400
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]*\.?[0-9]+)\s*(ms|s|m|h|d|w)(?:(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r|ay|eek)s?)?\s*"
MOMENT_EXAMPLES = "write it like 2h, or in UTC like '2027-01-31 14:00'"


def name(what: str, value: object, longest: int) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{what} must be a non-empty string, not {reprlib.repr(value)}")
    value = str.__str__(value).strip()
    if len(value) > longest:
        raise UsageError(f"{what} has {len(value)} characters; shorten it to at most {longest}")
    if not value.isprintable():
        raise UsageError(f"{what} {reprlib.repr(value)} has an unprintable character; remove it")
    return value


def handler(value: object) -> str:
    return name("the handler name", value, 255)


def group(value: object) -> str:
    return name("concurrency_group", value, 191)


def computed_group(value: object) -> str | None:
    """What a job's function has returned for it."""
    return None if value is None else group(str(value) if isinstance(value, int | UUID) else value)


def tag(value: object) -> str:
    return name("a tag", value, 191)


def job_id(value: object) -> int:
    return _id("a job's id", value)


def batch_id(value: object) -> int:
    return _id("a batch's id", value)


def run_id(value: object) -> int:
    return whole("a run's id", value, 2**63)


def _id(what: str, value: object) -> int:
    """Also as text, as it comes from a URL."""
    is_digits = isinstance(value, str) and value.strip().isdecimal() and len(value) < 30
    return whole(what, int(str(value)) if is_digits else value, 2**64 - 1, 0)


def queue(value: object) -> str:
    checked = name("the queue name", value, 64)
    if "," in checked:
        raise UsageError(f"the queue name {checked!r} has a comma, which separates queues; name just one")
    return checked


def queues(value: str | Iterable[str]) -> tuple[str, ...]:
    """Queue names in the order given, from a list or from text such as "critical, default"."""
    parts = [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value
    if names := distinct(map(queue, parts)):
        return names
    raise UsageError("no queue is named; give at least one, such as 'default'")


def whole(what: str, value: object, most: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not least <= int(value) <= most:
        raise UsageError(f"{what} must be a whole number from {least} to {most}, not {reprlib.repr(value)}")
    return int(value)


def seconds(what: str, value: object, *, positive: bool = False) -> float:
    length = _length(value)
    if length is None or not 0 <= length <= MAX_SECONDS:
        raise UsageError(f"{what} must be a length of time from 0 to 100 years, not {reprlib.repr(value)}")
    if positive and not length:
        raise UsageError(f"{what} must be more than 0")
    return float(length)


def delay(what: str, value: object) -> float:
    """One below zero, as a moment that has just passed gives, is no delay."""
    length = _length(value)
    return 0.0 if length is not None and length < 0 else seconds(what, value)


def _length(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value)
    return value if isinstance(value, int | float | Real) and not isinstance(value, bool) else None  # type: ignore[return-value]


def moment(what: str, value: object) -> datetime | None:
    """In UTC. None for one that is long past."""
    if not isinstance(value, datetime):
        raise UsageError(f"{what} must be a datetime, not {reprlib.repr(value)}; for seconds use delay=")
    if value.utcoffset() is None:
        raise UsageError(f"{what} has no time zone; give it one, as in datetime.now(UTC)")
    if (ahead := value - datetime.now(UTC)) > timedelta(seconds=MAX_SECONDS):
        raise UsageError(f"{what} must be within 100 years from now")
    return None if ahead < timedelta(days=-1) else value.astimezone(UTC)


def priority(value: object) -> Priority:
    text = str(value).strip().upper()
    for known in Priority:
        if text in (known.name, str(known.value)):
            return known
    raise UsageError(
        f"unknown priority {reprlib.repr(value)}; use background, low, normal, high, urgent, or -1 to 3"
    )


def backoff(what: str, value: object) -> Backoff:
    match value:
        case "exponential":
            return "exponential"
        case "linear":
            return "linear"
        case "fixed":
            return "fixed"
    if isinstance(value, Sequence) and value and not isinstance(value, str):
        return tuple(seconds(what, item) for item in value)
    raise UsageError(
        f"{what} must be exponential, linear, fixed or a list of seconds, not {reprlib.repr(value)}"
    )


def max_attempts(value: object) -> int:
    return whole("max_attempts", value, 255)


def concurrency(value: object) -> int:
    return whole("concurrency", value, MAX_CONCURRENCY)


def concurrency_limit(value: object) -> int:
    return whole("concurrency_limit", value, 2**16 - 1)


def cost_units(value: object) -> int:
    return whole("cost_units", value, 2**32 - 1)


def max_cost_units(value: object) -> int:
    return whole("max_cost_units", value, 2**63)


def step(value: object) -> str:
    return name("the name of a step", value, 191)


def schedule(value: object) -> str:
    return name("the schedule's name", value, 255)


def prefix(value: object) -> str:
    """The start of a name, or a part of one. It may be empty."""
    if not isinstance(value, str) or len(value) > 255 or not value.isprintable():
        raise UsageError(f"{reprlib.repr(value)} is no part of a name; give up to 255 printable characters")
    return value


def signal(value: object) -> str:
    return name("the signal's name", value, 191)


def own_group(handler_name: str) -> str:
    """The group of a job that has a concurrency limit and names no group."""
    return group(handler_name[-191:])


def known_options(
    what: str,
    given: Iterable[str],
    known: Collection[str],
    cure: str = "",
    instead: Mapping[str, str] | None = None,
) -> None:
    """`instead` has the cures for names that are no slips."""
    for option in given:
        if option not in known:
            if instead and option in instead:
                raise UsageError(f"there is no {what} {option}; {instead[option]}")
            nearest = difflib.get_close_matches(option, known, 1, 0.6 if cure else 0)
            raise UsageError(
                f"there is no {what} {option}; {f'did you mean {nearest[0]}?' if nearest else cure}"
            )


def secret(value: str) -> str:
    """Unlike the other checks, this never repeats what it was given."""
    value = value.strip()
    if not 0 < len(value) <= 255 or not value.isprintable() or "\N{REPLACEMENT CHARACTER}" in value:
        raise UsageError("a secret must be one line of 1 to 255 characters, in UTF-8")
    return value


def one_of(what: str, given: str, known: tuple[str, ...]) -> str:
    if (word := str(given).strip().lower()) not in known:
        raise UsageError(f"there is no {what} {given!r}; use {', '.join(known)}")
    return word


def parse_seconds(what: str, given: str) -> float | None:
    """From a number of them, or a sum such as 1h30m. None for any other text."""
    if re.match(r"[^hH]{0,40}[0-9]\s?M(?![A-Za-z])", given.strip()):
        raise UsageError(f"M in {what} could mean minutes or months; write it like 6m or 180d")
    text = given.strip().lower()
    if re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        text += "s"
    if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return seconds(what, sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))


def parse_rate(given: str) -> tuple[int, float]:
    """Starts and seconds, from text such as 1000/60, 1,000/1m or 5 per second."""
    found = re.fullmatch(
        r"([0-9]{1,10}|[0-9]{1,3}(?:[,_][0-9]{3}){1,3})\s*(?:/|per|in)\s*(.+)", given.strip(), re.IGNORECASE
    )
    window = found and parse_seconds("the rate's window", f"1{found[2]}" if found[2].isalpha() else found[2])
    if not found or window is None:
        raise UsageError(f"{reprlib.repr(given)} is not a rate; write it like 1000/1m or 5/s")
    return int(re.sub("[,_]", "", found[1])), window


def parse_moment(what: str, given: str) -> datetime | timedelta | None:
    """A time, in UTC unless it has a zone, or a length of time back from now. None for any other text."""
    text = given.strip()
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.removesuffix(" UTC"))
        if not text.isdigit():
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    back = parse_seconds(what, text.removesuffix("ago"))
    return None if back is None else timedelta(seconds=back)


def fingerprint(given: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", given):
        raise UsageError(f"{reprlib.repr(given)} names no group of errors; pick one from the list of errors")
    return given
