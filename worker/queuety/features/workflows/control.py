"""`app.workflows`: looking at runs and steering them. None of it needs the workflow's code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from queuety import checks
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.features.encryption.keyring import Keyring
from queuety.features.workflows import steering
from queuety.features.workflows.plan import State
from queuety.features.workflows.progress import Signal, shown_state
from queuety.features.workflows.sql.runs import Status
from queuety.jobs import payloads


@dataclass(frozen=True, slots=True)
class WorkflowRun:
    """A snapshot of a workflow run.

    Attributes:
        id: The id that `Workflow.dispatch` returned.
        name: The workflow's name.
        status: `running`, `waiting`, `completed`, `failed` or `cancelled`.
        state: The state so far.
        error: Why the run failed, or None.
    """

    id: int
    name: str
    status: Status
    state: State
    error: str | None


class Workflows:
    """`app.workflows`: inspect, signal, cancel and retry runs. It does not need the workflow's code.

    Each method raises `NotFound` if the run is unknown, purged or not yet committed. One that changes a run
    joins the transaction on `connection`, and finds the runs that were dispatched there.
    """

    def __init__(self, transactions: Transactions, keyring: Keyring, catch_up: Callable[[], None]) -> None:
        self._transactions = transactions
        self._keyring = keyring
        self._catch_up = catch_up

    def get(self, run_id: int) -> WorkflowRun:
        """Return a run's status and state."""

        def read(db: Session) -> WorkflowRun:
            # The run comes first, so that the state is no older than the status.
            run = steering.require(db, checks.run_id(run_id))
            state = payloads.restored(payloads.unpack_fields(shown_state(db, run, self._keyring)))
            return WorkflowRun(run.id, run.name, run.status, state, run.error)

        self._catch_up()
        return self._transactions.database().run(read)

    def signal(
        self, run_id: int, name: str, data: Mapping[str, object] | None = None, *, connection: Any = None
    ) -> None:
        """Send a signal, whose `data` is merged into the state. It may come before the run waits for it.

        A repeated signal is ignored. One that the workflow never waits for raises `QueuetyError`.
        """
        text = payloads.pack({} if data is None else data, "signal's data")
        self._steer(run_id, Signal(checks.signal(name), text), connection)

    async def asignal(
        self, run_id: int, name: str, data: Mapping[str, object] | None = None, *, connection: Any = None
    ) -> None:
        """The async form of `signal`."""
        await self._transactions.call(self.signal, connection, run_id, name, data)

    def cancel(self, run_id: int, *, connection: Any = None) -> None:
        """Cancel a run permanently. Running steps finish, and what they return is dropped."""
        self._steer(run_id, None, connection)

    async def acancel(self, run_id: int, *, connection: Any = None) -> None:
        """The async form of `cancel`."""
        await self._transactions.call(self.cancel, connection, run_id)

    def retry(self, run_id: int, *, max_cost_units: int | None = None, connection: Any = None) -> None:
        """Resume a failed run from the step that failed. `max_cost_units` replaces its budget."""
        budget = None if max_cost_units is None else checks.max_cost_units(max_cost_units)
        self._steer(run_id, steering.Retry(budget), connection)

    async def aretry(self, run_id: int, *, max_cost_units: int | None = None, connection: Any = None) -> None:
        """The async form of `retry`."""
        await self._transactions.call(self.retry, connection, run_id, max_cost_units=max_cost_units)

    def _steer(self, run_id: int, order: steering.Order, connection: Any) -> None:
        run_id = checks.run_id(run_id)
        self._catch_up()
        if caller := self._transactions.joined(connection):
            steering.steer_after_commit(caller, run_id, order, self._keyring)
        else:
            self._transactions.database().transact(
                lambda db: steering.steer(db, run_id, order, self._keyring)
            )
