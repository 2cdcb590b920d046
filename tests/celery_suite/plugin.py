import inspect
import logging
import os
import subprocess
import sys
import threading
import zlib
from contextlib import closing

import pytest

from queuety import loading
from queuety.db import migrations
from queuety.db.address import Address
from queuety.db.database import Database
from support import servers
from support.redis import redis_server
from support.waiting import eventually
from tests.celery_suite.exceptions import EXCEPTIONS, FOR_RABBITMQ
from tests.celery_suite.settings import SETTINGS

_OF_THE_WORKER = ("task_received", "worker_state", "_SignalRecorder")


def pytest_addoption(parser):
    parser.addoption(
        "--listeners", action="store_true", help="run the tests that listen in their own process"
    )
    parser.addoption("--one-in", type=int, default=1, help="run only one in so many, always the same")
    parser.addoption("--on-redis", action="store_true", help="run Celery's own worker on Redis, to compare")


def pytest_load_initial_conftests(early_config):
    if not early_config.known_args_namespace.on_redis:
        os.environ |= {"TEST_BROKER": SETTINGS["broker_url"], "TEST_BACKEND": SETTINGS["result_backend"]}
        sys.modules["celery.contrib.pytest"].celery_session_worker = worker  # the suite imports it next


def pytest_collection_modifyitems(config, items):
    if config.getoption("on_redis"):
        return
    items[:] = [
        item
        for item in items
        if _listens(item) == config.getoption("listeners")
        and zlib.crc32(item.name.encode()) % config.getoption("one_in") == 0
    ]
    for item in items:
        item.own_markers = [mark for mark in item.own_markers if mark.name != "flaky"]  # no second chances
        if reason := EXCEPTIONS.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
        elif item.originalname == FOR_RABBITMQ:
            item.add_marker(pytest.mark.skip("it needs RabbitMQ"))


def _listens(item):
    """For a signal of the worker's, its log or its state."""
    source = inspect.getsource(item.function)
    return "caplog" in item.fixturenames or any(word in source for word in _OF_THE_WORKER)


@pytest.fixture(scope="session", autouse=True)
def servers_of_the_runner(pytestconfig, celery_config):
    with redis_server() as port, servers.disposable() as server:
        os.environ |= {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(port), "QUEUETY_DATABASE_URL": server.url}
        with closing(Database(Address.parse(server.url), "queuety_")) as database:
            migrations.migrate(database, take_over=False)
        on_redis = dict.fromkeys(("broker_url", "result_backend"), f"redis://127.0.0.1:{port}")
        celery_config.update(on_redis if pytestconfig.getoption("on_redis") else SETTINGS)
        yield


@pytest.fixture(scope="session", autouse=True)
def worker_from_the_start(servers_of_the_runner, celery_session_worker):
    """Some of the tests count on an earlier one to have started it."""


@pytest.fixture(scope="session", name="celery_session_worker")
def worker(pytestconfig, celery_session_app, celery_includes, celery_class_tasks):
    app = celery_session_app
    for module in (*celery_includes, "celery.contrib.testing.tasks"):
        app.loader.import_task_module(module)
    for task in celery_class_tasks:
        app.register_task(task)
    yield from (_in_this_process if pytestconfig.getoption("listeners") else _in_other_processes)(app)


def _in_other_processes(app):
    command = [sys.executable, "-m", "queuety", "--app=tests.celery_suite.app", "work"]
    with subprocess.Popen(command, env=os.environ | {"QUEUETY_LOG_LEVEL": "warning"}) as pool:
        eventually(app.control.ping)
        yield
        pool.kill()


def _in_this_process(app):
    logging.getLogger("celery").setLevel(logging.INFO)
    inline = loading.as_queuety(app).worker()
    (thread := threading.Thread(target=inline.run, args=["celery"], daemon=True)).start()
    eventually(app.control.ping)
    yield
    inline.stop()
    thread.join()
