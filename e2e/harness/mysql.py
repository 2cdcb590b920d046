"""A real MariaDB beside the cluster, which pods know as the Service "mysql"."""

import getpass
import secrets
from contextlib import ExitStack

import pymysql
from pymysql.cursors import DictCursor

from e2e.harness.processes import host_ip, run
from support.ports import free_port, listens
from support.processes import running
from support.waiting import until


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.host = host_ip()
        self.port = free_port(self.host)
        self._process = ExitStack()
        self._options = [
            "--no-defaults",
            f"--datadir={folder}/data",
            f"--tmpdir={folder}",
            f"--user={getpass.getuser()}",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
        ]

    def __enter__(self):
        run(
            "mariadb-install-db", *self._options, "--auth-root-authentication-method=normal", "--skip-test-db"
        )
        self.ca = self.make_ca("ca")
        self._certify("server", "-CA", self.folder / "ca.crt", "-CAkey", self.folder / "ca.key", name="mysql")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [
            "mariadbd",
            *self._options,
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
            f"--ssl-cert={self.folder}/server.crt",
            f"--ssl-key={self.folder}/server.key",
            "--skip-name-resolve",
            "--max-connections=500",
        ]
        self._process.enter_context(running(*command, log=self.folder / "mariadb.log"))
        until(lambda: listens(self.port, self.host))

    def stop(self):
        self._process.close()

    def connect(self, database=None):
        socket = f"{self.folder}/socket"
        options = {"autocommit": True, "ssl_disabled": True, "cursorclass": DictCursor}
        return pymysql.connect(unix_socket=socket, user="root", database=database, **options)

    def sql(self, statement, *arguments, database=None):
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(statement, arguments or None)
            return list(cursor.fetchall())

    def publish(self, namespace):
        metadata = {"name": "mysql", "labels": {"kubernetes.io/service-name": "mysql"}}
        namespace.apply(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata,
                "spec": {"ports": [{"port": 3306}]},
            },
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": metadata,
                "addressType": "IPv4",
                "ports": [{"name": "", "port": self.port}],
                "endpoints": [{"addresses": [self.host]}],
            },
        )

    def make_ca(self, file):
        self._certify(file, "-addext", "keyUsage=critical,keyCertSign", name=file)
        return (self.folder / f"{file}.crt").read_text()

    def _certify(self, file, *options, name):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", self.folder / f"{file}.key", "-out", self.folder / f"{file}.crt"]
        names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
        run("openssl", "req", "-x509", *key, *files, *names, *options)


class Database:
    """An empty database with a login of its own, and the tables in which e2e/jobs.py keeps account."""

    def __init__(self, server, name):
        self.server = server
        self.name = self.user = name.replace("-", "_")
        server.sql(f"CREATE DATABASE {self.name}")
        self.use_new_login(self.user)
        self.sql(
            "CREATE TABLE runs (id SERIAL, job BIGINT, pod VARCHAR(253), supervisor INT,"
            " started DATETIME(3) DEFAULT NOW(3), finished BOOL DEFAULT FALSE, signalled BOOL DEFAULT FALSE)"
        )
        self.sql("CREATE TABLE released (job BIGINT)")
        self.sql("CREATE TABLE steps (id SERIAL, job BIGINT, step INT, pod VARCHAR(253))")

    def use_new_login(self, user):
        self.user, self.password = user, secrets.token_hex(12)
        self.server.sql("CREATE USER %s IDENTIFIED BY %s", user, self.password)
        self.server.sql(f"GRANT ALL ON {self.name}.* TO %s", user)

    def sql(self, statement, *arguments):
        return self.server.sql(statement, *arguments, database=self.name)

    @property
    def url(self):
        """For pods."""
        return f"mysql://{self.user}:{self.password}@mysql/{self.name}"

    @property
    def outside_url(self):
        return self.url.replace("@mysql/", f"@{self.server.host}:{self.server.port}/")

    def count(self, status):
        return self.sql("SELECT COUNT(*) AS n FROM queuety_jobs WHERE status = %s", status)[0]["n"]

    def job(self, job):
        return self.sql("SELECT * FROM queuety_jobs WHERE id = %s", job)[0]

    def runs(self):
        return self.sql("SELECT * FROM runs ORDER BY id")

    def release(self, *jobs):
        for job in jobs:
            self.sql("INSERT INTO released VALUES (%s)", job)
