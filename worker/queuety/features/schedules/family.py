"""The rows that make up one schedule: every version of its name, and of its names in other releases.

A release that does not know of a rename reads and writes only the rows of its own name. So one that does
writes to the rows of all names, and reads the latest state from any of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import msgspec

from queuety.errors import NewerRelease
from queuety.features.encryption.keyring import Keyring
from queuety.features.schedules import Overlap, Schedule
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.sql import Entry
from queuety.models import NewJob, fold


@dataclass(frozen=True, slots=True)
class Content:
    """What a row holds of its schedule, for commands that do not have the app."""

    job: NewJob
    recurrence: Recurrence
    overlap: Overlap
    aliases: tuple[str, ...] = ()

    @classmethod
    def of(cls, entry: Entry) -> "Content":
        try:
            return msgspec.json.decode(entry.content, type=cls)
        except msgspec.DecodeError:
            raise NewerRelease(f"the schedule {entry.name}") from None

    @classmethod
    def of_schedule(cls, schedule: Schedule, keyring: Keyring) -> "Content":
        return cls(
            keyring.encrypt_job(schedule.make_job()), schedule.recurrence, schedule.overlap, schedule.aliases
        )


@dataclass(frozen=True, slots=True)
class Family:
    entries: Sequence[Entry]  # the one that was registered last comes first
    aliases: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, aliases: Sequence[str], entries: Sequence[Entry]) -> Self:
        """From the rows of these names. Two that have been schedules side by side stay apart."""
        if not aliases:
            return cls(entries)
        group_of, stored = groups(entries), {fold(entry.name) for entry in entries}
        apart = set(map(fold, aliases)) & stored - group_of[fold(name)] if fold(name) in stored else set()
        return cls(
            [entry for entry in entries if fold(entry.name) not in apart],
            tuple(alias for alias in aliases if fold(alias) not in apart),
        )

    @property
    def names(self) -> set[str]:
        return {entry.name for entry in self.entries}

    @property
    def paused(self) -> bool:
        return any(entry.paused for entry in self.entries)

    @property
    def last_at(self) -> datetime | None:
        return max((entry.last_at for entry in self.entries if entry.last_at), default=None)

    @property
    def last_job(self) -> int | None:
        return max((entry.last_job for entry in self.entries if entry.last_job), default=None)

    def with_times_of(self, schedule: Schedule) -> list[Entry]:
        """Its own row, and those that differ from it only in the name."""
        versions = {schedule.version, *map(schedule.version_as, self.aliases)}
        return [entry for entry in self.entries if entry.version in versions]


def families(entries: Sequence[Entry]) -> list[Family]:
    """In the order of their names."""
    group_of, found = groups(entries), defaultdict(list)
    for entry in entries:
        found[min(group_of[fold(entry.name)])].append(entry)
    return sorted(map(Family, found.values()), key=lambda family: fold(family.entries[0].name))


def groups(entries: Sequence[Entry]) -> dict[str, set[str]]:
    """For each folded name, all that stand for its schedule. The latest row of a name gives its aliases."""
    group_of: dict[str, set[str]] = {}
    for name, entry in {fold(entry.name): entry for entry in reversed(entries)}.items():
        names = [name]
        with suppress(NewerRelease):
            names += map(fold, Content.of(entry).aliases)
        group = {member for each in names for member in group_of.get(each, [each])}
        group_of |= dict.fromkeys(group, group)
    return group_of
