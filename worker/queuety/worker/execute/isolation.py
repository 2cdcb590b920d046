"""What libraries keep in a context variable or for a thread, and one job would otherwise leave to the next.

Each attempt has a copy of the context variables, but that copies no object that they hold. Libraries are
recognised without importing them: an app that uses one has done that.
"""

import decimal
import logging
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from queuety.worker.execute import engines
from queuety.worker.execute.leftovers import Heap

log = logging.getLogger("queuety")

_current: ContextVar["Sessions | None"] = ContextVar("queuety_sessions", default=None)


class Isolation:
    """Around one attempt, in its own copy of the context variables."""

    __slots__ = ("_flask_context", "_sessions")

    def __init__(self, *, on_loop: bool = False) -> None:
        """The jobs that run `on_loop` all have one thread, so nothing there is any one's to clean up."""
        self._sessions = Sessions(None if on_loop else threading.get_ident())
        self._flask_context: Any = None

    def __enter__(self) -> None:
        decimal.setcontext(decimal.getcontext().copy())
        self._sessions.watch()
        if "sqlalchemy" in sys.modules:
            engines.follow_the_primary()
        flask: Any = sys.modules.get("flask")
        if flask and getattr(flask, "has_app_context", bool)():
            # One that was pushed at import or in a hook. Extensions keep their sessions by it.
            context = flask.current_app.app_context()
            vars(context.g).update(vars(flask.g._get_current_object()))
            context.push()
            self._flask_context = context

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if self._flask_context:
                self._flask_context.pop(error)
        except Exception:
            log.exception("the Flask app context of a job could not be torn down")
        self._sessions.roll_back()


class Sessions:
    """SQLAlchemy's. A scoped one is its thread's, and the next job there would commit what is left open."""

    __slots__ = ("_has_missed", "_open", "_thread")

    def __init__(self, thread: int | None) -> None:
        self._thread = thread
        self._has_missed = False
        self._open: list[tuple[Any, Any]] = []

    def watch(self) -> None:
        """From now on, in these context variables."""
        if "sqlalchemy.orm" in sys.modules:
            _watch_sessions()
            _current.set(self)
        else:
            self._has_missed = True

    def roll_back(self, *, detach: bool = False) -> None:
        """With `detach`, the objects that were loaded keep their values, as a hook's cache needs."""
        if self._has_missed and self._thread and "sqlalchemy.orm" in sys.modules:
            self._note_scoped_sessions()
        self._thread = None
        for session, transaction in self._open:
            try:
                if session.get_transaction() is not transaction:
                    continue
                if detach:
                    _abandon(session)
                else:
                    session.rollback()
            except Exception:
                log.exception("a transaction that was left open could not be rolled back")

    def note_transaction(self, session: Any, transaction: Any) -> None:
        if self._thread == threading.get_ident() and transaction.parent is None and not _is_async(session):
            still_open = [each for each in self._open if each[0].get_transaction() is each[1]]
            self._open = [*still_open, (session, transaction)]

    def _note_scoped_sessions(self) -> None:
        """This thread's, when SQLAlchemy was first imported after the watch should have begun."""
        import sqlalchemy.orm

        for scoped in Heap().of(sqlalchemy.orm.scoped_session):
            with suppress(Exception):  # its scope may be one that has ended, such as a Flask context
                if scoped.registry.has() and (transaction := scoped().get_transaction()):
                    self.note_transaction(scoped(), transaction)


def end_inherited_transactions() -> None:
    """In a new worker, those that began at import. Their connections are closed, so this may raise."""
    for session in list(getattr(sys.modules.get("sqlalchemy.orm.session"), "_sessions", {}).values()):
        with suppress(Exception):
            if session.in_transaction() and not _is_async(session):
                _abandon(session)


def _abandon(session: Any) -> None:
    """As `close`, which some sessions are set not to outlive. No job finds its objects, or their changes."""
    session.expunge_all()
    session.get_transaction().close()


def _is_async(session: Any) -> bool:
    async_session = getattr(sys.modules.get("sqlalchemy.ext.asyncio"), "async_session", None)
    return bool(async_session and async_session(session))


@cache  # so only once
def _watch_sessions() -> None:
    def note(session: Any, transaction: Any) -> None:
        if sessions := _current.get():
            sessions.note_transaction(session, transaction)

    import sqlalchemy.event  # which waits, should another thread still be importing it
    import sqlalchemy.orm

    sqlalchemy.event.listen(sqlalchemy.orm.Session, "after_transaction_create", note)
