"""The state as a step gets it."""

from collections.abc import ItemsView, Iterator, ValuesView
from typing import Any

import msgspec

from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.workflows import progress
from queuety.features.workflows.plan import State
from queuety.features.workflows.sql import runs
from queuety.jobs import context, payloads
from queuety.jobs.context import Backend
from queuety.jobs.definition import Needless
from queuety.jobs.payloads import Payload
from queuety.limits.gated import Blocked
from queuety.models import Reason

_STAGES_KEPT = 4
_SHARED_BYTES = 16 * 1024  # a smaller state is decoded for each item, into plain dicts
_MISSING: Any = object()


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
                return runs.step_input(db, run_id)
            if (found := self._kept.get(place := (attempt.backend, run_id, stage))) is None:
                text = runs.step_input(db, run_id)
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


class LazyCopy(dict[str, Any]):
    """Behaves as a deep copy of a dict. Each value is copied when it is first handed out.

    So the items of a `for_each` share a large state, and each pays only for what it reads.
    """

    __slots__ = ("_shared",)

    def __init__(self, shared: State) -> None:
        super().__init__(shared)
        self._shared = shared

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if value is self._shared.get(key, _MISSING):
            value = self[key] = _copy(value)
        return value

    def __iter__(self) -> Iterator[str]:
        # With this method here, `dict(state)` and `**state` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[type, tuple[State]]:
        return dict, (self.copy(),)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        self.get(key)
        return super().setdefault(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Any]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        self.copy()
        return super().values()

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        self.copy()
        return super().items()

    def copy(self) -> State:
        return {key: self[key] for key in self}


def _copy(value: object) -> object:
    return msgspec.json.decode(msgspec.json.encode(value)) if isinstance(value, dict | list) else value
