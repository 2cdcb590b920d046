import inspect
import textwrap

import pytest
from celery import Celery, _state

from queuety import loading

SETTINGS = {
    "broker_url": "queuety://",
    "broker_transport": "queuety.contrib.celery:Transport",
    "result_backend": "queuety.contrib.celery:Backend",
}


class Shop(Celery):
    """Its tasks stay its own, and may be lambdas."""

    def task(self, *function, **options):
        return super().task(*function, **options | {"shared": False})

    def _task_from_fun(self, function, **options):
        function.__name__ = function.__name__.replace("<lambda>", "anonymous")
        return super()._task_from_fun(function, **options)


@pytest.fixture
def make_celery(app):
    """With the tasks that most tests need. Each call of one is in `ran`."""
    made = []

    def make(host=app, **settings):
        made.append(celery := Shop("shop"))
        celery.conf.update(SETTINGS | {"queuety_app": host} | settings)
        celery.ran = []

        @celery.task(name="add")
        def add(x, y=0):
            celery.ran.append(("add", x, y))
            return x + y

        @celery.task(name="total")
        def total(numbers):
            celery.ran.append(("total", numbers))
            return sum(numbers)

        @celery.task(name="fail")
        def fail(*_):
            raise KeyError("no such thing")

        @celery.task(name="errback")
        def errback(request, error, _traceback):
            celery.ran.append(("errback", type(error).__name__))

        celery.add, celery.total, celery.fail, celery.errback = add, total, fail, errback
        return celery

    yield make
    for celery in made:
        celery.close()
        celery.conf.broker_transport = None  # or a later test's transport could take it for its own
    _state.set_default_app(None)


@pytest.fixture
def celery(make_celery):
    return make_celery()


@pytest.fixture
def work():
    """Runs all that is due, in this process."""

    def flush(celery, queues="celery", **options):
        return loading.as_queuety(celery).worker(**options).flush(queues)

    return flush


@pytest.fixture
def listen():
    """Connects a receiver to a signal of Celery's, and returns the keywords of each sending."""
    connected = []

    def connect(signal):
        heard = []
        connected.append((signal, receiver := lambda **kwargs: heard.append(kwargs)))
        signal.connect(receiver)
        return heard

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)


@pytest.fixture
def tasks(site, make_celery):
    """Defines tasks for the site's processes. It returns an app in this one that knows them only by name."""

    def define(source, **settings):
        site.define(f"from celery import Celery\n{inspect.getsource(Shop)}")
        site.define(f"celery = Shop('shop')\ncelery.conf.update({SETTINGS | settings})\n")
        site.define(textwrap.dedent(source) + "\njobs, app = app, celery\n")
        return make_celery(**{name: value for name, value in settings.items() if name != "queuety_app"})

    return define
