"""When a schedule is due. Moments are aware datetimes in UTC."""

import reprlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from queuety import checks
from queuety.errors import UsageError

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


@dataclass(frozen=True, slots=True)
class Recurrence:
    cron: str | None = None
    timezone: str = "UTC"
    every: float | None = None

    @classmethod
    def of(cls, cron: object, every: object, timezone: object) -> Self:
        if (cron is None) == (every is None):
            raise UsageError('a schedule needs either cron= or every=, such as cron="0 3 * * *" or every=300')
        try:
            zone = ZoneInfo(str(timezone).strip())
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UsageError(
                f"unknown timezone {reprlib.repr(timezone)}; name it like Europe/Paris"
            ) from None
        if cron is None:
            if (seconds := checks.seconds("every", every)) < _SHORTEST:
                raise UsageError(f"every must be at least {_SHORTEST} s")
            if zone.key != "UTC":
                raise UsageError("every= counts real time, and has no use for a timezone; use cron=")
            return cls(every=seconds)
        text = " ".join(str(cron).lower().split())
        text = _NICKNAMES.get(text, text)
        try:
            if len(text.split()) != 5:
                raise CronSimError("it needs five fields")
            next(CronSim(text, datetime(2000, 1, 1, tzinfo=zone)))
        except (CronSimError, StopIteration) as error:
            raise UsageError(
                f"the cron expression {reprlib.repr(cron)} is not valid ({str(error) or 'it never matches'});"
                " write minute, hour, day, month and weekday, like 0 3 * * *"
            ) from None
        return cls(text, zone.key)

    def next_after(self, now: datetime, due: datetime | None = None) -> datetime:
        """The first time past `now`. An interval counts from the time last `due`, so it does not drift."""
        if self.every is not None:
            step, start = timedelta(seconds=self.every), due or now
            return start + step * ((now - start) // step + 1)
        times = (
            time.astimezone(UTC) for time in CronSim(self.cron or "", now.astimezone(ZoneInfo(self.timezone)))
        )
        # In the hour that is repeated in autumn, a later time on the clock may be one that has passed.
        return next(time for time in times if time > now)

    def __str__(self) -> str:
        return f"every {self.every:g} s" if self.every else f"{self.cron} ({self.timezone})"
