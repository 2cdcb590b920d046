"""Noticing that an app's code has changed, by the files' times, as the reloaders of Django and Flask do."""

import os
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

_LEAST_PAUSE = 0.3
_REST_FACTOR = 10  # so that a huge directory costs a tenth of a core at most
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


class SourceFiles:
    """The Python files under the current directory, and those that this process has imported from elsewhere.

    Installed packages are left out.
    """

    def __init__(self) -> None:
        self._directory = Path.cwd()
        self._elsewhere = [path for path in _imported() if not path.is_relative_to(self._directory)]
        self._next_look = 0.0
        self._seen = self._look()

    def changed(self) -> list[Path]:
        """Those that were written, made or removed since the last call."""
        if time.monotonic() < self._next_look:
            return []
        before, self._seen = self._seen, self._look()
        changed = sorted({path for path, _ in before.items() ^ self._seen.items()})
        for path in changed:
            # Python would trust its bytecode after an edit that keeps the size, within the same second.
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        return changed

    def _look(self) -> dict[Path, tuple[int, int]]:
        began = time.monotonic()
        found = dict(_stamps([*_sources_under(self._directory), *self._elsewhere]))
        self._next_look = (now := time.monotonic()) + max(_LEAST_PAUSE, _REST_FACTOR * (now - began))
        return found


def _sources_under(root: Path) -> Iterator[Path]:
    for directory, folders, files in os.walk(root):
        is_environment = "pyvenv.cfg" in files and directory != str(root)
        folders[:] = [
            name for name in folders if not (is_environment or name[0] == "." or name in _NOT_SOURCE)
        ]
        yield from (Path(directory, name) for name in files if name.endswith(".py") and name[0] != ".")


def _imported() -> Iterator[Path]:
    installed = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep)
    for module in list(sys.modules.values()):
        with suppress(AttributeError, KeyError):  # read past the hooks with which a lazy module loads itself
            file = object.__getattribute__(module, "__dict__")["__file__"] or ""
            if file.endswith(".py") and not file.startswith(installed) and "-packages" not in file:
                yield Path(file).absolute()


def _stamps(paths: Iterable[Path]) -> Iterator[tuple[Path, tuple[int, int]]]:
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            yield path, (status.st_mtime_ns, status.st_size)
