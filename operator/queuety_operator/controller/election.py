"""Choosing the one operator that writes, through a Lease.

No clock is compared with another's. A standby takes the Lease once it has seen no change for LEASE_SECONDS,
and a leader stops writing well before that, counted from when it asked for its last renewal.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from queuety_operator.kube.cluster import ApiError, Cluster
from queuety_operator.planning.spec import Json

log = logging.getLogger("queuety.operator")

LEASE_SECONDS = 13
LEAD_SECONDS = 8
RENEW_SECONDS = 2
LOOK_SECONDS = 1

_REQUEST_SECONDS = 4


class Election:
    def __init__(self, cluster: Cluster, namespace: str, name: str, identity: str) -> None:
        self._cluster = cluster
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
        self._identity = identity
        self._seen: tuple[Json, float] | None = None  # the Lease's spec, and since when it has been so
        self._error: str | None = None
        cluster.leads_until = -math.inf

    async def run(self, on_change: Callable[[bool], None]) -> None:
        """Until it is cancelled. `on_change` is told whenever this operator gains or loses the lead."""
        leads = False
        while True:
            # A leader that has been frozen first ends its tasks, since all that they know is stale.
            if self._cluster.leads or not leads:
                await self._ask()
            if leads != self._cluster.leads:
                on_change(leads := not leads)
                log.info(
                    "This operator %s.", "leads" if leads else "has lost the lead, and is now the standby"
                )
            await asyncio.sleep(RENEW_SECONDS if leads else LOOK_SECONDS)

    async def resign(self) -> None:
        """So that a standby need not wait. The pools' tasks must have ended."""
        if self._cluster.leads:
            self._cluster.leads_until = -math.inf
            try:
                lease = await self._lease()
                if lease.get("spec", {}).get("holderIdentity") == self._identity:
                    await self._cluster.update_lease(self._path, lease, {"holderIdentity": None})
            except ApiError as error:
                self._note(error)

    @property
    def trouble(self) -> str | None:
        """Why this operator could not become the leader, if it had to."""
        return "it has not read the Lease yet" if self._seen is None and not self._error else self._error

    async def _lease(self) -> Json:
        """One that somebody has deleted comes back with its holder, who may still be leading."""
        holder = self._seen[0].get("holderIdentity") if self._seen else None
        return await self._cluster.lease(self._path, holder_if_new=holder)

    async def _ask(self) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                await self._try_to_lead()
            self._error = None
        except (ApiError, TimeoutError) as error:
            if time.monotonic() - began < LEAD_SECONDS:  # or this process was frozen, and the server is fine
                self._note(error)

    async def _try_to_lead(self) -> None:
        asked_at, lease = time.monotonic(), await self._lease()
        spec = lease.get("spec", {})
        if self._seen is None or self._seen[0] != spec:
            self._seen = spec, time.monotonic()
        holder, now = spec.get("holderIdentity"), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if holder and holder != self._identity and asked_at - self._seen[1] < LEASE_SECONDS:
            return
        ours: Json = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": now,
        }
        if holder != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        await self._cluster.update_lease(self._path, lease, ours)
        self._cluster.leads_until = asked_at + LEAD_SECONDS

    def _note(self, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
            return  # it has only lost a race
        if (text := str(error) or "the API server did not answer") != self._error:
            log.error("The Lease cannot be read or written: %s", text)
        self._error = text
