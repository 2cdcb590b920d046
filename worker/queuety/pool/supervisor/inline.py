"""A worker in the caller's own process, with threads in place of a maintainer."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from queuety import checks
from queuety.db.bridge import loop_hidden
from queuety.jobs.time_limits import Interrupted, borrowed_alarm
from queuety.pool.context import Mode, PoolContext, PoolOptions
from queuety.pool.maintenance.maintainer import Maintainer
from queuety.pool.reporting import keep_logging
from queuety.pool.shared_state.workers import Status
from queuety.worker import process


class Worker:
    """A worker in the calling process, as `app.worker()` returns it. It suits tests and scripts.

    It claims jobs one by one, and cannot kill a job that hangs. It renews its lease from a thread, so a job
    that holds the GIL for too long loses its claim.
    """

    def __init__(self, make_context: Callable[[PoolOptions], PoolContext], concurrency: int) -> None:
        self._make_context = make_context
        self._concurrency = checks.concurrency(concurrency)
        self._context: PoolContext | None = None
        self._stopped = False

    def run(self, queues: str | Iterable[str] = "default") -> int:
        """Run jobs until `stop`, `WORKER_MAX_JOBS` or `WORKER_MAX_MEMORY`, and return how many ran."""
        return self._work(queues, Mode.SERVE)

    def flush(self, queues: str | Iterable[str] = "default") -> int:
        """Run all jobs that can run now, and return how many ran."""
        return self._work(queues, Mode.FLUSH)

    def stop(self) -> None:
        """Let the running jobs finish, and end `run`. Call it from any thread. It cannot be undone."""
        self._stopped = True
        if self._context:
            self._context.flags.draining = True

    def _work(self, queues: str | Iterable[str], mode: Mode) -> int:
        keep_logging()
        options = PoolOptions(checks.queues(queues), mode, concurrency=self._concurrency, supervised=False)
        self._context = context = self._make_context(options)
        context.flags.draining |= self._stopped
        maintainer = Maintainer(context)
        with closing(context.shared.wakeup), _draining_on_signals(context), borrowed_alarm():
            maintainer.open()
            upkeep = threading.Thread(target=maintainer.keep, name="queuety-maintainer", daemon=True)
            upkeep.start()
            context.shared.workers[0].status = Status.LIVE
            try:
                with loop_hidden():  # that of an async test or a notebook
                    process.work(context, 0)
            finally:
                context.flags.closing = True
                upkeep.join()
        return context.runs


@contextmanager
def _draining_on_signals(context: PoolContext) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    flags, worker = context.flags, context.shared.workers[0]

    def drain(*_: object) -> None:
        if not flags.draining:
            flags.draining = True
        elif flags.interrupting or not any(claim.is_running for claim in worker.claims()):
            raise KeyboardInterrupt
        elif context.options.concurrency == 1:
            raise Interrupted
        else:
            flags.interrupting = True

    before = {number: signal.signal(number, drain) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
