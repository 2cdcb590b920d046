"""Putting a worker together, and running it between the app's hooks."""

import contextvars
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

from queuety.db.database import Database
from queuety.db.primary import Moves
from queuety.db.timeouts import Timeouts
from queuety.errors import SettingsError
from queuety.features.steps.atomic import Trial
from queuety.jobs.registry import Registry
from queuety.limits.resources.memory import ProcessMemory
from queuety.pool.context import PoolContext
from queuety.pool.reporting import keep_logging
from queuety.worker.execute.event_loop import EventLoop, ThreadedEventLoop
from queuety.worker.execute.executor import ConcurrentExecutor, Executor
from queuety.worker.execute.interrupter import Interrupter
from queuety.worker.execute.isolation import Sessions, end_inherited_transactions
from queuety.worker.execute.progress_writer import ProgressWriter
from queuety.worker.execute.slots import SlotRunner
from queuety.worker.execute.task_scope import TaskScope
from queuety.worker.loop import Worker
from queuety.worker.slot_table import SlotTable

log = logging.getLogger("queuety")

# With the worker's own and that of the middleware, this makes four.
_DISPATCH_CONNECTIONS = 2


def work(context: PoolContext, place: int) -> None:
    """Be the worker numbered `place`, until it is time to end."""
    state, concurrency = context.shared.workers[place], context.options.concurrency
    with ExitStack() as stack:
        loop = stack.enter_context(
            closing(ThreadedEventLoop(concurrency) if concurrency > 1 else EventLoop())
        )
        database = stack.enter_context(_database_for_jobs(context)) if concurrency > 1 else context.database
        Moves.of_worker = context.database.moves
        if context.options.supervised:
            context.app_database.outlast_switches()  # a job's time limit ends that wait
        if context.options.supervised and concurrency == 1:
            end_inherited_transactions()
        variables = stack.enter_context(_hooks(context.registry, loop, is_jobs_thread=concurrency == 1))
        variables.copy().run(_try_transactions, context, loop)
        state.started_up = True
        memory = ProcessMemory()
        progress_writer = stack.enter_context(closing(ProgressWriter(database)))
        runner = stack.enter_context(
            closing(SlotRunner(context, place, database, loop, memory, progress_writer, variables))
        )
        slots = SlotTable(state, context.shared.profile)
        executor = Executor(runner, slots)
        if isinstance(loop, ThreadedEventLoop):
            executor = ConcurrentExecutor(
                runner, slots, loop, Interrupter(state, context.flags, loop, slots.held)
            )
        Worker(context, place, runner, stack.enter_context(closing(executor)), slots, memory).run()


def _try_transactions(context: PoolContext, loop: EventLoop) -> None:
    """Once for each pool: refuse to start where atomic jobs could not keep their promise."""
    registry, flags = context.registry, context.flags
    if flags.has_tried_transactions or not registry.transactions.joins:
        return
    try:
        for is_async in {job.is_async for job in context.jobs if job.atomic}:
            trial = Trial(registry.transactions)
            with registry.environment.on_thread():
                loop.finish(TaskScope(), nullcontext(), (trial.arun if is_async else trial.run)())
    except SettingsError as error:
        if not context.options.supervised:
            raise
        flags.fatal = str(error).encode()[:1999]
        os._exit(0)
    flags.has_tried_transactions = True


@contextmanager
def _database_for_jobs(context: PoolContext) -> Iterator[Database]:
    """However many jobs run, they share a few connections, and leave the worker its own."""
    database = context.database.with_timeouts(
        Timeouts.within_lease(context.settings.worker_lease), pipelined=True
    )
    database.limit_connections(1)
    context.app_database.limit_connections(_DISPATCH_CONNECTIONS)
    try:
        yield database
    finally:
        context.app_database.limit_connections(None)
        database.close()


@contextmanager
def _hooks(registry: Registry, loop: EventLoop, *, is_jobs_thread: bool) -> Iterator[contextvars.Context]:
    """Gives the context variables as the start hooks have left them."""
    variables, sessions = (
        contextvars.copy_context(),
        Sessions(threading.get_ident() if is_jobs_thread else None),
    )
    try:
        for hook in registry.start_hooks:
            variables.run(sessions.watch)
            loop.call_hook(hook, variables)
    finally:
        sessions.roll_back(detach=True)
        keep_logging()
    try:
        yield variables
    finally:
        for hook in reversed(registry.stop_hooks):
            try:
                loop.call_hook(hook, variables)
            except Exception:
                log.exception("an on_worker_stop hook raised an error")
