from datetime import UTC, datetime, timedelta

import pytest

from queuety.models import Catalog
from queuety_operator.planning import status
from queuety_operator.planning.objects import Pod
from queuety_operator.planning.observation import Cause, Fault, Problem
from queuety_operator.planning.releases import Release
from queuety_operator.planning.sizing import Size
from queuety_operator.planning.status import Report
from tests.kubernetes_operator.builders import SCHEMA, deployment, pool, reading

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LATER = NOW + timedelta(hours=1)
DOWN, NO_TABLES = Fault(Cause.UNREACHABLE, "down"), Fault(Cause.TABLES, "no tables")
NOT_PULLED = (Pod("a", ready=False, trouble="ImagePullBackOff"),)


def build(previous=None, now=NOW, spec=None, **fields):
    fields = {"deployment": deployment(0), "reading": None if "fault" in fields else reading()} | fields
    return status.status(Report(spec or pool(), Size(0, "Why."), **fields), previous or {}, now)


def waking(**fields):
    pods = (Pod("a", ready=False, **fields),)
    return {"deployment": deployment(1, ready=0), "pods": pods, "starting": frozenset("a")}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "Ready"),
        ({"spec": pool(suspend=True), "fault": DOWN}, "Ready"),
        ({"deployment": deployment(5, ready=1)}, "Ready"),
        ({"deployment": deployment(1, ready=0), "release": Release(Problem("RollingOut", ""))}, "Starting"),
        ({"deployment": deployment(1, ready=0), "pods": (Pod("was Ready", ready=False),)}, "Starting"),
        (waking(), "Ready"),
        (waking(trouble="Unschedulable", age_seconds=200), "Ready"),
        (waking(trouble="Unschedulable", age_seconds=601), "PodsFailing"),
        (waking(age_seconds=601), "Starting"),
        ({"deployment": deployment(1, failure="exceeded quota")}, "PodsRefused"),
        ({"fault": DOWN, "pods": NOT_PULLED}, "Unreachable"),
        ({"fault": NO_TABLES, "pods": NOT_PULLED}, "PodsFailing"),
        ({"fault": NO_TABLES}, "TablesMissing"),
    ],
)
def test_ready_names_the_first_cause(fields, reason):
    ready = build(**fields)["conditions"][0]
    assert (ready["reason"], ready["status"]) == (reason, str(reason == "Ready"))


def test_the_crd_keeps_every_field():
    built, schema = build(), SCHEMA["status"]["properties"]
    assert built.keys() == schema.keys()
    assert built["conditions"][0].keys() == schema["conditions"]["items"]["properties"].keys()


def test_the_same_state_later_is_no_change_and_no_second_warning():
    first = build(fault=DOWN)
    stored = {key: value for key, value in first.items() if value is not None}
    again = build(stored, LATER, fault=DOWN)

    assert [event.reason for event in status.warnings(first, {})] == ["Unreachable"]
    assert not status.differs(again, stored, in_figures=True)
    assert status.warnings(again, stored) == []


def test_figures_alone_can_wait_but_a_condition_cannot():
    old = build()
    assert not status.differs(build(old, reading=reading(ready=5)), old, in_figures=False)
    assert status.differs(build(old, reading=reading(ready=5)), old, in_figures=True)
    assert status.differs(build(old, fault=DOWN), old, in_figures=False)


@pytest.mark.parametrize(("limit", "warned"), [(300, False), (301, True), (None, True)])
def test_a_time_limit_past_the_drain_is_warned_of(limit, warned):
    assert bool(status.short_drain(pool(), reading(catalog=Catalog({}, longest_time_limit=limit)))) == warned


@pytest.mark.parametrize(
    ("container", "trouble", "starting"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, None, False),
        ({"state": {"running": {"startedAt": "2029-12-31T23:59:58Z"}}}, None, True),
        ({"state": {"running": {"startedAt": "2029-12-31T23:00:00Z"}}}, None, False),
        ({"state": {"waiting": {"reason": "ErrImagePull"}}}, "ImagePullBackOff", False),
        ({"state": {"terminated": {"message": "a log"}}, "restartCount": 2}, "CrashLoopBackOff", False),
    ],
)
def test_a_pod_that_is_not_ready_is_starting_or_in_trouble(container, trouble, starting):
    def created(at):
        metadata = {"name": "a", "creationTimestamp": at}
        return Pod.parse({"metadata": metadata, "status": {"containerStatuses": [container]}}, NOW)

    old, new = created("2029-01-01T00:00:00Z"), created("2029-12-31T23:59:50Z")
    assert (old.trouble, old.starting) == (trouble, starting)
    assert new.starting == (trouble is None)
