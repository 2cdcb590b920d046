"""Every exception that Queuety raises, and those that a job may raise to steer its own fate."""

from datetime import timedelta


class QueuetyError(Exception):
    """An expected error. Its message is one line that gives the cause and the cure."""


class UsageError(QueuetyError, ValueError):
    """An option, name or definition makes no sense."""


class SettingsError(UsageError):
    """A setting is missing or wrong."""


class PayloadError(UsageError):
    """A payload is not JSON, is past a limit, or does not fit its job."""


class Unstorable(UsageError):
    """A result, tag, metadata or report cannot be stored. Another attempt would do no better, so in a job
    this buries it."""


class NotFound(QueuetyError, LookupError):
    """No job, run, schedule or webhook goes by that id or name."""


class DatabaseError(QueuetyError):
    """The database refused something."""


class DatabaseUnavailable(DatabaseError):
    """The database cannot be reached or written now; trying again may help."""


class SchemaError(DatabaseError):
    """The tables are missing or older than this release."""


class NewerRelease(QueuetyError):
    """A newer release has stored something that this one cannot read, and so leaves alone."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} was stored by a newer release of Queuety; upgrade this one to use it")


class JobTimeout(Exception):
    """Raised inside a job that has passed its time limit."""


class JobFailed(Exception):
    """The job was buried. `result` raises it, and `failed()` gets it where the real error is gone."""


class JobCancelled(Exception):
    """The job was cancelled. It is raised inside the job, and by `result`."""


class RateLimitExceeded(RuntimeError):
    """`RateLimited(when_blocked="fail")` refused the job."""


class Throttled(RuntimeError):
    """`ThrottlesExceptions(when_blocked="fail")` refused the job."""


class LockHeld(RuntimeError):
    """`UniqueJob` or `WithoutOverlapping` with `when_blocked="fail"` refused the job."""


class Defer(Exception):
    """Raise in a job or middleware to run it again after `seconds`, at no cost in attempts."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class Retry(Exception):
    """Raise in a job to fail this attempt, and to have the next one `after` so many seconds."""

    def __init__(self, after: float | timedelta | None = None, message: str = "") -> None:
        super().__init__(message or "the job asked to be retried")
        self.after = after


class Bury(Exception):
    """Raise in a job or middleware to give up on it now, whatever attempts it has left."""

    def __init__(self, reason: str = "buried by the job") -> None:
        super().__init__(reason)
        self.reason = reason
