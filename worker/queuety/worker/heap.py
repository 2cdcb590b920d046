"""Finding the app's objects by their class, where no library keeps a list of them."""

import gc
from collections import defaultdict
from typing import Any


class Heap:
    """All objects but those from before a fork, which are frozen. It is too slow to be read for each job."""

    def __init__(self) -> None:
        # By `type`, since `isinstance` would make a lazy proxy load its object; and not every class hashes.
        self._objects: dict[int, list[Any]] = defaultdict(list)
        for each in gc.get_objects():
            self._objects[id(type(each))].append(each)

    def of(self, *classes: type) -> list[Any]:
        alike = (found for found in self._objects.values() if _descends(type(found[0]), classes))
        return [each for found in alike for each in found]


def _descends(kind: type, classes: tuple[type, ...]) -> bool:
    return any(type.__subclasscheck__(base, kind) for base in classes)
