"""What goes on beside a scenario: a flow of jobs, and an app that needs its database."""

import threading
from contextlib import contextmanager

import pymysql


@contextmanager
def repeating(action, seconds):
    """Yields the list of what `action` has returned so far."""
    results, errors, stopped = [], [], threading.Event()

    def repeat():
        try:
            while not stopped.is_set():
                results.append(action())
                stopped.wait(seconds)
        except Exception as error:
            errors.append(error)

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield results
    finally:
        stopped.set()
        thread.join()
    if errors:
        raise errors[0]


def steady_flow(pool, per_second=5):
    """Of each of two handlers."""

    def dispatch():
        pool.app.dispatch("nap", {"seconds": 0.02})
        pool.app.dispatch("charge", {}, max_attempts=2)

    return repeating(dispatch, 1 / per_second)


def app_client(database):
    """It connects four times a second. Each result is whether it was let in."""

    def connect():
        login = {"user": database.user, "password": database.password, "ssl_disabled": True}
        try:
            pymysql.connect(host=database.server.host, port=database.server.port, **login).close()
        except pymysql.OperationalError:
            return False
        return True

    return repeating(connect, 0.25)
