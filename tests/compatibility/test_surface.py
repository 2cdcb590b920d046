"""All that the release made public is still there. Every list is read from the release itself."""

import json
import shutil
from pathlib import Path

import pytest

from support.release import unpack
from support.waiting import eventually
from tests.compatibility.breaks import breaks
from tests.compatibility.release import CURRENT, Checkout

# A file of the release, a change to it, and how the comparison names that change.
BREAKING_CHANGES = [
    ("worker/queuety/__init__.py", '    "Bury",\n', "", "queuety.Bury is gone"),
    ("worker/queuety/errors.py", "NotFound(QueuetyError, LookupError)", "NotFound(QueuetyError)", "bases"),
    ("worker/queuety/errors.py", "seconds: float)", "seconds: float, why: str)", "why= is new, and required"),
    ("worker/queuety/app.py", "def on_worker_stop", "def on_stop", "Queuety.on_worker_stop is gone"),
    ("worker/queuety/app.py", '= "UTC"', '= "CET"', "schedule timezone=: default"),
    ("worker/queuety/jobs/order.py", "    after: int | None\n", "", "Job.options after= is gone"),
    ("worker/queuety/workflows/control.py", "def cancel(self", "def end(self", "workflows.cancel is gone"),
    ("worker/queuety/cli/work.py", '"--once"', '"--single"', "queuety work --once is gone"),
    ("worker/queuety/cli/work.py", "IntRange(1, 256)", "IntRange(1, 64)", "work --workers: maximum"),
    ("worker/queuety/settings.py", "_Count = 1000", "_Count = 500", "QUEUETY_WORKER_MAX_JOBS: default"),
    ("operator/queuety_operator/metrics.py", '"buried_jobs": ', '"dead": ', "pool_buried_jobs is gone"),
    ("crds/queuetypools.yaml", "  suspend:", "  paused:", "spec suspend is gone"),
    ("crds/queuetypools.yaml", "required: [database]", "required: [database, app]", "spec app: required"),
    ("crds/queuetypools.yaml", "IfNotPresent, Never]", "IfNotPresent]", "imagePullPolicy: enum"),
    ("charts/queuety/values.yaml", "logLevel: info", "logLevel: debug", "values.logLevel: default"),
]


def surface(checkout):
    return json.loads(checkout.python("-P", Path(__file__).with_name("surface.py")))


@pytest.fixture(scope="module")
def released(release):
    return surface(release)


def test_names_commands_settings_pool_fields_and_chart_values_are_kept(released):
    # The API server has written that default into every pool that was made with it, so those keep it.
    (grace,) = breaks(released, surface(CURRENT))
    assert grace.endswith("scaling idleGraceSeconds: default was 60, and is None")


def test_each_kind_of_breaking_change_is_found(release, released, tmp_path):
    changed = Checkout(shutil.copytree(release.root, tmp_path / "changed"))
    for name, old, new, _ in BREAKING_CHANGES:
        (path := changed.root / name).write_text(path.read_text().replace(old, new))
    found = "\n".join(breaks(released, surface(changed)))
    assert [words for *_, words in BREAKING_CHANGES if words not in found] == []


def test_an_addition_or_a_wider_range_breaks_nothing():
    released = {"f": {}, "f a=": {"required": True, "maximum": 5, "enum": [1]}}
    current = {"f": {}, "f a=": {"default": 1, "maximum": 6, "enum": [1, 2]}, "f b=": {}, "g": {}}
    assert breaks(released, current | {"g a=": {"required": True}}) == []


def test_workers_export_every_series_that_the_release_did(release, site):
    def series(checkout):
        pool = site.pool(1, wrapper=checkout.wrapper)
        site.dispatch("task")
        eventually(lambda: pool.metric("queuety_jobs_total", outcome="completed"))
        found = {(sample.name, *sorted(sample.labels.items())) for sample in pool.samples()}
        assert pool.stop() == 0
        return found

    assert series(release) - series(CURRENT) == set()


def test_a_missing_commit_is_a_failure(tmp_path):
    with pytest.raises(LookupError, match="git has no commit"):
        unpack(tmp_path, "0" * 40)
