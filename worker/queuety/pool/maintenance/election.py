"""Electing the pools that do the shared chores.

Every chore is safe to run in several pools at once. So an election only saves work, and needs no fencing.
"""

import hashlib
import json
import math
import time
from enum import Enum, auto

from queuety.db.session import Session
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance import sql
from queuety.version import __version__

_TERM_SECONDS = 4
_UNFIT_SECONDS = 30  # after a chore has failed


class Role(Enum):
    TABLES = auto()  # the chores that are the same for every app on these tables
    APP = auto()  # those that need the app's code, its settings or its queues


class Election:
    def __init__(self, context: PoolContext) -> None:
        self.busy_since = math.inf  # when the chore began that is running now
        self._unfit_until = 0.0
        self._worker = context.identity.name
        self._flags = context.flags
        self._term = min(_TERM_SECONDS, context.settings.worker_lease)
        settings, catalog = context.settings, context.catalog
        app = (
            *(sorted(catalog.handlers), sorted(catalog.schedules), catalog.queues, context.identity.template),
            *(settings.retention_days, settings.log_retention_days, settings.stale_timeout),
            context.registry.keyring.ids,  # a pool that lacks a key cannot dispatch every schedule
        )
        # Each release has leaders of its own, since one leaves the rows of a newer one alone.
        self._names = {Role.TABLES: f"tables:{__version__}", Role.APP: f"app:{digest(__version__, app)}"}
        # A flush may be all that runs, and is soon over. So it does every chore, and holds no role.
        self._serves = context.options.mode is Mode.SERVE
        self._until = dict.fromkeys(Role, 0 if self._serves else math.inf)

    @property
    def roles(self) -> list[str]:
        return list(self._names.values()) if self._serves else []

    @property
    def is_leader(self) -> bool:
        return any(map(self.leads, Role))

    def leads(self, role: Role) -> bool:
        return time.monotonic() < self._until[role]

    def note_failure(self) -> None:
        """Of a chore. The cause may be this pool's alone, such as a missing grant."""
        self._unfit_until = time.monotonic() + _UNFIT_SECONDS

    def roles_to_take(self, leaders: list[str | None]) -> list[str]:
        """Its own and the vacant ones, or none while another pool would do better."""
        free = [name for name, who in zip(self.roles, leaders, strict=True) if who in (None, self._worker)]
        if (
            self._unfit_until < (now := time.monotonic()) < self.busy_since + self._term
            and not self._flags.draining
        ):
            return free
        self._hold(free, now)  # until another takes over, it does what it can
        return []

    def stand(self, db: Session, roles: list[str]) -> None:
        asked_at, held = time.monotonic(), {self._names[role] for role in Role if self.leads(role)}
        sql.stand_for(db, roles, self._worker, self._term)
        self._hold(roles if held.issuperset(roles) else sql.roles_of(db, self._worker), asked_at)

    def resign(self, db: Session) -> None:
        if self._serves:
            sql.resign(db, self.roles, self._worker)

    def _hold(self, names: list[str], since: float) -> None:
        for role, name in self._names.items():
            if name in names:
                self._until[role] = self._flags.leads_until = since + self._term


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
