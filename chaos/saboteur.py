"""The faults that need to know nothing of the jobs that they strike."""

import random
import signal
import time
from collections.abc import Callable
from typing import Any

from chaos.pools import Pools, send
from chaos.server import Server
from support.waiting import until


class Saboteur:
    def __init__(self, server: Server, pools: Pools, chance: random.Random) -> None:
        self._server = server
        self._pools = pools
        self._random = chance

    def kill_workers(self) -> None:
        for pool in self._pools.living:
            send(signal.SIGKILL, [self._random.choice(until(pool.children, f"{pool.name} has children"))])

    def kill_pool(self) -> None:
        (pool := self._random.choice(self._pools.living)).kill()
        self._pools.replace(pool)

    def kill_connections(self) -> None:
        for _ in range(10):
            self._server.kill_connections()
            time.sleep(0.05)

    def restart_server(self) -> None:
        with self._server.down(killed=False):
            pass

    def kill_server(self) -> None:
        with self._server.down(killed=True):
            pass


def faults_of(kind: type[Saboteur]) -> dict[str, Callable[[Any], None]]:
    """Each public method, by its name in words."""
    methods = {**vars(kind), **vars(Saboteur)}
    return {name.replace("_", " "): strike for name, strike in methods.items() if not name.startswith("_")}
