"""`manage.py queuety ...`: the command line, on the project's app."""

import argparse
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from queuety import cli

_APP = "--app=queuety.contrib.django:app"


class Command(BaseCommand):
    help = "Runs a command of Queuety, such as work, dev or status."
    requires_system_checks = ()  # loading the app runs them

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would claim --help and --version. By now it has applied these two options."""
        djangos = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        djangos.add_argument("--settings")
        djangos.add_argument("--pythonpath")
        _run(djangos.parse_known_args(argv[2:])[1])

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`, which expects an exception in the place of an exit."""
        try:
            _run(list(args))
        except SystemExit as ended:
            if isinstance(ended.code, int) and ended.code:
                raise CommandError(f"`queuety {args[0]}` failed", returncode=ended.code) from None


def _run(arguments: list[str]) -> None:
    cli.main([_APP, *(arguments or ["--help"])], "manage.py queuety")
