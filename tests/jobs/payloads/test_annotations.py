"""Annotations that cannot be read when the job is defined. tests/packages runs this app on Python 3.14."""

import __future__

import sys
from pathlib import Path
from types import ModuleType

APP = Path(__file__).with_name("late_annotations.py")
CURE = "define or import UUID in the job's module, and not only under TYPE_CHECKING"


def test_names_that_are_defined_later_or_only_for_type_checkers_work(sql, monkeypatch):
    monkeypatch.setenv("QUEUETY_DATABASE_URL", sql.url)
    monkeypatch.setitem(sys.modules, APP.stem, module := ModuleType(APP.stem))
    exec(compile(APP.read_text(), APP, "exec", __future__.annotations.compiler_flag), vars(module))
    try:
        assert CURE in module.check()
    finally:
        module.app._database.close()
