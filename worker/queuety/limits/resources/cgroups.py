"""Where this process's cgroup is, in version 1 or 2."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self


@dataclass(frozen=True, slots=True)
class Cgroup:
    version: Literal[1, 2]
    mount: Path
    path: Path

    @classmethod
    def own(cls, controller: str, root: Path) -> Self:
        mount = root / "sys/fs/cgroup"
        found = cls(2, mount, Path())
        for line in _read(root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return cls(1, mount / controller, Path(path.lstrip("/")))
            if not controllers:
                found = cls(2, mount, Path(path.lstrip("/")))
        return found

    def levels(self) -> list[Path]:
        """Its folder and those above. A container sees its own at the mount, whatever the path says."""
        return [self.mount / level for level in (self.path, *self.path.parents)]


def read_words(file: Path) -> list[str]:
    return _read(file).split()


def read_number(file: Path) -> int | None:
    text = _read(file).strip()
    return int(text) if text.isdecimal() else None


def read_figures(file: Path) -> dict[str, int]:
    """From a file with a name and a number on each line."""
    lines = map(str.split, _read(file).splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) == 2 and words[1].isdecimal()}


def _read(file: Path) -> str:
    """Any file may be missing: gVisor, for one, has a cgroup's limits and few of its figures."""
    with suppress(OSError):
        return file.read_text()
    return ""
