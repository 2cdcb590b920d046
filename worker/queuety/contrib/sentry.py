"""Reporting jobs' failures to Sentry."""

from collections.abc import Callable
from functools import partial
from typing import Any

from queuety import Defer, JobCancelled, Queuety, Retry, current_job
from queuety.jobs import context
from queuety.jobs.definition import Needless
from queuety.jobs.error_masking import masker_for
from queuety.jobs.payloads.masking import masked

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
            scope.add_event_processor(partial(_without_secrets, context.attempt()))
            try:
                return call_next(job)
            except Exception as error:
                if BaseExceptionGroup("", [error]).split(_NO_FAILURES)[1]:
                    sentry_sdk.capture_exception(error)
                raise
            except SystemExit as error:
                if error.code:
                    sentry_sdk.capture_exception(error)
                raise


def _without_secrets(attempt: context.Attempt, event: Any, _: object) -> Any:
    """Sentry sends each frame's variables, which hold the job's arguments."""
    mask = masker_for(attempt)
    for error in event.get("exception", {}).get("values", ()):
        error["value"] = _throughout(mask, error.get("value"))
        for frame in error.get("stacktrace", {}).get("frames", ()):
            variables = frame.pop("vars", None)
            is_ours = (frame.get("module") or "").partition(".")[0] == "queuety"
            if variables and not (is_ours or attempt.cipher.is_encrypted):
                frame["vars"] = masked(_throughout(mask, variables))
    return event


def _throughout(mask: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _throughout(mask, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_throughout(mask, each) for each in value]
    return mask(value) if isinstance(value, str) else value


def _flush() -> None:
    """A worker runs no `atexit` function."""
    sentry_sdk.flush()
