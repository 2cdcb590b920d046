"""Every exception that Queuety raises, and those that a job may raise to steer its own fate."""

from datetime import timedelta


class QueuetyError(Exception):
    """The base class of Queuety's own errors. The message is one line with the cause and the fix."""


class UsageError(QueuetyError, ValueError):
    """An option, name or job definition is not valid."""


class SettingsError(UsageError):
    """A setting is missing or wrong."""


class PayloadError(UsageError):
    """A payload is not JSON, is too large, or does not fit its job's arguments."""


class Unstorable(UsageError):
    """A result, tag, metadata or report cannot be stored. Another attempt would do no better, so in a job
    this buries it."""


class NotFound(QueuetyError, LookupError):
    """No job, batch, workflow run, schedule or webhook has that id or name."""


class DatabaseError(QueuetyError):
    """The database refused a statement or a login."""


class DatabaseUnavailable(DatabaseError):
    """The database cannot be reached or written now; trying again may help."""

    may_have_committed = False


class SchemaError(DatabaseError):
    """The tables are missing or older than this release."""


class NewerRelease(QueuetyError):
    """A newer release has stored something that this one cannot read, and so leaves alone."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} was stored by a newer release of Queuety; upgrade this one to use it")


class JobTimeout(Exception):
    """Raised inside a job that has passed its time limit."""


class JobFailed(Exception):
    """The job was buried, and the message has its error.

    `result` raises this. `failed()` gets it when the original exception is gone, as after a crash.
    """


class JobCancelled(Exception):
    """The job was cancelled. It is raised inside the job, and by `result`."""


class RateLimitExceeded(RuntimeError):
    """`RateLimited(when_blocked="fail")` refused the job."""


class Throttled(RuntimeError):
    """`ThrottlesExceptions(when_blocked="fail")` refused the job."""


class LockHeld(RuntimeError):
    """`UniqueJob` or `WithoutOverlapping` with `when_blocked="fail"` refused the job."""


class Defer(Exception):
    """Raise this in a job or middleware to run the job again after `seconds`. It uses up no attempt."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class Retry(Exception):
    """Raise this in a job to fail the attempt and choose when the next one starts.

    Args:
        after: The wait, in seconds or as a `timedelta`. The default is the job's backoff.
        message: The error to record for this attempt.
    """

    def __init__(self, after: float | timedelta | None = None, message: str = "") -> None:
        super().__init__(message or "the job asked to be retried")
        self.after = after


class Bury(Exception):
    """Raise this in a job or middleware to give up on the job now, even if it has attempts left."""

    def __init__(self, reason: str = "buried by the job") -> None:
        super().__init__(reason)
        self.reason = reason
