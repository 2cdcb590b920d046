"""It dispatches the tenants' jobs, and changes their limits and schedules meanwhile."""

import itertools
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos import terms as pools
from chaos.bank import terms
from chaos.bank.tenant_audit import Change, Limits, Report, Statement, Tenant
from chaos.sql import Sql
from queuety import NotFound, Queuety
from support.waiting import until

Commit = Callable[[Callable[..., bool]], bool | None]

TABLES = (
    "bank_statements (id SERIAL, tenant INT, sent DOUBLE, started DOUBLE, ended DOUBLE, is_intact BOOL)",
    "bank_reports (id SERIAL, job_id BIGINT, version INT, is_intact BOOL)",
)
_OVERRIDES = (Limits(), Limits(0, 2), Limits(1, 9), Limits(5, 2), Limits(5, 9))
_STAYS_SECONDS = 2 * terms.OVERRIDE_SECONDS  # so that some jobs can have met only one limit
_BURST = 10


class TenantDesk:
    def __init__(self, app: Queuety, sql: Sql, chance: random.Random, commit: Commit) -> None:
        self._app = app
        self._sql = sql
        self._random = chance
        self._commit = commit
        self._tenants = [Tenant(f"tenant {number}") for number in range(terms.TENANTS)]
        self._turns = itertools.cycle(enumerate(self._tenants))
        self._versions = itertools.count()

    def step(self) -> None:
        number, tenant = next(self._turns)
        if not self._sql.count(
            "queuety_jobs WHERE status = 'pending' AND concurrency_group = %s", tenant.name
        ):
            self._app.dispatch_many(
                "statement",
                [{"tenant": number, "sent": time.time(), "secret": terms.SECRET}] * _BURST,
                concurrency_group=tenant.name,
                concurrency_limit=terms.CONCURRENCY,
                max_attempts=pools.MANY_ATTEMPTS,
                encrypted=True,
            )
        if not tenant.overrides or tenant.overrides[-1].ended + _STAYS_SECONDS < time.time():
            self._override(tenant, self._random.choice(_OVERRIDES), self._commit)
            self._schedule(
                tenant, None if self._random.random() < 0.3 else self._version(number), self._commit
            )

    def close(self) -> None:
        """Each schedule that is left must still give a job. Then all jobs may end."""
        for tenant in self._tenants:
            self._override(tenant, Limits(), _at_once)
            last = next((each for each in reversed(tenant.versions) if each.holds is not False), None)
            if last and last.holds and last.value is not None:
                later = "bank_reports WHERE version = %s AND job_id > %s", last.value, self._last_job()
                until(lambda: self._sql.count(*later), f"the schedule of {tenant.name} gives a job")  # noqa: B023
            self._schedule(tenant, None, _at_once)

    def books(self) -> list[Tenant]:
        statements = "SELECT sent, started, ended, is_intact FROM bank_statements WHERE tenant = %s"
        reports = (
            f"SELECT job_id, version, is_intact FROM bank_reports WHERE MOD(version, {terms.TENANTS}) = %s"
        )
        return [
            replace(
                tenant,
                statements=[Statement(*row) for row in self._sql(statements, number)],
                reports=[Report(*row) for row in self._sql(reports, number)],
            )
            for number, tenant in enumerate(self._tenants)
        ]

    def _version(self, number: int) -> int:
        return next(self._versions) * terms.TENANTS + number

    def _override(self, tenant: Tenant, limits: Limits, commit: Commit) -> None:
        def change(**where: Any) -> bool:
            if limits == Limits():
                self._app.limits.clear(tenant.name, **where)
            else:
                rate = limits.starts, terms.RATE_SECONDS
                self._app.limits.set(tenant.name, concurrency=limits.concurrency, rate=rate, **where)
            return True

        began = time.time()
        tenant.overrides.append(Change(limits, commit(change), began, time.time()))

    def _schedule(self, tenant: Tenant, version: int | None, commit: Commit) -> None:
        def change(**where: Any) -> bool:
            if version is None:
                with suppress(NotFound):
                    self._app.schedules.delete(tenant.name, **where)
            else:
                payload = {"version": version, "secret": terms.SECRET}
                self._app.schedules.set(tenant.name, "report", payload, every=terms.REPORT_SECONDS, **where)
            return True

        began = time.time()
        tenant.versions.append(done := Change(version, commit(change), began, time.time()))
        tenant.versions[-1] = replace(done, last_job=self._last_job())  # which the server may not answer

    def _last_job(self) -> int:
        return int(self._sql("SELECT COALESCE(MAX(id), 0) FROM queuety_jobs")[0][0])


def _at_once(change: Callable[..., bool]) -> bool:
    return change()
