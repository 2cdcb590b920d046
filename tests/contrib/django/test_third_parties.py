"""The jobs.py and tasks.py of installed packages."""

import pytest

WEB = """
import sys, django
django.setup()
from queuety.contrib.django import app
from shop.api import tasks

assert "shop.jobs" in sys.modules and not {"vendor.jobs", "vendor.tasks"} & sys.modules.keys()
"""

HALF_MADE = """
from queuety.contrib.django import app
@app.job
def half(): an_optional_library.call()
app.schedule(half, name="half", every=60)
app.on_dispatch(lambda metadata: an_optional_library.call())
import vendor.jobs, an_optional_library
"""


def install(project, distribution, **files):
    folder = project.directory / "installed"
    paths = {f"{name.replace('__', '/')}.py": source for name, source in files.items()}
    record = "\n".join(f"{path},," for path in paths)
    for path, text in (paths | {f"{distribution}-1.dist-info/RECORD": record}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


@pytest.fixture
def project(project):
    install(project, "legacy", legacy__tasks=HALF_MADE)
    install(
        project,
        "vendor",
        vendor__jobs="from queuety.contrib.django import app\n@app.job(queue='mail')\ndef sync(): ...",
        vendor__tasks="from shop.api import tasks\n@tasks.task\ndef index(): return 7",
    )
    project.write("settings.py", "import sys; sys.path.append('installed')")
    project.write("settings.py", "INSTALLED_APPS += ['legacy', 'vendor']")
    project.variables["DJANGO_SETTINGS_MODULE"] = "settings"
    return project


def test_a_failure_is_a_warning_and_a_web_process_imports_them_on_demand(project, sql):
    failure = "legacy.tasks cannot be imported (ModuleNotFoundError: No module named 'an_optional_library')"
    assert f"(queuety.W004) {failure}" in project.manage("check")
    project.python_run("-c", f"{WEB}\napp.dispatch('sync'); app.dispatch('vendor.tasks.index')")
    assert sql.column("SELECT queue FROM queuety_jobs ORDER BY id") == ["mail", "default"]
    project.python_run("-c", f"{WEB}\napp.dispatch('half'); assert not app._registry.schedules")
    output = project.manage("queuety", "flush", "--queue=default,mail")
    assert failure in output and "Ran 2 jobs" in output
    project.python_run(
        "-c", f"{WEB}\nassert tasks.default_task_backend.get_result_of_job(2).return_value == 7"
    )


def test_the_projects_own_failure_stops_django_also_where_it_is_installed(project):
    install(
        project,
        "site",
        own__settings="from settings import *\nINSTALLED_APPS += ['orders']",
        orders__jobs="1 / 0",
    )
    output = project.manage("check", "--pythonpath=installed", "--settings=own.settings", expect=1)
    assert "ZeroDivisionError" in output and "W004" not in output
