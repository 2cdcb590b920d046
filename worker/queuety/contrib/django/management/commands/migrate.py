"""`manage.py migrate`, whose --check and --plan send no signal, and so would overlook our tables.

They have no migrations of Django's, because `queuety migrate` and `work --migrate` change them too.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.management import find_commands, load_command_class
from django.core.management.base import OutputWrapper

from queuety.contrib.django.project import app
from queuety.contrib.django.tables import Tables


def _other_provider() -> str:
    """The app whose `migrate` would run if this one were not there."""
    for config in apps.get_app_configs():
        if config.label != "queuety" and "migrate" in find_commands(str(Path(config.path, "management"))):
            return config.name
    return "django.core"


if TYPE_CHECKING:
    from django.core.management.commands.migrate import Command as Migrate
else:
    Migrate = type(load_command_class(_other_provider(), "migrate"))


class Command(Migrate):
    def handle(self, *args: Any, **options: Any) -> Any:
        only_looks = options.get("plan") or options.get("check_unapplied")
        if not (only_looks and (planned := Tables(app).planned(options["database"]))):
            return super().handle(*args, **options)
        if options.get("plan"):
            self.stdout = _Plan(self.stdout, [self.style.MIGRATE_HEADING("queuety"), f"    {planned}"])
        elif options["verbosity"]:
            self.stdout.write(f"Not yet applied: {planned}.")
        returned = super().handle(*args, **options)
        return sys.exit(1) if options.get("check_unapplied") else returned


class _Plan(OutputWrapper):
    """Django's plan, with our step first under its heading."""

    def __init__(self, stdout: OutputWrapper, step: list[str]) -> None:
        super().__init__(stdout._out)
        self._step = step

    def write(self, msg: str = "", *args: Any, **options: Any) -> None:  # type: ignore[override]
        if "No planned migration operations" not in msg:
            super().write(msg, *args, **options)
        while self._step:
            super().write(self._step.pop(0))
