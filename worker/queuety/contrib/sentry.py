"""Reporting jobs' failures to Sentry."""

from collections.abc import Callable
from typing import Any

from queuety import Defer, JobCancelled, Queuety, Retry, current_job
from queuety.jobs.definition import Needless

try:
    import sentry_sdk
except ImportError as error:
    raise ImportError("reporting to Sentry needs its SDK; install queuety[sentry]") from error

_NO_FAILURES = (Defer, JobCancelled, Needless, Retry)


def instrument(app: Queuety) -> None:
    """Report each error that a job raises, with the job's id, handler, queue and attempt as tags.

    `Retry`, `Defer` and a cancel are not reported. Call `sentry_sdk.init` yourself.
    """
    if _flush not in app._registry.stop_hooks:
        app.on_worker_stop(_flush)
        app._registry.wrap_all(_Reporting())


class _Reporting:
    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        now = current_job()
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_transaction_name(now.handler, source="task")
            scope.set_tags(
                {f"job.{name}": getattr(now, name) for name in ("id", "handler", "queue", "attempt")}
            )
            try:
                return call_next(job)
            except Exception as error:
                if BaseExceptionGroup("", [error]).split(_NO_FAILURES)[1]:
                    sentry_sdk.capture_exception(error)
                raise


def _flush() -> None:
    """A worker runs no `atexit` function."""
    sentry_sdk.flush()
