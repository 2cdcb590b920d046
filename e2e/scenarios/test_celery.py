"""A pool whose app is a Celery app."""

import pytest
from celery import Celery, chord
from celery.exceptions import NotRegistered

from support.waiting import until


def test_it_wakes_from_zero_and_scales_in_with_no_task_interrupted(pool):
    celery = Celery(broker="queuety://", backend="queuety.contrib.celery:Backend")
    celery.conf.update(broker_transport="queuety.contrib.celery:Transport", queuety_app=pool.app)
    spec = {"image": "celery-worker:e2e", "app": "tasks:app", "queues": ["celery"]}
    pool.create(**spec, maxReplicas=2, drainSeconds=1).settle(0)

    result = chord([celery.signature("hold", [n]) for n in (1, 2)], celery.signature("total"))()
    first, second = until(lambda: len(runs := pool.database.runs()) == 2 and runs)
    pool.settle(2)
    pool.database.release(first["job"])
    pool.settle(1)
    assert pool.pods() == {second["pod"]}
    pool.database.release(second["job"])
    assert result.get(timeout=90) == 3
    pool.settle(0)
    pool.assert_undisturbed()

    with pytest.raises(NotRegistered):  # only a pod can tell its caller so
        celery.send_task("misspelt").get(timeout=90)
