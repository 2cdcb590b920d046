"""The state as a step gets it."""

from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.jobs import context, payloads
from queuety.jobs.context import Backend
from queuety.jobs.definition import Needless
from queuety.jobs.payloads import Payload
from queuety.middleware.gated import Blocked
from queuety.models import Reason
from queuety.storage import workflows
from queuety.workflows import progress
from queuety.workflows.lazy_copy import LazyCopy
from queuety.workflows.plan import State

_STAGES_KEPT = 4
_SHARED_BYTES = 16 * 1024  # a smaller state is decoded for each item, into plain dicts


class StepInput:
    """For one step. All items of a stage get the same input, so a worker fetches it once."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Backend | None, int, int], str | State] = {}

    def read(self, run_id: int, payload: Payload) -> State:
        attempt = context.attempt()
        item: State = {key: payload[key] for key in ("item", "index") if key in payload}

        def read(db: Session) -> str | State:
            if (stage := progress.live_stage(db, run_id)) is None and not attempt.in_failed_hook:
                raise Needless
            if stage is None or attempt.in_failed_hook or not item:
                return workflows.step_input(db, run_id)
            if (found := self._kept.get(place := (attempt.backend, run_id, stage))) is None:
                text = workflows.step_input(db, run_id)
                found = payloads.decode(text) if len(text) > _SHARED_BYTES else text
                self._kept = dict([*self._kept.items(), (place, found)][-_STAGES_KEPT:])
            return found

        try:
            found = attempt.transact(read)
        except NewerRelease:
            raise Blocked(Reason.NEWER_RELEASE, progress.NEWER_RUN_SECONDS) from None
        state = payloads.decode(found) if isinstance(found, str) else LazyCopy(found)
        state.update(item)
        return state
