"""Importing the jobs.py and tasks.py of the installed apps.

The project's own are imported when Django starts, and an error in one stops it. A third party's may be
meant for another queue, whose library is missing. So it is imported only when its jobs are needed, and its
error is a warning.
"""

from importlib import import_module
from pathlib import Path

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.checks import Warning
from django.utils.module_loading import module_has_submodule

from queuety.errors import JobCancelled, JobTimeout
from queuety.jobs.registry import Registry

_NAMES = ("jobs", "tasks")


class JobModules:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._failures: dict[str, str] = {}  # the error, by the name of the module
        self._of_third_parties: list[str] = []

    def import_own(self) -> None:
        self._of_third_parties = []
        for config in apps.get_app_configs():
            found = [f"{config.name}.{name}" for name in _NAMES if module_has_submodule(config.module, name)]
            if found and _is_third_partys(config):
                self._of_third_parties += found
            else:
                for module in found:
                    import_module(module)

    def import_third_parties(self) -> None:
        """It has no lock, which could deadlock with those of imports. A second import costs nothing."""
        for module in self._of_third_parties if apps.ready else ():
            try:
                if module not in self._failures:
                    with self._registry.importing(module):
                        import_module(module)
            except (JobTimeout, JobCancelled):
                raise
            except (Exception, SystemExit) as error:
                self._failures.setdefault(module, f"{type(error).__name__}: {error}")

    def check(self) -> list[Warning]:
        self.import_third_parties()
        return [
            Warning(
                f"{module} cannot be imported ({error}), so its jobs and tasks wait;"
                " if you use none of them, add queuety.W004 to SILENCED_SYSTEM_CHECKS",
                id="queuety.W004",
            )
            for module, error in self._failures.items()
        ]


def _is_third_partys(config: AppConfig) -> bool:
    """Whether it is installed, and not together with the project's settings or URLs."""
    modules = (getattr(settings, name, None) for name in ("SETTINGS_MODULE", "ROOT_URLCONF"))
    own = {module.partition(".")[0] for module in modules if isinstance(module, str)}
    package = config.name.partition(".")[0]
    if package in own:
        return False
    folder = Path(config.path).joinpath(*[".."] * len(config.name.split("."))).resolve()
    if together := _installed_with(package, folder):
        return not together & own
    return folder.name in ("site-packages", "dist-packages")


def _installed_with(package: str, folder: Path) -> set[str]:
    """The packages and modules of the distribution that has put this package in the folder, if any has."""
    for record in folder.glob("*.dist-info/RECORD"):
        if f"\n{package}/" in (files := "\n" + record.read_text(errors="replace")):
            return {line.partition("/")[0].partition(".")[0] for line in files.splitlines()}
    return set()
