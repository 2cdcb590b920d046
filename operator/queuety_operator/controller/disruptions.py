"""A pool's PodDisruptionBudget. It can never be met, so it exists only while a pod needs it: AKS refuses to
upgrade a cluster that has such a budget."""

from queuety_operator.kube.cluster import ApiError, Cluster
from queuety_operator.planning.observation import Problem
from queuety_operator.planning.spec import Pool


class DisruptionBudget:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._state: tuple[bool, bool] | None = None  # whether the pool protects, and whether it is needed
        self.rejection: Problem | None = None

    def doubt(self) -> None:
        if self.rejection or self._state == (True, True):
            self._state = None

    async def keep(self, pool: Pool, *, protects: bool, is_needed: bool) -> None:
        """A pool whose budget is refused goes on without one. A dry run tells of that in advance."""
        if self._state == (protects, is_needed):
            return
        try:
            if is_needed or (protects and not (self._state and self._state[0])):
                await self._cluster.apply_budget(pool, dry_run=not is_needed)
                self.rejection = None
            if not is_needed:
                await self._cluster.delete_budget(pool)
        except ApiError as error:
            if not error.is_rejection:
                raise
            self.rejection = Problem("BudgetRejected", str(error)) if protects else None
        self._state = (protects, is_needed)
