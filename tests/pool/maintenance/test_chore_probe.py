"""An idle pool runs a service only while there is something for it to look after."""

import pytest

from queuety.features.batches.progress import BatchFinisher
from queuety.features.dependencies.service import DependantReleaser
from queuety.features.expiry.service import Expirer
from queuety.features.ordering import OrderKeyReleaser
from queuety.features.schedules.stored.scheduler import StoredScheduler
from queuety.jobs.relay import Relay
from queuety.limits.locks import LockReleaser
from queuety.pool.context import PoolOptions
from queuety.pool.maintenance import chore_probe
from queuety.pool.maintenance.chore_probe import ChoreProbe
from queuety.pool.maintenance.maintainer import Maintainer
from queuety.pool.maintenance.recovery import Recoverer
from support.waiting import eventually
from tests.worker.test_lasting_errors import serving

PROBED = {
    Recoverer,
    DependantReleaser,
    Expirer,
    LockReleaser,
    OrderKeyReleaser,
    BatchFinisher,
    Relay,
    StoredScheduler,
}
SCHEDULE = {"name": "s", "handler": "a", "queue": "q", "times": "", "content": "", "next_at": "2020-01-01"}
BATCH = {"name": "b", "handler": "a", "queue": "q", "created_at": "2020-01-01"}


@pytest.mark.parametrize(
    ("table", "row", "needed"),
    [
        ("jobs", {"handler": "a"}, set()),
        ("jobs", {"handler": "a", "status": "processing"}, {Recoverer}),
        ("jobs", {"handler": "a", "depends_on": 7}, {DependantReleaser}),
        ("expiries", {"job_id": 7, "due_at": "2999-01-01"}, set()),
        ("expiries", {"job_id": 7, "due_at": "2020-01-01"}, {Expirer}),
        ("locks", {"lock_key": "k", "owner": "o", "job_id": 7}, {LockReleaser}),
        ("lock_waiters", {"lock_key": "k", "job_id": 7}, {LockReleaser}),
        ("order_keys", {"hash": 1}, {OrderKeyReleaser}),
        ("order_waiters", {"job_id": 7, "hash": 1, "marked": 1}, {OrderKeyReleaser}),
        ("job_batches", BATCH | {"finished_at": "2020-01-01"}, set()),
        ("stored_schedules", SCHEDULE, {StoredScheduler}),
        ("stored_schedules", SCHEDULE | {"paused": 1}, set()),
        ("stored_schedules", SCHEDULE | {"next_at": "2999-01-01"}, set()),
        ("job_batches", BATCH, {BatchFinisher}),
        (
            "outbox",
            {"kind": "k", "subject": 7, "data": "", "connection_id": 1, "created_at": "2020-01-01"},
            {Relay},
        ),
    ],
)
def test_each_row_that_may_need_care_calls_for_its_service(app, sql, database, table, row, needed):
    sql.insert(table, **row)
    services = Maintainer(app._context(PoolOptions(("default",))))._probe._services
    idle = database.run(lambda db: chore_probe.without_rows(db, services))
    assert set(map(type, idle)) == PROBED - needed


@pytest.mark.parametrize("cause", ["a row arrives", "the probe fails"])
def test_a_service_that_was_left_out_runs_again(app, sql, monkeypatch, cause):
    steps, rules_out = [], ChoreProbe.rules_out

    def note_if_ruled_out(probe, service):
        if (ruled_out := rules_out(probe, service)) and isinstance(service, LockReleaser):
            steps.append("left out")
        return ruled_out

    monkeypatch.setattr(ChoreProbe, "rules_out", note_if_ruled_out)
    monkeypatch.setattr(LockReleaser, "step", lambda _: steps.append("ran"))
    with serving(app):
        eventually(lambda: steps[-2:] == ["left out"] * 2)
        if cause == "a row arrives":
            sql.insert("lock_waiters", lock_key="k", job_id=7)
        else:
            monkeypatch.setattr(chore_probe, "without_rows", lambda *_: 1 / 0)
        eventually(lambda: steps[-3:] == ["ran"] * 3)
