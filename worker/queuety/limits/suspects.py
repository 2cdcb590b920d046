"""Suspects: jobs that were running when their worker crashed or their pool was lost."""

from functools import cached_property

from queuety.db.session import Session
from queuety.limits.decisions import fits_company
from queuety.limits.sql import gates, usage
from queuety.models import Reason


class Suspects:
    """For one transaction. They run only beside other suspects in a worker, and only so many in a pool."""

    def __init__(self, db: Session, pool: str, company: list[int | None]) -> None:
        """`company` is that of `fits_company`, for this worker."""
        self.company = company
        self.needs_fresh_worker = False  # it has refused one that an empty worker of this pool could take
        self._db = db
        self._pool = pool

    def admit(self, max_neighbours: int | None) -> bool:
        """Whether a job may start here."""
        if max_neighbours is not None and not (
            self._in_pool is not None and fits_company(max_neighbours, self._in_pool)
        ):
            return False
        fits = fits_company(max_neighbours, self.company)
        self.needs_fresh_worker |= not fits
        return fits

    def grant(self, max_neighbours: int | None) -> None:
        if max_neighbours is not None or not self.company:
            self.company.append(max_neighbours)
        if max_neighbours is not None and self._in_pool is not None:
            self._in_pool.append(max_neighbours)

    @cached_property
    def _in_pool(self) -> list[int | None] | None:
        """None while another worker of the pool is deciding on one."""
        is_held = gates.try_hold(self._db, [gates.for_key(Reason.ISOLATION, self._pool)])
        return usage.suspects(self._db, self._pool) if is_held else None
