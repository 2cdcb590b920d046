"""Concurrency groups and cost budgets. What counts against them is the running jobs themselves."""

from collections.abc import Collection

from queuety.db.session import Session
from queuety.jobs.sql.lanes import Head
from queuety.limits import decisions
from queuety.limits.decisions import Shared
from queuety.limits.sql import gates, usage
from queuety.limits.sql.gates import FirstInLine
from queuety.models import Budgets, Limits, Reason, Usage


class ConcurrencyLimiter:
    """For one transaction. A gate that refuses a job stays shut to the later ones: first in, first out.

    Names are taken as they are spelt. The server gives a transaction each gate under one spelling, and counts
    all spellings for that one.
    """

    def __init__(self, db: Session, budgets: Budgets) -> None:
        self._db = db
        self._budgets = budgets
        self._shut: dict[str, Reason] = {}
        self._glimpsed: dict[str, int] | None = None
        # Exact, for the gates that were held when they were counted.
        self._jobs: dict[str, int] = {}
        self._cost: dict[str, int] = {}
        self._queue_cost = 0
        self._first_in_line: dict[str, FirstInLine] = {}

    def gates_of(self, queue: str, limits: Limits) -> list[str]:
        """The same for every row of a lane."""
        found = [gates.for_queue(queue)] if self._budgets.of_queue(queue) is not None else []
        return [*found, gates.for_group(limits.group)] if limits.group else found

    def limits_nothing(self, queue: str, limits: Limits) -> bool:
        """Whether any number of this lane's jobs may run at once."""
        budgets = self._budgets
        return not limits.limit and budgets.of_queue(queue) is None and budgets.of_group(limits.group) is None

    def shut(self, queue: str, limits: Limits) -> Reason | None:
        """Why a gate of this job has refused an earlier one."""
        for gate in self.gates_of(queue, limits) if self._shut else ():
            if reason := self._shut.get(gate):
                return reason
        return None

    def glimpse(self, limits: Limits) -> int | None:
        """The room in the job's group, read with no lock, so that idle workers leave a full group alone."""
        if not (limits.group and limits.limit):
            return None
        group = limits.group
        if group in self._jobs:
            return limits.limit - self._jobs[group]
        if self._glimpsed is None:
            self._glimpsed = usage.running_by_group(self._db)
        return limits.limit - self._glimpsed.get(group, 0)

    def count(self, queue: str, groups: Collection[str]) -> None:
        """Read what runs in the queue and these groups. That is exact for those whose gates are held."""
        budgeted = [gates.for_group(name) for name in groups if self._budgets.of_group(name) is not None]
        if self._budgets.of_queue(queue) is not None:
            budgeted.append(gates.for_queue(queue))
        first_in_line = gates.first_in_line(self._db, budgeted) if budgeted else dict
        names = list(groups) or [""]
        for name, used in zip(names, usage.of_groups(self._db, queue, names), strict=True):
            self._jobs[name], self._cost[name] = used.group_jobs, used.group_cost
            self._queue_cost = used.queue_cost
        self._first_in_line = first_in_line()

    def refusal(self, job: Head, limits: Limits, *, fair: bool) -> Reason | None:
        """The exact answer, for a job whose queue and group have been counted."""
        if reason := self.shut(job.queue, limits):
            return reason
        group, queue = limits.group or "", job.queue
        group_budget, queue_budget = self._budgets.of_group(group), self._budgets.of_queue(queue)
        used = Usage(self._jobs.get(group, 0), self._cost.get(group, 0), self._queue_cost)
        exhausted = decisions.exhausted(limits, used, group_budget, queue_budget)
        if exhausted is Shared.GROUP_LIMIT:
            return self._refuse(gates.for_group(group), Reason.CONCURRENCY)
        for gate, budget, shared in (
            (gates.for_group(group), group_budget, Shared.GROUP_BUDGET),
            (gates.for_queue(queue), queue_budget, Shared.QUEUE_BUDGET),
        ):
            if budget is None:
                continue
            # That is kept in the database, for workers that cannot see this job from where they look.
            first = self._first_in_line.get(gate)
            if first and _goes_first(first, job, limits, fair=fair):
                return Reason.BUDGET
            if exhausted is shared:
                gates.put_first_in_line(self._db, gate, job.id)
                return self._refuse(gate, Reason.BUDGET)
        return None

    def grant(self, job: Head, limits: Limits) -> None:
        self._queue_cost += limits.cost
        if (group := limits.group) and group in self._jobs:
            self._jobs[group] += 1
            self._cost[group] += limits.cost
        if self._first_in_line:
            self._first_in_line = {
                gate: first for gate, first in self._first_in_line.items() if first.id != job.id
            }

    def _refuse(self, gate: str, reason: Reason) -> Reason:
        self._shut[gate] = reason
        return reason


def _goes_first(waiting: FirstInLine, job: Head, limits: Limits, *, fair: bool) -> bool:
    """Age gives no right among fair jobs. One only stands back for a dearer job, which it could starve."""
    if waiting.priority != job.priority:
        return waiting.priority > job.priority
    if fair:
        return waiting.id != job.id and waiting.cost > limits.cost
    return waiting.position < job.position
