"""All that the release's manual shows is still there. Every list is read from the release itself."""

import json
import shutil
from pathlib import Path

import pytest

from support.release import unpack
from tests.compatibility.breaks import breaks
from tests.compatibility.release import CURRENT, Checkout

# A file of the release, a change to it, and how the comparison names that change.
BREAKING_CHANGES = [
    ("worker/queuety/__init__.py", "    Bury,\n", "", "queuety.Bury is gone"),
    ("worker/queuety/errors.py", "class NotFound(QueuetyError, ", "class NotFound(", "NotFound: bases"),
    ("worker/queuety/errors.py", "seconds: float)", "seconds: float, why: str)", "why= is new, and required"),
    ("worker/queuety/app.py", "def on_dispatch", "def on_send", "Queuety.on_dispatch is gone"),
    ("worker/queuety/app.py", '= "UTC"', '= "CET"', "schedule timezone=: default"),
    ("worker/queuety/app.py", "self.queues =", "self.lines =", "Queuety.queues is gone"),
    ("worker/queuety/jobs/request.py", "    after: int | None\n", "", "Job.options after= is gone"),
    ("worker/queuety/workflows/control.py", "def cancel(self", "def end(self", "Workflows.cancel is gone"),
    ("worker/queuety/admin/job_info.py", "    ended_at:", "    ended:", "JobInfo.ended_at is gone"),
    ("worker/queuety/admin/overview.py", "    stranded:", "    stuck:", "QueueStatus.stranded is gone"),
    ("worker/queuety/testing/captures.py", "self.runs", "self.flows", "Captured.runs is gone"),
    ("worker/queuety/testing/plugin.py", "def job_queue", "def queue", "fixture job_queue is gone"),
    ("worker/queuety/contrib/django/__init__.py", '"Backend": ', '"Tasks": ', "django.Backend is gone"),
    ("worker/queuety/contrib/django/urls.py", "urlpatterns", "import gone; _", "django.urls is gone"),
    ("worker/queuety/cli/work.py", '"--once"', '"--single"', "queuety work --once is gone"),
    ("worker/queuety/cli/work.py", "IntRange(1, 256)", "IntRange(1, 64)", "work --workers: maximum"),
    ("worker/queuety/settings.py", "worker_max_jobs:", "max_jobs:", "QUEUETY_WORKER_MAX_JOBS: enum"),
    ("worker/queuety/settings.py", '"text", "json"', '"text"', "QUEUETY_LOG_FORMAT: enum"),
    ("docs/reference/settings.md", "LEASE` | 20", "LEASE` | 30", "QUEUETY_WORKER_LEASE: default"),
    ("operator/queuety_operator/metrics.py", '"buried_jobs": ', '"dead": ', "pool_buried_jobs is gone"),
    ("crds/queuetypools.yaml", "  suspend:", "  paused:", "spec suspend is gone"),
    ("crds/queuetypools.yaml", "required: [database]", "required: [database, app]", "spec app: required"),
    ("crds/queuetypools.yaml", "IfNotPresent, Never]", "IfNotPresent]", "imagePullPolicy: enum"),
    ("charts/queuety/values.yaml", "logLevel: info", "logLevel: debug", "values.logLevel: default"),
    ("charts/queuety/files/alerts.yaml", "QueuetyBacklogOld", "Old", "alert QueuetyBacklogOld is gone"),
]
# Each has its upgrade step in CHANGELOG.md.
INTENDED = [
    f"{lock}.__init__ when_blocked=: default was 'skip', and is None"
    for lock in ("UniqueJob", "WithoutOverlapping")
]
# The manual shows none of these, so they may change.
PRIVATE = ["Progress.decode", "RateLimited.rule", "Job.__init__", "Jobs.__init__", "Timeout.handle"]


@pytest.fixture(scope="module")
def surface(release):
    def read(checkout, *options):
        return json.loads(
            checkout.python("-P", Path(__file__).with_name("surface.py"), release.root, *options)
        )

    return read


@pytest.fixture(scope="module")
def released(release, surface):
    return surface(release, "--only-shown")


def test_imports_names_commands_settings_metrics_pool_fields_and_chart_values_are_kept(released, surface):
    assert breaks(released, surface(CURRENT)) == INTENDED


def test_what_the_manual_does_not_show_is_not_held(released):
    assert [name for name in released if name in PRIVATE] == []


@pytest.mark.stress
def test_each_kind_of_breaking_change_is_found(release, released, surface, tmp_path):
    changed = Checkout(shutil.copytree(release.root, tmp_path / "changed"))
    for name, old, new, _ in BREAKING_CHANGES:
        (path := changed.root / name).write_text(path.read_text().replace(old, new))
    found = "\n".join(breaks(released, surface(changed)))
    assert [words for *_, words in BREAKING_CHANGES if words not in found] == []


def test_an_addition_or_a_wider_range_breaks_nothing():
    released = {"f": {}, "f a=": {"required": True, "maximum": 5, "enum": [1]}}
    current = {"f": {}, "f a=": {"default": 1, "maximum": 6, "enum": [1, 2]}, "f b=": {}, "g": {}}
    assert breaks(released, current | {"g a=": {"required": True}}) == []


def test_a_missing_commit_is_a_failure(tmp_path):
    with pytest.raises(LookupError, match="git has no commit"):
        unpack(tmp_path, "0" * 40)
