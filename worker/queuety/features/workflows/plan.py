"""A plan as a run stores it: stages, each of which says what jobs it needs and how their outputs merge."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from queuety.errors import NewerRelease, PayloadError
from queuety.features.encryption.state import LISTS, without_types_of
from queuety.features.workflows.sql.runs import TIMER
from queuety.jobs.payloads import Fields, packing
from queuety.jobs.payloads.masking import ITEM_OF, looks_secret
from queuety.jobs.payloads.shapes import Typed
from queuety.models import Limits, NewJob, Priority
from queuety.wording import in_units

MAX_STATE_BYTES = 4 * 1024 * 1024
MAX_ITEMS = 20_000
MAX_STEPS = 1000

State = dict[str, Any]  # as the app's code sees it. The stages move it as it is stored.


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    """A step, with the options that it had when the run started."""

    handler: str
    queue: str
    priority: Priority
    max_attempts: int
    limits: Limits
    has_failed_hook: bool
    metadata: str | None = None  # the run's
    encrypted: tuple[str, ...] | None = None  # if the run is: the names of the lists that its stages split

    def job(self, run_id: int, index: int = 0, item: Typed | None = None, of: str = "") -> NewJob:
        payload: dict[str, object] = {"run": run_id} | ({"index": index, "item": item.plain} if item else {})
        payload |= {ITEM_OF: of} if looks_secret(of) else {}
        payload |= {} if self.encrypted is None else {LISTS: self.encrypted}
        return NewJob(
            *(self.handler, json.dumps(payload), self.queue),
            *(self.priority, self.max_attempts, self.limits),
            checked=True,
            has_failed_hook=self.has_failed_hook,
            run_id=run_id,
            metadata=self.metadata,
            is_encrypted=self.encrypted is not None,
            types=packing.dump_types(payload, {"item": item.shape}) if item and item.shape else None,
        )


class Steps(msgspec.Struct, frozen=True, tag="steps"):
    """One step, or several at once."""

    calls: tuple[Call, ...]

    def jobs(self, run_id: int, state: Fields) -> list[NewJob]:
        return [call.job(run_id) for call in self.calls]

    def cost(self, parts: int) -> int:
        return sum(call.limits.cost for call in self.calls)

    def merge(self, state: Fields, outputs: Sequence[Fields]) -> Fields:
        return state | {key: value for output in outputs for key, value in output.items()}

    def part_name(self, number: int) -> str:
        return f"step {self.calls[number].handler}"

    def __str__(self) -> str:
        return " + ".join(call.handler for call in self.calls)


class ForEach(msgspec.Struct, frozen=True, tag="for_each", omit_defaults=True):
    key: str
    call: Call
    into: str | None
    continues: bool = False  # past an item that is buried, cancelled or deleted
    errors_into: str | None = None

    def jobs(self, run_id: int, state: Fields) -> list[NewJob]:
        listed = state.get(self.key)
        if listed is None or not isinstance(listed.plain, list):
            kind = (
                type(listed.restored()).__name__
                if listed and self.call.encrypted is None
                else "value of another kind"
            )
            found = f"a {kind}" if listed else "nothing"
            raise PayloadError(f"for_each needs a list in state[{self.key!r}], and found {found}")
        items = listed.parts()
        if len(items) > MAX_ITEMS:
            raise PayloadError(
                f"state[{self.key!r}] has {len(items):,} items, past the limit of {MAX_ITEMS:,};"
                " make each item a batch"
            )
        return [self.call.job(run_id, index, item, self.key) for index, item in enumerate(items)]

    def cost(self, parts: int) -> int:
        return self.call.limits.cost * parts

    def merge(self, state: Fields, outputs: Sequence[Fields]) -> Fields:
        merged = {}
        if self.into:
            merged[self.into] = Typed.of_list([output.get("result", Typed(None)) for output in outputs])
        if self.errors_into:
            errors = [
                Typed.of_dict({"index": Typed(index), "item": item, **output})
                for index, (item, output) in enumerate(zip(state[self.key].parts(), outputs, strict=True))
                if "error" in output
            ]
            merged[self.errors_into] = Typed.of_list(errors)
        return without_types_of(merged, state) | merged

    def part_name(self, number: int) -> str:
        return f"step {self.call.handler} for item {number}"

    def __str__(self) -> str:
        into = f", into {self.into}" if self.into else ""
        return f"{self.call.handler} for each of {self.key}{into}{', going on past errors' * self.continues}"


class Wait(msgspec.Struct, frozen=True, tag="wait"):
    """For a signal, for a time, or for a signal within a time. The time is kept by a delayed job."""

    signal: str | None
    seconds: float | None
    queue: str = "default"

    def jobs(self, run_id: int, state: Fields) -> list[NewJob]:
        if self.seconds is None:
            return []
        payload = json.dumps({"run": run_id} | ({"signal": self.signal} if self.signal else {}))
        return [NewJob(TIMER, payload, self.queue, Priority.HIGH, 10, delay=self.seconds, run_id=run_id)]

    def cost(self, parts: int) -> int:
        return 0

    def merge(self, state: Fields, outputs: Sequence[Fields]) -> Fields:
        return state | outputs[0]

    def part_name(self, number: int) -> str:
        return "the timer"

    def __str__(self) -> str:
        return self.described(lambda seconds: f"{seconds:.10g} s")

    def described(self, length: Callable[[float], str]) -> str:
        if self.signal is None:
            return f"delay of {length(self.seconds or 0)}"
        return f"wait for signal {self.signal}" + (
            "" if self.seconds is None else f", up to {length(self.seconds)}"
        )


def length(seconds: float) -> str:
    return f"{seconds:g} s" if seconds < 120 else " ".join(f"{n} {unit}" for n, unit in in_units(seconds))


Stage = Steps | ForEach | Wait


class _Encrypted(msgspec.Struct):
    encrypted: list[Stage]


_DECODER = msgspec.json.Decoder[list[Stage] | _Encrypted](list[Stage] | _Encrypted)


def calls(stage: Stage) -> tuple[Call, ...]:
    return stage.calls if isinstance(stage, Steps) else (stage.call,) if isinstance(stage, ForEach) else ()


def encrypted_lists(stages: Sequence[Stage]) -> tuple[str, ...] | None:
    """None unless a step is encrypted. The whole run then is, since its steps share their state."""
    if all(call.encrypted is None for stage in stages for call in calls(stage)):
        return None
    return tuple(stage.key for stage in stages if isinstance(stage, ForEach))


def encode(stages: Sequence[Stage]) -> str:
    """An encrypted run's has another form, so that a release which cannot decrypt leaves it waiting."""
    plan = stages if encrypted_lists(stages) is None else _Encrypted(list(stages))
    return json.dumps(msgspec.to_builtins(plan))  # ASCII, for a caller's connection


def decode(text: str) -> list[Stage]:
    try:
        plan = _DECODER.decode(text)
    except msgspec.DecodeError as error:
        raise NewerRelease(f"the plan of this workflow run ({error})") from None
    return plan.encrypted if isinstance(plan, _Encrypted) else plan
