"""Each test has a copy of project/, and runs its manage.py in real processes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness.site import Site, Started

PROJECT = Path(__file__).with_name("project")

collect_ignore = ["project"]


class Project(Site):
    def __init__(self, directory, schema, python):
        super().__init__(directory, schema.url)
        self.python = str(Path(python).absolute())
        address = schema.address
        login = {"HOST": address.host, "PORT": address.port, "USER": address.user}
        login |= {"PASSWORD": address.password, "NAME": address.database}
        self.variables = {f"DB_{name}": str(value) for name, value in login.items()}

    def write(self, path, source):
        """Add to a file of the project."""
        with (self.directory / path).open("a") as file:
            file.write(f"\n{source}\n")

    def environment(self, **variables):
        return os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | self.variables | variables

    def python_run(self, *args, expect=0, **variables):
        """Returns all of its output."""
        done = subprocess.run(
            [self.python, *args],
            cwd=self.directory,
            env=self.environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=110,
        )
        assert done.returncode == expect, done.stdout
        assert self.variables["DB_PASSWORD"] not in done.stdout
        return done.stdout

    def manage(self, *args, **options):
        return self.python_run("manage.py", *args, **options)

    def shell(self, code):
        return self.manage("shell", "--no-imports", "-c", code)

    def launch(self, *args, **variables):
        log = self.directory / f"process-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.python, *args],
                cwd=self.directory,
                env=self.environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._started.append(started := Started(process, log, None))
        return started


@pytest.fixture
def make_project(tmp_path, pytestconfig):
    made = []

    def make(schema, source=PROJECT):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
        made.append(Project(tmp_path, schema, pytestconfig.getoption("django_python")))
        return made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def project(make_project, sql):
    """With Queuety's tables, and none of Django's."""
    return make_project(sql)
