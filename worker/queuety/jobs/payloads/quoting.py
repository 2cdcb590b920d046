"""A validator's words may quote the value that it refuses. No error of ours repeats an encrypted job's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from queuety.wording import shortened

are_values_secret = ContextVar("queuety_are_values_secret", default=False)


@contextmanager
def secret_values() -> Iterator[None]:
    token = are_values_secret.set(True)
    try:
        yield
    finally:
        are_values_secret.reset(token)


def quoted(error: Exception, most: int = 200) -> str:
    return (
        "the cause is left out, since the job is encrypted"
        if are_values_secret.get()
        else shortened(str(error), most)
    )
