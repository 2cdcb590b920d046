"""The run's database as a cluster behind a relay, and the ways in which its primary moves."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path

from chaos import terms
from chaos.records import FaultKind
from chaos.server import Server
from support.clusters import Cluster, Galera, Pair

OF_A_PAIR = (FaultKind.SWITCH, FaultKind.SWITCH_AND_DETACH, FaultKind.KILL_PRIMARY, FaultKind.FREEZE_PRIMARY)
OF_GALERA = (FaultKind.KILL_WRITER,)

# For so long the old primary is left as it is: a connection that stayed on it has lost its lease by then.
_LINGER_SECONDS = terms.LEASE_SECONDS + 1


class ClusterServer(Server):
    cluster: Cluster

    def _start(self, resources: ExitStack) -> tuple[str, str]:
        resources.enter_context(self.cluster)
        return self.cluster.url, self.cluster.shop_url


class PairServer(ClusterServer):
    cluster: Pair

    def __init__(self, directory: Path, program: Path | None) -> None:
        self.cluster = Pair(directory, program)

    def fail_over(self, fault: FaultKind) -> None:
        if fault in (FaultKind.SWITCH, FaultKind.SWITCH_AND_DETACH):
            self.cluster.switch(is_followed=fault is FaultKind.SWITCH)
        else:
            self.cluster.fail_over(signal.SIGKILL if fault is FaultKind.KILL_PRIMARY else signal.SIGSTOP)
        if fault in (FaultKind.SWITCH_AND_DETACH, FaultKind.FREEZE_PRIMARY):
            time.sleep(_LINGER_SECONDS)
        self.cluster.mend()


class GaleraServer(ClusterServer):
    cluster: Galera

    def __init__(self, directory: Path, program: Path | None) -> None:
        self.cluster = Galera(directory, program)

    def fail_over(self, fault: FaultKind) -> None:
        self.cluster.kill_writer()
        self.cluster.mend()
