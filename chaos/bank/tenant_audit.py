"""Holding the tenants' jobs against the changes to their limits and schedules. Pure, like audit.py."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from chaos.bank import terms

T = TypeVar("T")


class Limits(NamedTuple):
    concurrency: int = terms.CONCURRENCY
    starts: int = terms.STARTS


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    value: T  # for a schedule its payload's version, or None if it is deleted
    holds: bool | None  # it was committed. None if the answer or the commit was lost.
    began: float
    ended: float
    last_job: float = math.inf  # the highest id just afterwards


class Statement(NamedTuple):
    sent: float
    started: float
    ended: float
    is_intact: bool


class Report(NamedTuple):
    job_id: int
    version: int
    is_intact: bool


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    overrides: list[Change[Limits]] = field(default_factory=list)
    versions: list[Change[int | None]] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)


def breaches(tenant: Tenant) -> Iterator[str]:
    for breach in dict.fromkeys((*_concurrency(tenant), *_rate(tenant), *_reports(tenant))):
        yield f"{tenant.name} {breach}"
    if not (all(each.is_intact for each in tenant.statements) and all(r.is_intact for r in tenant.reports)):
        yield f"{tenant.name} had a job that got another secret than was sent"


def _replacement(changes: Sequence[Change[T]], number: int) -> Change[T] | None:
    return next((each for each in changes[number + 1 :] if each.holds), None)


def _loosest(tenant: Tenant, sent: float, started: float) -> Limits:
    """Of the limits that a job may have met between those times."""
    changes = [Change(Limits(), True, -math.inf, -math.inf), *tenant.overrides]
    possible = [
        each.value
        for number, each in enumerate(changes)
        if each.holds is not False and each.began <= started
        if not (following := _replacement(changes, number)) or following.ended + terms.OVERRIDE_SECONDS > sent
    ]
    return Limits(*map(max, zip(*possible, strict=True)))


def _concurrency(tenant: Tenant) -> Iterator[str]:
    """Jobs need not start in the order of their claims, so the last claim may be that of any that run."""
    for job in tenant.statements:
        running = [each for each in tenant.statements if each.started <= job.started < each.ended]
        most = _loosest(tenant, min(each.sent for each in running), job.started).concurrency
        if len(running) > most:
            yield f"had {len(running)} running, with a limit of {most}"


def _rate(tenant: Tenant) -> Iterator[str]:
    """A start is counted at some time after its dispatch, so all of that span must lie in the window."""
    for opens in {job.sent for job in tenant.statements}:
        closes = opens + terms.RATE_SECONDS
        inside = sum(opens <= job.sent and job.started < closes for job in tenant.statements)
        if inside > (most := _loosest(tenant, opens, closes).starts):
            yield f"started {inside} in a window, with a rate of {most}"


def _reports(tenant: Tenant) -> Iterator[str]:
    for job_id, count in Counter(each.job_id for each in tenant.reports).items():
        if count > 1:
            yield f"got {count} reports from job {job_id}"
    for number, change in enumerate(tenant.versions):
        ids = [each.job_id for each in tenant.reports if each.version == change.value]
        if ids and change.holds is False:
            yield "got a report from a schedule that was rolled back"
        elif ids and (following := _replacement(tenant.versions, number)):
            if max(ids) > following.last_job:
                yield f"got job {max(ids)} from a schedule that had been replaced or deleted"
            # One that replaces another takes over its due time, which may have passed.
            if len(ids) > (most := 1 + math.ceil((following.ended - change.began) / terms.REPORT_SECONDS)):
                yield f"got {len(ids)} reports from a schedule that was due at most {most} times"
