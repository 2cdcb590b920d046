"""A private MariaDB or MySQL in a directory of its own, on a loopback port."""

import fcntl
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from queuety import lifeline
from queuety.db.address import DEV_URL_FILE, Address
from queuety.db.database import Database
from queuety.errors import DatabaseError, DatabaseUnavailable, QueuetyError

# Options for a server whose data need not survive a power cut.
DISPOSABLE = (
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-file-per-table=0",
    "--innodb-doublewrite=0",
    "--skip-log-bin",
    "--loose-debug-no-sync",
    "--loose-innodb-log-file-size=16M",
)

_START_SECONDS = 120
_SYSTEM_DIRECTORIES = ("/usr/sbin", "/usr/local/sbin", "/usr/libexec")


def find_server() -> Path:
    for directory in (*os.get_exec_path(), *_SYSTEM_DIRECTORIES):
        if found := shutil.which("mariadbd", path=directory) or shutil.which("mysqld", path=directory):
            return Path(found).resolve()
    command = "brew install mariadb" if sys.platform == "darwin" else "sudo apt-get install mariadb-server"
    raise QueuetyError(f"no MariaDB or MySQL server is installed; install one, for example with `{command}`")


class EmbeddedServer:
    """Its data, port and password last from one start to the next. It never outlives this process."""

    def __init__(self, directory: Path, options: Sequence[str] = (), program: Path | None = None) -> None:
        self.directory = directory.resolve()
        self.url = ""
        self.process: subprocess.Popen[bytes] | None = None
        self._program = program or find_server()
        self._options = list(options)
        self._data = self.directory / "data"
        self._log = self.directory / "server.log"
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        try:
            self._own_directory()
            if not self._data.exists():
                self._initialize()
            self._launch(self._choose_address())
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None
        self._resources.close()

    def _own_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.directory / ".gitignore").write_text("*\n")
        guard = self._resources.enter_context((self.directory / "lock").open("w"))
        try:
            fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise QueuetyError(f"a server already runs in {self.directory}; use it, or stop it") from None

    def _initialize(self) -> None:
        """Built aside and then renamed, so that a start that is cut off leaves no half-made data."""
        draft = self.directory / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        command: list[str | Path]
        if self._program.name == "mariadbd":
            installer = self._program.parent.parent / "bin" / "mariadb-install-db"
            # A relative path, because the installer is a shell script that splits paths at spaces.
            command = [installer, "--no-defaults", "--datadir=./draft", "--skip-test-db", "--force"]
        else:
            command = [self._program, "--no-defaults", f"--datadir={draft}", "--initialize", *self._user]
        with self._log.open("wb") as log:
            done = subprocess.run(
                command,
                cwd=self.directory,
                env=os.environ | {"TMPDIR": str(self.directory)},
                stdout=log,
                stderr=log,
                check=False,
            )
        if done.returncode:
            raise DatabaseError(f"{self._program.name} could not make its data directory; see {self._log}")
        draft.rename(self._data)

    def _choose_address(self) -> Address:
        url_file = self.directory / DEV_URL_FILE.name
        before = Address.parse(url_file.read_text()) if url_file.exists() else None
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", before.port if before else 0))
            except OSError:
                probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        password = before.password if before else secrets.token_hex(16)
        self.url = f"mysql://queuety:{password}@127.0.0.1:{port}/queuety"
        url_file.write_text(self.url + "\n")
        return Address.parse(self.url)

    def _launch(self, address: Address) -> None:
        account = "'queuety'@'127.0.0.1'"
        setup = self.directory / "setup.sql"
        setup.write_text(
            "CREATE DATABASE IF NOT EXISTS queuety;\n"
            f"CREATE USER IF NOT EXISTS {account};\n"
            f"ALTER USER {account} IDENTIFIED BY '{address.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )
        read_end, write_end = os.pipe()
        self._resources.callback(os.close, write_end)
        self._resources.callback(os.close, read_end)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [
                    *(self._program, "--no-defaults", f"--datadir={self._data}", f"--init-file={setup}"),
                    *("--bind-address=127.0.0.1", f"--port={address.port}", "--skip-name-resolve"),
                    f"--tmpdir={self.directory}",  # a server that starts deletes the temporary tables there
                    "--socket=server.sock",  # relative, because a socket's path must be short
                    *("--default-time-zone=+00:00", "--loose-mysqlx=OFF", *self._user, *self._options),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[read_end],
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the pool, which needs the server while it drains
            )
            lifeline.tie(read_end, self.process.pid, signal.SIGTERM)
        self._await_ready(self.process, address)

    def _await_ready(self, process: subprocess.Popen[bytes], address: Address) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(DatabaseUnavailable):
                Database(address, "").connect().close()
                return
            time.sleep(0.05)
        raise DatabaseError(f"{self._program.name} did not start; see {self._log}")

    @property
    def _user(self) -> list[str]:
        return ["--user=root"] if os.geteuid() == 0 else []
