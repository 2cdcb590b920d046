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
        with suppress(FileNotFoundError):
            for line in (root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if controller in controllers.split(","):
                    return cls(1, mount / controller, Path(path.lstrip("/")))
                if not controllers:
                    found = cls(2, mount, Path(path.lstrip("/")))
        return found

    def levels(self) -> list[Path]:
        """Its folder and those above. A container sees its own at the mount, whatever the path says."""
        return [self.mount / level for level in (self.path, *self.path.parents)]


def read_figures(file: Path) -> dict[str, int]:
    """From a file with a name and a number on each line."""
    return {name: int(number) for name, number in map(str.split, file.read_text().splitlines())}
