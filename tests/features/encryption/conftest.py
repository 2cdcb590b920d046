import base64

import pytest

from queuety import Queuety

SECRET = "4111-1111-secret"


KEY, NEW = (base64.b64encode(bytes([byte] * 32)).decode() for byte in (1, 255))


def everything_in(sql):
    return repr([sql.rows(f"SELECT * FROM {table}") for table in sql.column("SHOW TABLES")])


@pytest.fixture
def app(make_app) -> Queuety:
    return make_app(encryption_keys=KEY)
