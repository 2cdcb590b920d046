"""How long a connection of ours waits for the server, and the server for it."""

import math
from typing import Self

from msgspec import Struct

from queuety.db import primary


class Timeouts(Struct, frozen=True):
    reply: float | None = 30
    lock: int = 10
    # A frozen client keeps its row locks until the server drops it for being idle.
    idle: int = 60
    connect: float = 5
    switch: float = primary.SWITCH_SECONDS  # for a read-only server to give way to the new primary

    @classmethod
    def within_lease(cls, lease: float) -> Self:
        half = math.ceil(lease / 2)
        return cls(reply=half + 2, lock=min(half, 5), idle=half, connect=min(half, 5), switch=0)
