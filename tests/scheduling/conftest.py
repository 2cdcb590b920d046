import pytest

from queuety.policy.scaling import demand
from queuety.storage import scratch
from queuety.storage.backlog import BacklogReader


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    @app.job(backoff=[3600])
    def note(text: str = "", fail: bool = False) -> None:
        ran.append(text)
        assert not fail

    return note


@pytest.fixture
def flush(app):
    return lambda **options: app.worker(**options).flush()


@pytest.fixture
def slots(database):
    """What the operator would ask for at its next reading."""
    reader = BacklogReader(["default"])
    return lambda: demand(database.run(reader.read), None, 30).slots


@pytest.fixture
def caller(sql):
    """Opens transactions of the app's own."""
    opened = []

    def begin():
        opened.append(sql.connect())
        opened[-1].begin()
        return opened[-1]

    yield begin
    for connection in opened:
        connection.close()


@pytest.fixture
def pass_time(database):
    return lambda seconds: database.transact(lambda db: scratch.pass_time(db, seconds, signal_timeouts=True))
