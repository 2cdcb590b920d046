"""The verdict of `queuety status` on a database, shared out among its pools for their metrics."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from queuety.admin import overview
from queuety.admin.health import Cause, Concern, verdict
from queuety.db.server_errors import Denied
from queuety.db.session import Session
from queuety.models import fold
from queuety_operator.planning.spec import PoolName


class Scope(NamedTuple):
    """A pool's queues and handlers, by folded name."""

    queues: frozenset[str]
    handlers: frozenset[str]


class Series(NamedTuple):
    pool: PoolName
    cause: Cause
    handler: str  # only of one that fails, since a job may have any name


def read(db: Session, stale_timeout: float) -> list[Concern]:
    with suppress(Denied):
        return verdict(overview.of_database(db, stale_timeout))
    return [Concern(Cause.UNCHECKED, "The operator's login lacks a grant")]


def count(concerns: Iterable[Concern], pools: Mapping[PoolName, Scope]) -> Counter[Series]:
    """Each goes to the first pool that it is about, or else to the first of all, which has every series."""
    first = next(iter(pools))
    found = Counter({Series(first, cause, ""): 0 for cause in Cause})
    for each in concerns:
        queues = {fold(name) for name in (*each.queues, each.query.get("queue", ""))}
        handler = (each.handler or "") if each.cause is Cause.FAILING else ""
        owners = (name for name, own in pools.items() if queues & own.queues or fold(handler) in own.handlers)
        found[Series(next(owners, first), each.cause, handler)] += 1
    return found
