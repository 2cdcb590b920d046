import pytest

from queuety.db.address import Address, SslMode
from queuety.errors import SettingsError
from queuety_operator import console
from queuety_operator.database import addresses, credentials
from queuety_operator.database.credentials import Login
from queuety_operator.planning.objects import Secret
from tests.kubernetes_operator.builders import pool

URL = "mysql://shop:hunter2@mysql/shop"


def resolve(uid="uid", **values):
    database = {f"{key}SecretRef": {"name": "db", "key": key} for key in values}
    secret = Secret(uid, {key: value.encode() for key, value in values.items()})
    return credentials.resolve(pool(database=database).spec.database, {"db": secret})


def test_a_password_overrides_the_urls_as_it_does_in_a_pod():
    assert resolve(url=f"{URL}\n", password=" other\n").operator.address().password == " other"


def test_the_operators_own_url_takes_the_ca_but_not_the_pods_password():
    address = resolve(
        url=URL, password="pods", ca="PEM", operatorUrl="mysql://ops:own@db/shop"
    ).operator.address()
    assert (address.user, address.password, address.ca_text) == ("ops", "own", "PEM")
    assert address.mode is SslMode.VERIFY_IDENTITY


def test_the_digest_follows_the_pods_login_alone_and_is_salted():
    digest = resolve(url=URL).digest
    assert resolve(url=URL, operatorUrl="mysql://ops@db/shop").digest == digest
    assert resolve(url=URL.replace("hunter2", "hunter3")).digest != digest
    assert resolve(uid="another", url=URL).digest != digest


def test_no_repr_and_no_error_shows_a_password():
    assert "hunter2" not in repr(resolve(url=URL, password="hunter2"))
    with pytest.raises(SettingsError, match="malformed") as error:
        resolve(url="mysql://shop:hunter2").operator.address()
    assert "hunter2" not in str(error.value)


def test_an_empty_key_is_named():
    with pytest.raises(SettingsError, match="the Secret db has nothing under the key url"):
        resolve(url="\n")


def test_a_pool_cannot_name_a_file_of_the_operator():
    url = f"{URL}?ssl_ca=/certs/ca.pem"
    with pytest.raises(SettingsError, match="use caSecretRef"):
        Login(url).address()
    assert Login(url, ca="PEM").address().ca_file is None


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.1"])
def test_a_pool_cannot_name_a_socket_of_the_operator(host):
    with pytest.raises(SettingsError, match="operatorUrlSecretRef"):
        addresses.locate(Address.parse(f"mysql://shop@{host}/shop"), "store")


def test_addresses_of_the_pod_or_its_link_are_local():
    assert all(map(addresses.is_local, ["::1", "::ffff:127.0.0.1", "0.0.0.0", "fe80::1", "169.254.0.9"]))
    assert not any(map(addresses.is_local, ["10.0.0.1", "2001:db8::1"]))


def test_a_short_host_is_in_the_pools_namespace():
    assert addresses.qualified("mysql", "store") == "mysql.store.svc"
    assert addresses.qualified("db.example.com", "store") == "db.example.com"
    resolv_conf = "search queuety.svc.cluster.local svc.cluster.local\noptions ndots:5\n"
    assert console.search_domains(resolv_conf, "store") == "store.svc.cluster.local svc.cluster.local"
