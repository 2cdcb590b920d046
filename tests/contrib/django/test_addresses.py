"""Our connections go where Django's go, and as safely."""

import json

from tests.db.test_session import certificate
from tests.harness.schema import Schema

PROBE = """
import json
from django.db import connections
from queuety import QueuetyError
from queuety.contrib.django import addresses
from queuety.db.database import Database

def session(rows):
    return [rows("SELECT CURRENT_USER()")[0][0], bool(rows("SHOW STATUS LIKE 'Ssl_cipher'")[0][1])]

def ours(alias):
    try:
        return Database(addresses.of_alias(alias), "").run(lambda db: session(db.rows))
    except QueuetyError as error:
        return str(error)

def djangos_user(alias):
    try:
        with connections[alias].cursor() as cursor:
            cursor.execute("SELECT CURRENT_USER()")
            return cursor.fetchone()[0]
    except Exception:
        return None

print(json.dumps({alias: [ours(alias), djangos_user(alias)] for alias in connections}))
"""


def test_sockets_option_files_and_tls(make_project, new_server, tmp_path):
    authority = certificate(tmp_path / "ca", "ca")
    for name in ("server", "client"):
        certificate(tmp_path / name, "127.0.0.1" if name == "server" else name, authority)
    certificate(tmp_path / "stranger", "stranger")
    files = {"ca": "ca.pem", "cert": "server.pem", "key": "server.key"}
    with new_server(*(f"--ssl-{option}={tmp_path / file}" for option, file in files.items())) as server:
        schema, socket = Schema(server), str(server.directory / "data/server.sock")
        for account, rule in (("'local'@'localhost'", ""), ("'certified'@'127.0.0.1'", "REQUIRE X509")):
            schema.rows(f"CREATE USER {account} IDENTIFIED BY 'p=w d' {rule}")
            schema.rows(f"GRANT ALL ON {schema.name}.* TO {account}")
        project = make_project(schema)
        project.write("my.cnf", f'[client]\nuser = local\npassword = "p=w d"\nsocket = {socket}')
        local, certified = ({"USER": user, "PASSWORD": "p=w d"} for user in ("local", "certified"))
        own = {"cert": "client.pem", "key": "client.key"}
        cases = {
            "host_as_socket": local | {"HOST": socket},
            "socket_option": local | {"HOST": "", "OPTIONS": {"unix_socket": socket}},
            "option_file": {
                "HOST": "",
                "USER": "",
                "PASSWORD": "",
                "OPTIONS": {"read_default_file": "my.cnf"},
            },
            "client_certificate": certified | {"OPTIONS": {"ssl": own}},
            "no_certificate": certified,
            "right_ca": {"OPTIONS": {"ssl": {"ca": "ca.pem", "check_hostname": False}}},
            "wrong_ca": {"OPTIONS": {"ssl": {"ca": "stranger.pem"}}},
            "wrong_ca_by_keyword": {"OPTIONS": {"ssl_ca": "stranger.pem", "ssl_verify_cert": True}},
            "wrong_name": {"OPTIONS": {"ssl": {"ca": "ca.pem"}, "ssl_mode": "VERIFY_IDENTITY"}},
            "disabled": {"OPTIONS": {"ssl_mode": "DISABLED"}},
        }
        project.write(
            "settings.py", f"DATABASES |= {{k: DATABASES['default'] | v for k, v in {cases}.items()}}"
        )
        found = json.loads(project.shell(PROBE).splitlines()[-1])
        schema.disconnect()

    for case in ("host_as_socket", "socket_option", "option_file"):
        assert found[case] == [["local@localhost", False], "local@localhost"], case
    assert found["client_certificate"] == [["certified@127.0.0.1", True], "certified@127.0.0.1"]
    assert "denied access" in found["no_certificate"][0]
    assert (found["right_ca"][0][1], found["disabled"][0][1]) == (True, False)
    for case in ("wrong_ca", "wrong_ca_by_keyword", "wrong_name"):
        assert "is not trusted" in found[case][0], case
    assert "p=w d" not in str(found)
