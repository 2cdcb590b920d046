"""When a schedule is due. Moments are aware datetimes in UTC."""

import json
import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from queuety import checks
from queuety.errors import UsageError
from queuety.lazy import cronsim, hashlib

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SHORTEST = 0.1
_LONGEST = 500

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
# Of each field, its values in their order, and their names.
_CYCLES = (
    (range(60), ""),
    (range(24), ""),
    (range(1, 32), ""),
    (range(1, 13), _MONTHS),
    (range(7), _WEEKDAYS),
)


@dataclass(frozen=True, slots=True)
class Recurrence:
    cron: str | None = None
    timezone: str = "UTC"
    every: float | None = None
    rule: str | None = None  # in words, for times that only a function in the app's code can work out

    @classmethod
    def of(cls, cron: object, every: object, timezone: object) -> Self:
        if (cron is None) == (every is None):
            raise UsageError('a schedule needs either cron= or every=, such as cron="0 3 * * *" or every=300')
        zone = _zone(timezone)
        if cron is None:
            if (seconds := checks.seconds("every", every)) < _SHORTEST:
                raise UsageError(f"every must be at least {_SHORTEST} s")
            if zone.key != "UTC":
                raise UsageError("every= counts real time, and has no use for a timezone; use cron=")
            return cls(every=seconds)
        text = re.sub(" ?, ?", ",", " ".join(str(cron).lower().split()))
        text = _NICKNAMES.get(text, text)
        try:
            if len(text) > _LONGEST:
                raise cronsim.CronSimError(f"it has more than {_LONGEST} characters")
            if len(text.split()) != 5:
                raise cronsim.CronSimError("it needs five fields")
            text = " ".join(map(_as_cron_reads, text.split(), _CYCLES))
            next(cronsim.CronSim(text, datetime(2000, 1, 1, tzinfo=zone)))
        except (cronsim.CronSimError, StopIteration, ValueError) as error:
            raise UsageError(
                f"the cron expression {reprlib.repr(cron)} is not valid ({str(error) or 'it never matches'});"
                " write minute, hour, day, month and weekday, like 0 3 * * *"
            ) from None
        return cls(text, zone.key)

    def next_after(self, now: datetime, due: datetime | None = None) -> datetime:
        """The first time past `now`. An interval counts from the time last `due`, so it does not drift."""
        if self.rule:
            return now  # a worker that has the function moves it on from there
        if self.every is not None:
            step, start = timedelta(seconds=self.every), due or now
            return start + step * ((now - start) // step + 1)
        times = (
            time.astimezone(UTC)
            for time in cronsim.CronSim(self.cron or "", now.astimezone(ZoneInfo(self.timezone)))
        )
        # In the hour that is repeated in autumn, a later time on the clock may be one that has passed.
        return next(time for time in times if time > now)

    def digest(self, *first: str) -> str:
        times = [*first, self.cron, self.timezone, self.every, *filter(None, [self.rule])]
        return hashlib.sha256(json.dumps(times).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"every {self.every:.12g} s" if self.every else f"{self.rule or self.cron} ({self.timezone})"


def _zone(given: object) -> ZoneInfo:
    name = str(given).strip()
    if name.lower() != "localtime":  # which differs from host to host
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
        for known in available_timezones():
            if known.lower() == name.lower().replace(" ", "_"):
                return ZoneInfo(known)
    raise UsageError(f"unknown timezone {reprlib.repr(given)}; name it like Europe/Paris")


def _as_cron_reads(field: str, cycle: tuple[range, str]) -> str:
    """Shorten names such as monday, and spell out a range that goes round, such as fri-mon or 22-2."""
    values, names = cycle[0], cycle[1].split()
    numbers = {name[:3]: value for name, value in zip(names, values, strict=False)}

    def shorten(word: re.Match[str]) -> str:
        return word[0][:3] if any(name.startswith(word[0]) for name in names) else word[0]

    def unroll(part: str) -> str:
        if not (
            span := re.fullmatch(r"([0-9]{1,2}|[a-z]{3})-([0-9]{1,2}|[a-z]{3})(?:/([1-9][0-9]?))?", part)
        ):
            return part
        first, last = (int(end) if end.isdigit() else numbers.get(end, -1) for end in span.group(1, 2))
        highest = 7 if len(values) == 7 else values[-1]  # Sunday is 0 and 7
        if not values[0] <= last < first <= highest:
            return part
        around = (*range(first, values.stop), *range(values.start, last + 1))
        return ",".join(map(str, around[:: int(span[3] or 1)]))

    return ",".join(map(unroll, re.sub("[a-z]{4,}", shorten, field).split(",")))
