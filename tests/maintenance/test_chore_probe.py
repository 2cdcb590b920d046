"""An idle pool runs a service only while there is something for it to look after."""

import pytest

from queuety.limits.locks.service import LockReleaser
from queuety.maintenance.chore_probe import ChoreProbe
from queuety.storage import chores
from queuety.storage.chores import Subject
from support.waiting import eventually
from tests.worker.test_lasting_errors import serving

BATCH = {"name": "b", "handler": "a", "queue": "q", "created_at": "2020-01-01"}


@pytest.mark.parametrize(
    ("table", "row", "subjects"),
    [
        ("jobs", {"handler": "a"}, set()),
        ("jobs", {"handler": "a", "status": "processing"}, {Subject.CLAIMS}),
        ("jobs", {"handler": "a", "depends_on": 7}, {Subject.DEPENDANTS}),
        ("expiries", {"job_id": 7, "due_at": "2999-01-01"}, set()),
        ("expiries", {"job_id": 7, "due_at": "2020-01-01"}, {Subject.EXPIRIES}),
        ("locks", {"lock_key": "k", "owner": "o", "job_id": 7}, {Subject.LOCKS}),
        ("lock_waiters", {"lock_key": "k", "job_id": 7}, {Subject.LOCKS}),
        ("order_keys", {"hash": 1}, {Subject.ORDER_KEYS}),
        ("order_waiters", {"job_id": 7, "hash": 1, "marked": 1}, {Subject.ORDER_KEYS}),
        ("job_batches", BATCH | {"finished_at": "2020-01-01"}, set()),
        ("job_batches", BATCH, {Subject.BATCHES}),
    ],
)
def test_each_row_that_may_need_care_shows_its_subject(sql, database, table, row, subjects):
    sql.insert(table, **row)
    assert database.run(chores.present) == subjects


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
            monkeypatch.setattr(chores, "present", lambda _: 1 / 0)
        eventually(lambda: steps[-3:] == ["ran"] * 3)
