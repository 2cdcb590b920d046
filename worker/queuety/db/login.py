"""Asking the app's code for a login that changes, such as a token that expires."""

import contextvars
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue

from queuety.db.address import Address
from queuety.db.server_errors import Withheld
from queuety.errors import SettingsError
from queuety.models import OUR_THREADS

_LONGEST_WAIT = 30
_OUR_CODE = f"{Path(__file__).parents[1]}/"


class NoLogin(Withheld):
    """The app's code gave none. Like an outage that is retried, and becomes a problem if it lasts."""


def current(address: Address, seconds: float | None) -> Address:
    """The address for a new connection. Code that hangs is left behind, so that the caller can try again."""
    if (renew := address.renew) is None:
        return address
    answers: SimpleQueue[Address | str] = SimpleQueue()

    def ask() -> None:
        try:
            answers.put(renew())
        except BaseException as error:
            answers.put(without_secrets(error))

    _start(ask)
    try:
        answer = answers.get(timeout=(seconds := seconds or _LONGEST_WAIT))
    except Empty:
        answer = f"the code that gives it has not returned in {seconds:g} s; give that a shorter timeout"
    if isinstance(answer, str):
        raise NoLogin(f"cannot get the password for {address}: {answer}")
    return replace(answer, database=address.database, ssl_context=address.tls)


def without_secrets(error: BaseException) -> str:
    """The text of an error that is not ours may quote the password, or the secret that it is made from."""
    if isinstance(error, SettingsError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    apps = next((frame for frame in frames if not frame.filename.startswith(_OUR_CODE)), None)
    place = f" in {apps.filename}, line {apps.lineno}" if apps else ""
    return f"{type(error).__name__} was raised{place}; check the code that gives it"


def _start(function: Callable[[], None]) -> None:
    run, name = contextvars.copy_context().run, f"{OUR_THREADS}login"
    try:
        threading.Thread(target=run, args=[function], name=name, daemon=True).start()
    except RuntimeError:  # the process is exiting, or may have no more threads
        function()
