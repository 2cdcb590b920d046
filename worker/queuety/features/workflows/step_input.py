"""The state as a step gets it."""

from collections.abc import Callable, ItemsView, Iterator, ValuesView
from typing import Any, NamedTuple

import msgspec

from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.encryption.state import LISTS, decrypt
from queuety.features.workflows import progress
from queuety.features.workflows.plan import State
from queuety.features.workflows.sql import runs
from queuety.jobs import context, payloads
from queuety.jobs.context import Backend
from queuety.jobs.definition import Needless
from queuety.jobs.payloads import Fields, Payload
from queuety.jobs.payloads.shapes import Typed
from queuety.limits.gated import Blocked
from queuety.models import Reason

_STAGES_KEPT = 4
_SHARED_BYTES = 16 * 1024  # a smaller state is decoded for each item, into plain dicts
_MISSING: Any = object()


class _Shared(NamedTuple):
    """A large state, which no item may change."""

    fields: Fields
    state: State

    @classmethod
    def of(cls, packed: str) -> "_Shared":
        fields = payloads.unpack_fields(packed)
        return cls(fields, payloads.restored(fields))


class StepInput:
    """For one step. All items of a stage get the same input, so a worker fetches it once."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Backend | None, int, int], str | _Shared] = {}

    def state(self, payload: Payload, types: str | None) -> State:
        found, item = self._read(payload), _item(payload, types)
        if isinstance(found, str):
            return payloads.restored(payloads.unpack_fields(found) | item)
        state = LazyCopy(found.state, found.fields)
        state.update(payloads.restored(item))
        return state

    def fields(self, payload: Payload, types: str | None, taken_from: Callable[[Fields], Fields]) -> Fields:
        """For a job, which also finds the keys of its item there."""
        found, own = self._read(payload), _item(payload, types)
        if (item := own.get("item")) and isinstance(item.plain, dict):
            own.update(zip(item.plain, item.parts(), strict=True))
        if isinstance(found, str):
            return taken_from(payloads.unpack_fields(found) | own)
        return {name: _copy(each) for name, each in taken_from(found.fields | own).items()}

    def _read(self, payload: Payload) -> str | _Shared:
        attempt, run_id, is_item = context.attempt(), payload["run"], "index" in payload

        def step_input(db: Session) -> str:
            text = runs.step_input(db, run_id)
            return (
                payloads.pack_fields(_decrypted(payload, payloads.unpack_fields(text)))
                if LISTS in payload
                else text
            )

        def read(db: Session) -> str | _Shared:
            if attempt.in_failed_hook:
                return step_input(db)
            if (stage := progress.live_stage(db, run_id)) is None:
                raise Needless
            if not is_item:
                return step_input(db)
            if (found := self._kept.get(place := (attempt.backend, run_id, stage))) is None:
                text = step_input(db)
                found = _Shared.of(text) if len(text) > _SHARED_BYTES else text
                self._kept = dict([*self._kept.items(), (place, found)][-_STAGES_KEPT:])
            return found

        try:
            return attempt.transact(read)
        except NewerRelease:
            raise Blocked(Reason.NEWER_RELEASE, progress.NEWER_RUN_SECONDS) from None


def _item(payload: Payload, types: str | None) -> Fields:
    item = payloads.with_types({key: payload[key] for key in ("item", "index") if key in payload}, types)
    return _decrypted(payload, item)


def _decrypted(payload: Payload, fields: Fields) -> Fields:
    return decrypt(context.attempt().cipher.text_of, fields) if LISTS in payload else fields


class LazyCopy(dict[str, Any]):
    """Behaves as a deep copy of a dict. Each value is copied when it is first handed out.

    So the items of a `for_each` share a large state, and each pays only for what it reads.
    """

    __slots__ = ("_fields", "_shared")

    def __init__(self, shared: State, fields: Fields) -> None:
        """`shared` is what the `fields` restore to."""
        super().__init__(shared)
        self._shared = shared
        self._fields = fields

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if value is self._shared.get(key, _MISSING):
            value = self[key] = _copy(self._fields[key]).restored()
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


def _copy(stored: Typed) -> Typed:
    if not isinstance(stored.plain, dict | list):
        return stored
    return Typed(msgspec.json.decode(msgspec.json.encode(stored.plain)), stored.shape)
