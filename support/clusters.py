"""Servers that fail over, behind a relay that leads new connections to the primary, as a proxy does."""

import itertools
import os
import secrets
import shutil
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import pymysql
from pymysql.cursors import DictCursor

from queuety.db.address import Address
from queuety.db.embedded import EmbeddedServer, find_server
from queuety.db.session import Row
from support import relay, servers
from support.ports import LOOPBACK, free_port
from support.waiting import until

_GALERA_LIBRARY = "/usr/lib/galera/libgalera_smm.so"


class Node:
    def __init__(self, server: EmbeddedServer) -> None:
        self.server = server

    @property
    def port(self) -> int:
        return Address.parse(self.server.url).port

    def sql(self, *statements: str) -> dict[str, object]:
        """On a connection of their own. Returns the first row of the last."""
        at = Address.parse(self.server.url)
        login: dict[str, Any] = {"host": at.host, "port": at.port, "user": at.user, "password": at.password}
        with closing(pymysql.connect(**login, autocommit=True)) as connection:
            cursor = connection.cursor(DictCursor)
            for statement in statements:
                cursor.execute(statement)
            return dict(cursor.fetchone() or {})

    def value(self, statement: str) -> object:
        """The last column, which for SHOW STATUS is the value."""
        return [*self.sql(statement).values()][-1]

    def signal(self, number: signal.Signals) -> None:
        assert self.server.process
        self.server.process.send_signal(number)

    def kill(self) -> None:
        if self.server.process:
            self.signal(signal.SIGKILL)
        self.server.stop()


class Cluster:
    """`url` has a login that may do anything, and `shop_url` one that a read-only server refuses."""

    primary: Node

    def __init__(self, directory: Path, program: Path | None = None) -> None:
        self._directory = directory
        self._program = program or find_server()
        self._password = secrets.token_hex(16)
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with self._resources as resources:
            self._start()
            self._relay = resources.enter_context(relay.running(self.primary.port))
            self._resources = resources.pop_all()
        place = f"{self._password}@{LOOPBACK}:{self._relay.port}/queuety"
        self.url, self.shop_url = f"mysql://admin:{place}", f"mysql://shop:{place}"
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _start(self) -> None:
        raise NotImplementedError

    def _node(self, name: str, options: Sequence[str]) -> Node:
        node = Node(EmbeddedServer(self._directory / name, (*servers.QUICK, *options), self._program))
        self._resources.callback(node.kill)
        node.server.start()
        return node

    def _make_users(self, node: Node) -> None:
        node.sql(
            *(
                f"CREATE USER {name}@'{LOOPBACK}' IDENTIFIED BY '{self._password}'"
                for name in ("admin", "shop")
            ),
            f"GRANT ALL ON *.* TO admin@'{LOOPBACK}' WITH GRANT OPTION",
            f"GRANT ALL ON queuety.* TO shop@'{LOOPBACK}'",
            f"GRANT ALL ON `test%`.* TO shop@'{LOOPBACK}'",
        )

    def _lead_to(self, node: Node) -> None:
        self.primary = node
        self._relay.lead_to(node.port)


@dataclass(frozen=True, slots=True)
class _Dialect:
    options: tuple[str, ...]
    semi_sync: str  # the start of its variables' names
    reset: str
    position: str
    follow: tuple[str, ...]


_MARIADB = _Dialect(
    (
        *(
            "--log-slave-updates",
            "--rpl-semi-sync-slave-enabled",
            "--rpl-semi-sync-slave-kill-conn-timeout=1",
        ),
        "--rpl-semi-sync-master-wait-point=AFTER_SYNC",
    ),
    "rpl_semi_sync_master",
    "RESET MASTER",
    "SELECT @@gtid_binlog_pos",
    (
        "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos",
        "CHANGE MASTER TO MASTER_HOST = '{host}', MASTER_PORT = {port}, MASTER_USER = 'admin',"
        " MASTER_PASSWORD = '{password}', MASTER_USE_GTID = slave_pos",
    ),
)
_MYSQL = _Dialect(
    (
        *("--gtid-mode=ON", "--enforce-gtid-consistency", "--rpl-semi-sync-replica-enabled"),
        "--plugin-load-add=semisync_source.so;semisync_replica.so",
    ),
    "rpl_semi_sync_source",
    "RESET BINARY LOGS AND GTIDS",
    "SELECT @@GLOBAL.gtid_executed",
    (
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{host}', SOURCE_PORT = {port}, SOURCE_USER = 'admin',"
        " SOURCE_PASSWORD = '{password}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1",
    ),
)


class Pair(Cluster):
    """A primary and a semi-synchronous replica, of MariaDB or MySQL 8.4. After a failover, call `mend`."""

    standby: Node

    def switch(self, *, is_followed: bool) -> None:
        """A planned switch. The old primary stays up and read-only, with its connections open."""
        old, new = self.primary, self.standby
        self._await_standby()  # first, so that no server is writable for only a moment
        old.sql("SET GLOBAL read_only = 1")
        self._await_standby()
        self._promote()
        old.sql(f"SET GLOBAL {self._dialect.semi_sync}_enabled = 0")
        if is_followed:
            self._follow(old, new)

    def fail_over(self, number: signal.Signals) -> None:
        """Kill or freeze the primary, and promote the replica once it has applied what it received."""
        self.primary.signal(number)
        self._is_lost = True
        self.standby.sql("STOP REPLICA IO_THREAD")

        def applied() -> Row:
            time.sleep(0.1)
            status = self.standby.sql("SHOW REPLICA STATUS")
            return tuple(
                value for name, value in status.items() if name.endswith(("Running_State", "Log_Pos"))
            )

        until(lambda: "read all relay log" in str(before := applied()) and before == applied())
        self._promote()

    def mend(self) -> None:
        """Have the primary wait for a replica again. A lost server may have commits that the other lacks."""
        if self._is_lost:
            self.standby.kill()
            self.standby, self._is_lost = self._new_node(), False
        if not self.standby.sql("SHOW REPLICA STATUS"):
            self._follow(self.standby, self.primary)
        self._await_standby()
        name = self._dialect.semi_sync
        self.primary.sql(f"SET GLOBAL {name}_timeout = 3600000, GLOBAL {name}_enabled = 1")
        until(lambda: self.primary.value(f"SHOW STATUS LIKE '{name}_clients'") == "1", "the replica connects")

    def _start(self) -> None:
        self._dialect = _MARIADB if self._program.name == "mariadbd" else _MYSQL
        self._numbers, self._is_lost = itertools.count(1), False
        self.primary, self.standby = self._new_node(), self._new_node()
        self.primary.sql("SET GLOBAL read_only = 0")
        self.mend()

    def _new_node(self) -> Node:
        number = next(self._numbers)
        logging = ("--log-bin=binlog", "--relay-log=relay", "--binlog-format=ROW", "--sync-binlog=0")
        node = self._node(f"server-{number}", (f"--server-id={number}", *logging, *self._dialect.options))
        self._make_users(node)
        node.sql(self._dialect.reset, "SET GLOBAL read_only = 1")
        return node

    def _follow(self, node: Node, primary: Node) -> None:
        source = {"host": LOOPBACK, "port": primary.port, "password": self._password}
        node.sql(*(statement.format(**source) for statement in self._dialect.follow), "START REPLICA")

    def _await_standby(self) -> None:
        position = self.primary.value(self._dialect.position)
        if self._dialect is _MYSQL:
            has_it = f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{position}', 1) = 0"
        else:
            has_it = f"SELECT MASTER_GTID_WAIT('{position}', 1) = 0"
        # A new replica applies all that has ever been written, so only one that stands still is stuck.
        while not self.standby.value(has_it):
            self._await_progress(has_it)

    def _await_progress(self, has_caught_up: str) -> None:
        applied = partial(self.standby.value, self._dialect.position)
        before = applied()
        until(lambda: applied() != before or self.standby.value(has_caught_up), "the replica goes on")

    def _promote(self) -> None:
        old, new = self.primary, self.standby
        new.sql("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
        self._lead_to(new)
        self.standby = old


class Galera(Cluster):
    """Three nodes of MariaDB, of which the relay leads to one."""

    def kill_writer(self) -> None:
        """At once the relay leads to the next node, which has yet to notice the loss."""
        self._nodes.append(lost := self._nodes.pop(0))
        lost.kill()
        self._lead_to(self._nodes[0])
        self._await_size(2)

    def mend(self) -> None:
        """The lost node starts again as a copy of the third, which is stopped for that."""
        _, source, lost = self._nodes
        source.server.stop()
        self._copy(source, lost.server.directory)
        for node in source, lost:
            node.server.start()
        self._await_size(3)

    def lead_to_another(self) -> None:
        """The writer stays up, and so do its connections."""
        self._nodes.append(self._nodes.pop(0))
        self._lead_to(self._nodes[0])

    def _start(self) -> None:
        if not Path(_GALERA_LIBRARY).exists():
            raise LookupError(f"there is no {_GALERA_LIBRARY}; install Debian's galera-4")
        path = f"{Path(__file__).parent}{os.pathsep}{os.environ['PATH']}"  # for wsrep_sst_copied
        self._resources.enter_context(patch.dict(os.environ, PATH=path))
        plain = self._node("node-0", ())
        self._make_users(plain)
        plain.server.stop()
        ports = [free_port() for _ in range(3)]
        options = [self._options(port, ports) for port in ports]
        founder = self._node("node-0", (*options[0], "--wsrep-new-cluster"))
        founder.server.stop()
        for name in "node-1", "node-2":
            self._copy(founder, self._directory / name)
        founder.server.start()
        self._nodes = [self._node("node-1", options[1]), self._node("node-2", options[2])]
        self._await_size(3)
        founder.server.stop()  # from now on it must join the others, and not found a cluster
        self._nodes.append(self._node("node-0", options[0]))
        self._await_size(3)
        self.primary = self._nodes[0]

    def _options(self, port: int, ports: Sequence[int]) -> tuple[str, ...]:
        """Left to itself, Galera listens on every interface."""
        provider = (
            f"gmcast.listen_addr=tcp://{LOOPBACK}:{port}; ist.recv_addr={LOOPBACK}:{free_port()};"
            " pc.recovery=false"
        )
        return (
            *("--wsrep-on", f"--wsrep-provider={_GALERA_LIBRARY}", f"--wsrep-provider-options={provider}"),
            f"--wsrep-cluster-address=gcomm://{','.join(f'{LOOPBACK}:{each}' for each in ports)}",
            *(f"--wsrep-node-address={LOOPBACK}:{port}", f"--wsrep-node-incoming-address={LOOPBACK}"),
            *(f"--wsrep-sst-receive-address={LOOPBACK}:{free_port()}", "--wsrep-sst-method=copied"),
            *("--binlog-format=ROW", "--innodb-autoinc-lock-mode=2", f"--init-file={os.devnull}"),
        )

    def _copy(self, stopped: Node, directory: Path) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(
            stopped.server.directory, directory, ignore=shutil.ignore_patterns("*.cache", "*.sock")
        )

    def _await_size(self, size: int) -> None:
        def has_formed() -> bool:
            wanted = {"cluster_size": str(size), "ready": "ON", "local_state_comment": "Synced"}
            return all(
                node.value(f"SHOW STATUS LIKE 'wsrep_{name}'") == value
                for node in self._nodes[:size]
                for name, value in wanted.items()
            )

        until(has_formed, f"the cluster has {size} nodes")
