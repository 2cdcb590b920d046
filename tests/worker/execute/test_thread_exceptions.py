import gc
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import JobTimeout
from queuety.worker.execute.thread_exceptions import raise_in
from support.waiting import eventually


def test_a_thread_that_starts_to_log_after_it_was_found_safe_is_left_alone():
    idents, may_log, is_logging, may_end = [], threading.Event(), threading.Event(), threading.Event()

    class Slow(logging.Handler):
        def emit(self, record):
            is_logging.set()
            may_end.wait(30)

    def job():
        idents.append(threading.get_ident())
        may_log.wait(30)
        Slow().handle(logging.makeLogRecord({}))
        return "undisturbed"

    def move_on():
        may_log.set()
        return is_logging.wait(30)

    with ThreadPoolExecutor() as pool:
        ending = pool.submit(job)
        eventually(lambda: idents)
        while not may_log.is_set():
            assert not raise_in(idents[0], JobTimeout("late"), move_on)
        may_end.set()
    assert ending.result() == "undisturbed"


def test_a_thread_is_interrupted_only_when_it_is_meant():
    def job():
        try:
            running.set()
            for _ in range(30_000):
                time.sleep(0.001)
        except JobTimeout as error:
            caught.append(str(error))

    running, caught = threading.Event(), []
    thread = threading.Thread(target=job)
    thread.start()
    running.wait(30)
    assert not raise_in(thread.ident, JobTimeout("another job's"), lambda: False)
    eventually(lambda: raise_in(thread.ident, JobTimeout("its own")))
    thread.join()
    assert caught == ["its own"]


def test_a_thread_that_is_starting_another_is_left_alone():
    is_starting, may_go_on = threading.Event(), threading.Event()

    class SlowToStart(threading.Thread):
        def __hash__(self):  # `start` files the thread in a dict
            if threading.current_thread().name == "starter":
                is_starting.set()
                may_go_on.wait(30)
            return id(self)

    starter = threading.Thread(target=SlowToStart().start, name="starter")
    starter.start()
    assert is_starting.wait(30)
    raised = [raise_in(starter.ident, JobTimeout("late")) for _ in range(1000)]
    may_go_on.set()
    starter.join()
    assert not any(raised)


def test_raising_does_not_deadlock_with_the_garbage_collector():
    # Freeing a thread-local takes the interpreter's lock on its list of threads.
    program = """if True:
        import gc, threading, time
        from queuety.worker.execute.thread_exceptions import raise_in

        threads = [threading.Thread(target=time.sleep, args=[600], daemon=True) for _ in range(20)]
        for thread in threads:
            thread.start()
        gc.callbacks.append(lambda *_: threading.local())
        gc.set_threshold(1)
        while not raise_in(threads[0].ident, TimeoutError()):
            pass
        print(gc.isenabled())
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=30)
    assert done.stdout == "True\n", done.stderr


@pytest.fixture
def without_garbage_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_collector_that_the_app_turned_off_stays_off(without_garbage_collection):
    ended = threading.Thread()
    ended.start()
    ended.join()
    raise_in(ended.ident, JobTimeout("late"))
    assert not gc.isenabled()
