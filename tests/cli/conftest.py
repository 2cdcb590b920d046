import json

import pytest
from click.testing import CliRunner

from queuety.cli import queuety


@pytest.fixture
def cli(sql):
    """A command with no app, run in this process. Its expected errors are raised."""

    def run(*args, stdin=None):
        environment = {"QUEUETY_DATABASE_URL": sql.url}
        done = CliRunner().invoke(queuety, list(map(str, args)), stdin, environment, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--format=json" in args else done.stdout

    return run
