import pytest

from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.resources.memory import ProcessMemory
from queuety.pool.context import PoolOptions
from queuety.worker.fetch.claimer import FreeSlots
from queuety.worker.fetch.fetcher import Fetcher
from queuety.worker.fetch.prefetch import Prefetch
from tests.features.conftest import note as note
from tests.features.conftest import ran as ran


class Fetching:
    """A worker's fetcher alone, on a connection of its own."""

    def __init__(self, app, queues, **options):
        self.context = context = app._context(PoolOptions(tuple(queues), concurrency=200, **options))
        state = context.shared.workers[0]
        resources = ResourceAdmission(
            app._settings, context.shared, state, ProcessMemory(), recycles=False, time_box=None
        )
        self.fetcher = Fetcher(context, state, resources)
        self.db = context.database.connect()
        self.db.set_autocommit(False)

    def fetch(self, slots, *, room=0, running=0, commit=True):
        """`room` is for how many jobs to wait in the prefetch, behind those and `running` quick ones."""
        prefetch = Prefetch(room, slots=running, jobs=running)
        fetched = self.fetcher.begin(self.db, FreeSlots(slots, prefetch, False), {}, [])()
        self.db.execute("COMMIT" if commit else "DO 0")
        return [work.claim for work in fetched.work]


@pytest.fixture
def fetching(app):
    made = []
    yield lambda queues=("default",), **options: made.append(Fetching(app, queues, **options)) or made[-1]
    for each in made:
        each.db.close()
        each.context.shared.wakeup.close()
