"""One job, through its middleware, here and now."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from queuety.app import Queuety
from queuety.db.bridge import loop_hidden
from queuety.errors import UsageError
from queuety.features.durable.model import Waiting
from queuety.features.steps.checkpoints import HandedBack, is_only
from queuety.jobs import context, payloads, pipeline
from queuety.jobs.definition import Definition
from queuety.jobs.payloads import Payload
from queuety.jobs.payloads.instances import Instance
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.payloads.shapes import restored
from queuety.jobs.progress import Progress
from queuety.jobs.time_limits import Source, TimeLimits, borrowed_alarm
from queuety.limits.gated import Gated
from queuety.models import Claim, NewJob, Outcome
from queuety.testing.captures import Captured, CapturedPayload, _Recorder, _recording
from queuety.testing.checkpoints import Checkpoints, MemoryStore, give_up, stored
from queuety.testing.waits import MemoryWaits
from queuety.worker.execute.event_loop import EventLoop
from queuety.worker.execute.outcomes import judge
from queuety.worker.execute.task_scope import TaskFactory, TaskScope

_LOOK_SECONDS = 0.05

Stopping = bool | Callable[[], bool]


@dataclass(frozen=True, slots=True)
class Ran:
    """What happened in `run`.

    Attributes:
        returned: What the job returned.
        skipped: Whether a middleware did not call the job.
        progress: The job's last `report`.
        handed_back: Whether the job ended at a checkpoint because it was `stopping`.
        waited: The time that was skipped for its sleeps and timeouts.
    """

    returned: object
    skipped: bool
    progress: Progress | None = None
    handed_back: bool = False
    waited: timedelta = timedelta()


@dataclass(frozen=True, slots=True)
class _Setting:
    """What the job finds in `current_job()`."""

    attempt: int
    stopping: Stopping
    metadata: Mapping[str, object] | None
    batch_id: int | None
    checkpoints: Checkpoints
    signals: Mapping[str, object]
    children: Mapping[str, object]
    job_id: int = 1


@dataclass(frozen=True, slots=True)
class _Runner:
    """Where the job's code runs."""

    limits: TimeLimits
    scope: TaskScope
    finish: Callable[[object], object]


def run(
    app: Queuety,
    job: object,
    payload: Mapping[str, object] | None = None,
    *,
    attempt: int = 1,
    stopping: Stopping = False,
    metadata: Mapping[str, object] | None = None,
    batch_id: int | None = None,
    checkpoints: Checkpoints | None = None,
    signals: Mapping[str, object] | None = None,
    children: Mapping[str, object] | None = None,
) -> Ran:
    """Run one job with its middleware, with no database. Whatever the job raises is raised here.

    The payload is converted as in a worker. Rate limits, throttles and locks never block the job.
    Jobs that it dispatches are not stored; use `capture` to see them. An atomic job or step runs in the app's
    `transaction`, so that needs the app's database. A durable job runs to its end, again from its top
    after each wait, and no time passes.

    Args:
        app: The job's app.
        job: A job, given as for `app.dispatch`, or a workflow step.
        payload: The job's arguments, or the step's state.
        attempt: The value of `current_job().attempt`.
        stopping: The value of `current_job().stopping`, or a function that gives it each time.
        metadata: The value of `current_job().metadata`.
        batch_id: The value of `current_job().batch_id`.
        checkpoints: The job resumes from these, and saves to them.
        signals: The data of the signals that come, by name. A wait for any other times out.
        children: What its children return, by the name of the step; for `call_many` a list. An exception
            stands for a child that is buried. The children of other steps really run, once each.
    """
    setting = _Setting(
        attempt, stopping, metadata, batch_id, checkpoints or Checkpoints(), signals or {}, children or {}
    )
    with (
        borrowed_alarm(),
        loop_hidden(),
        closing(EventLoop()) as loop,
        _storing_nothing(app),
    ):
        limits, scope = TimeLimits(lambda _: None, by_alarm=True), TaskScope()
        return _run(
            app, job, payload, setting, _Runner(limits, scope, partial(loop.finish, scope, limits.lock))
        )


async def arun(
    app: Queuety,
    job: object,
    payload: Mapping[str, object] | None = None,
    *,
    attempt: int = 1,
    stopping: Stopping = False,
    metadata: Mapping[str, object] | None = None,
    batch_id: int | None = None,
    checkpoints: Checkpoints | None = None,
    signals: Mapping[str, object] | None = None,
    children: Mapping[str, object] | None = None,
) -> Ran:
    """The async form of `run`. An async job runs on the test's event loop, so it can use async fixtures.

    Middleware and plain jobs run in a thread, where a time limit is only noticed when they return.
    """
    setting = _Setting(
        attempt, stopping, metadata, batch_id, checkpoints or Checkpoints(), signals or {}, children or {}
    )
    loop, scope, limits = asyncio.get_running_loop(), TaskScope(), TimeLimits(lambda _: None, by_alarm=False)

    def finish(value: object) -> object:
        if not inspect.isawaitable(value):
            return value
        return asyncio.run_coroutine_threadsafe(scope.run(value), loop).result()

    def cancel(error: BaseException) -> bool:
        scope.cancel(error)
        return scope.task is not None

    if not isinstance(factory := loop.get_task_factory(), TaskFactory):
        loop.set_task_factory(TaskFactory(factory))
    with _storing_nothing(app):
        runner = _Runner(limits, scope, finish)
        running = loop.create_task(asyncio.to_thread(_run, app, job, payload, setting, runner))
        try:
            while not running.done():
                await asyncio.wait([running], timeout=_LOOK_SECONDS)
                limits.strike(time.monotonic(), cancel)
        finally:
            while not running.done():  # the caller was cancelled
                if cancel(asyncio.CancelledError()):
                    await asyncio.gather(running, return_exceptions=True)
                await asyncio.wait([running], timeout=_LOOK_SECONDS)
        return running.result()


def _arrival(definition: Definition, given: Mapping[str, object]) -> tuple[str, Payload, Arguments]:
    """The payload as it would be stored, as plain JSON, and as the job's arguments."""
    text, _, shapes = payloads.encode(given)
    plain = payloads.decode(text)
    if isinstance(given, CapturedPayload):
        fields = payloads.with_types(plain, given.types)
        given, shapes = {}, {name: each.shape for name, each in fields.items()} | dict(shapes)
    if isinstance(given, Instance):
        given.require_same_when_rebuilt(definition.parameters.checked(given, payloads.decode(text), shapes))
    if not definition.is_step:
        return text, plain, definition.parameters.checked(given, plain, shapes)
    payloads.pack(given, "state")  # raises for what a state may not hold
    return text, plain, {"state": {name: restored(each, shapes.get(name)) for name, each in plain.items()}}


def _run(
    app: Queuety, job: object, payload: Mapping[str, object] | None, setting: _Setting, runner: _Runner
) -> Ran:
    def run_child(job_id: int, child: NewJob) -> tuple[object, timedelta]:
        metadata, given = (
            payloads.decode(child.metadata or "{}"),
            CapturedPayload.of(child.payload, child.types),
        )
        own = _Setting(
            child.max_attempts, False, metadata, None, Checkpoints(), setting.signals, setting.children
        )
        ran = _run(app, child.handler, given, replace(own, job_id=setting.job_id + job_id), runner)
        return ran.returned, ran.waited

    waits = MemoryWaits(app, setting.checkpoints._history, setting.signals, setting.children, run_child)
    while True:
        ran = contextvars.copy_context().run(_run_once, app, job, payload, setting, runner, waits)
        if isinstance(ran, Ran):
            return replace(ran, waited=waits.waited)
        waits.skip_to_next(ran)


def _run_once(
    app: Queuety,
    job: object,
    payload: Mapping[str, object] | None,
    setting: _Setting,
    runner: _Runner,
    waits: MemoryWaits,
) -> Ran | tuple[int, ...]:
    """Or the waits that the job has left for. It must be called in a copy of the context variables."""
    name, given = app._identify(job, payload)
    if (definition := app._registry.find(name)) is None:
        raise UsageError(f"this app has no job {name}; import the module that defines it")
    text, plain, arguments = _arrival(definition, given)
    claim = Claim(
        setting.job_id,
        1,
        definition.queue,
        definition.name,
        text,
        setting.attempt,
        True,
        definition.group_for(arguments),
        0,
        metadata=payloads.encode_metadata(setting.metadata or {}),
        batch_id=setting.batch_id,
        nonce=setting.checkpoints._nonce,
    )
    outer = app._registry.middleware_around(definition)
    own_limit = definition.timeout is not None
    seconds = definition.timeout or 0 if own_limit else app._settings.max_execution_time
    is_stopping = setting.stopping if callable(setting.stopping) else partial(bool, setting.stopping)
    now = context.Attempt(
        *(claim, definition.name, None, runner.limits, runner.finish, is_stopping, app._transactions),
        *(app._registry.call_of, waits, runner.scope, plain),
    )
    now.checkpoint_store = MemoryStore(setting.checkpoints, is_stopping)
    now.keep_waits(now.keep_steps(stored(setting.checkpoints))).resume()
    now.environment = app._registry.environment
    context.enter(now)
    handed_back = False
    try:
        with (
            now.environment.on_thread(),
            runner.limits.limit(seconds, Source.OPTION if own_limit else Source.SETTING),
        ):
            pipeline.run(now, definition, arguments, outer, without=Gated)
        if not (now.waits and now.waits.result):
            definition.output(plain, now.returned)  # raises for what may not be stored
    except BaseException as error:
        if not ((handed_back := is_only(error, HandedBack)) or is_only(error, Waiting)):
            _undo_if_given_up(app, now, definition, setting.checkpoints, error)
            raise
    if now.waits and definition.is_async:
        runner.finish(now.waits.abandon())
    if now.waits and (waiting := now.waits.result) and not handed_back:
        return waiting.awaits
    return Ran(now.returned, now.began is None, Progress(*now.report) if now.report else None, handed_back)


def _undo_if_given_up(
    app: Queuety, now: context.Attempt, definition: Definition, kept: Checkpoints, error: BaseException
) -> None:
    result, recorder = judge(now, definition, error).result, app._dispatcher.recorder
    is_last = result.outcome is Outcome.FAILED and now.claim.attempt >= definition.max_attempts
    if recorder and (is_last or result.outcome in (Outcome.BURIED, Outcome.CANCELLED)):
        for undo in give_up(kept, result.blames):
            recorder.record_job(undo)


class _SharedRecorder(_Recorder):
    """Lasts until the last of several jobs that run side by side has ended."""

    def __init__(self, app: Queuety) -> None:
        super().__init__(Captured(app))
        self.jobs = 0
        self.recording = ExitStack()
        self.recording.enter_context(_recording(app, self))


@contextmanager
def _storing_nothing(app: Queuety) -> Iterator[None]:
    recorder = app._dispatcher.recorder or _SharedRecorder(app)
    if not isinstance(recorder, _SharedRecorder):  # the test's own `capture`
        yield
        return
    recorder.jobs += 1
    try:
        yield
    finally:
        recorder.jobs -= 1
        if not recorder.jobs:
            recorder.recording.close()
