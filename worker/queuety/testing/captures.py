"""Dispatches that are checked as ever, and then kept in a list. No database is needed."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from queuety.app import Queuety
from queuety.errors import UsageError
from queuety.features.workflows.builder import Workflow
from queuety.jobs import payloads
from queuety.jobs.payloads import Payload, opaque, packing
from queuety.loading import as_queuety
from queuety.models import NewJob, Priority, fold
from queuety.testing.stand_ins import in_memory


class CapturedPayload(dict[str, Any]):
    """Plain JSON that keeps its types, so that `run` gives the job what a worker would."""

    types: str | None = None

    @classmethod
    def of(cls, text: str, types: str | None) -> Self:
        payload = cls(opaque.without_content(payloads.decode(text)))
        payload.types = types
        return payload


@dataclass(frozen=True, slots=True)
class Dispatched:
    """One captured job, batch or workflow run. The payload is plain JSON; a run's is its first state."""

    id: int
    name: str
    payload: Payload  # as JSON has it
    queue: str | None = None
    priority: Priority = Priority.LOW
    delay: float = 0
    after: int | None = None
    tags: tuple[str, ...] = ()
    metadata: Payload = field(default_factory=dict)
    expires: float | datetime | None = None  # seconds, or a moment in UTC
    order_key: str | None = None
    batch_id: int | None = None


class Captured:
    """The dispatches that `capture` has recorded.

    Attributes:
        jobs (list[Dispatched]): The jobs, including the members of batches.
        runs (list[Dispatched]): The workflow runs.
        batches (list[Dispatched]): The batches.
    """

    def __init__(self, app: Queuety) -> None:
        self.jobs: list[Dispatched] = []
        self.runs: list[Dispatched] = []
        self.batches: list[Dispatched] = []  # their members are among the jobs
        self._app = app

    def of(self, job: object, /, **arguments: object) -> list[Dispatched]:
        """Return the dispatches of a job, a job's name or a workflow that have at least these arguments."""
        if isinstance(job, Workflow):
            name, dispatches, by_default = job.name, self.runs, set()
        else:
            name, own_arguments = self._app._identify(job, None)
            dispatches, arguments = self.jobs, {**own_arguments, **arguments}
            by_default = self._equal_to_defaults(name, arguments)
        wanted = payloads.decode(payloads.encode(arguments).text)

        def matches(payload: Payload) -> bool:
            return all(
                payload[k] == value if k in payload else k in by_default for k, value in wanted.items()
            )

        return [each for each in dispatches if fold(each.name) == fold(name) and matches(each.payload)]

    def assert_dispatched(self, job: object, /, **arguments: object) -> Dispatched:
        """Assert that exactly one dispatch matches, as for `of`, and return it."""
        return self._expect(1, job, arguments)[0]

    def assert_not_dispatched(self, job: object, /, **arguments: object) -> None:
        """Assert that no dispatch matches, as for `of`."""
        self._expect(0, job, arguments)

    def _equal_to_defaults(self, name: str, arguments: dict[str, object]) -> set[str]:
        """Also refuses a misspelt name, with which `assert_not_dispatched` would always pass."""
        registry = self._app._registry
        if definition := registry.find(name):
            defaults = definition.parameters.defaults(arguments)
            return {key for key, default in defaults.items() if default == arguments[key]}
        nearest = difflib.get_close_matches(name, [each.name for each in registry.own], 1, 0.75)
        if nearest and not any(fold(each.name) == fold(name) for each in self.jobs):
            raise UsageError(f"this app has no job {name}; did you mean {nearest[0]}?")
        return set()

    def _expect(self, number: int, job: object, arguments: dict[str, object]) -> list[Dispatched]:
        __tracebackhide__ = True
        if len(found := self.of(job, **arguments)) != number:
            everything = "".join(f"\n  {each.name} {each.payload}" for each in self.jobs + self.runs)
            raise AssertionError(
                f"{job!r}{f' with {arguments}' if arguments else ''} was dispatched {len(found)} times,"
                f" not {number}. All dispatches:{everything or ' none'}"
            )
        return found


class _Recorder:
    def __init__(self, captured: Captured) -> None:
        self._captured = captured
        self._unique: dict[str, int] = {}

    def record_job(self, job: NewJob) -> int:
        jobs, keyring = self._captured.jobs, self._captured._app._registry.keyring
        job = keyring.with_digests(job)
        earlier = next((self._unique[key] for key in job.unique_keys if key in self._unique), None)
        if earlier and job.debounce_max is None:
            return earlier
        job_id = earlier or len(jobs) + 1
        self._unique |= dict.fromkeys(job.unique_keys, job_id)
        delay = max(0, (job.at - datetime.now(UTC)).total_seconds()) if job.at else job.delay
        # A debounced dispatch takes the place of the one before it.
        jobs[job_id - 1 : job_id] = [
            Dispatched(
                *(
                    job_id,
                    job.handler,
                    CapturedPayload.of(*keyring.payload_of(job.payload, job.types)),
                    job.queue,
                    job.priority,
                    delay,
                    job.after,
                ),
                *(job.tags, payloads.decode(job.metadata or "{}"), job.expires, job.order_key, job.batch_id),
            )
        ]
        return job_id

    def record_run(self, workflow: str, state: str) -> int:
        runs = self._captured.runs
        runs.append(Dispatched(len(runs) + 1, workflow, CapturedPayload.of(*packing.unpack(state))))
        return len(runs)

    def record_batch(self, name: str) -> int:
        batches = self._captured.batches
        batches.append(Dispatched(len(batches) + 1, name, {}))
        return len(batches)


@contextmanager
def capture(app: Queuety) -> Iterator[Captured]:
    """Record the app's dispatches in a `with` block, instead of storing them. It needs no database.

    Payloads are checked as in a real dispatch. The pytest fixture `dispatched` does the same.
    """
    app = as_queuety(app)
    with _recording(app, _Recorder(captured := Captured(app))):
        yield captured


@contextmanager
def _recording(app: Queuety, recorder: _Recorder) -> Iterator[None]:
    dispatcher = app._dispatcher
    before, dispatcher.recorder = dispatcher.recorder, recorder
    try:
        with app._registry.keyring.with_any_key(), in_memory(app, recorder):
            yield
    finally:
        dispatcher.recorder = before
