"""Every exception that Queuety raises, and those that a job may raise to steer its own fate."""


class QueuetyError(Exception):
    """An expected error. Its message is one line that gives the cause and the cure."""


class UsageError(QueuetyError, ValueError):
    """An option, name or definition makes no sense."""


class SettingsError(UsageError):
    """A setting is missing or wrong."""


class PayloadError(UsageError):
    """A payload is not JSON, is past a limit, or does not fit its job."""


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
    """What `failed()` receives when the process that saw the real error is gone."""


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


class Bury(Exception):
    """Raise in a job or middleware to give up on it now, whatever attempts it has left."""

    def __init__(self, reason: str = "buried by the job") -> None:
        super().__init__(reason)
        self.reason = reason
