import pytest

from queuety import SettingsError
from queuety.db.address import Address, SslMode
from queuety.settings import Settings


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mysql://u:p@db:3307/shop", ("u", "p", "db", 3307, "shop")),
        ("mariadb://u@db/shop\n", ("u", "", "db", 3306, "shop")),
        ("mysql+pymysql://u:p%40%C3%A9@[::1]/shop?charset=utf8mb4", ("u", "p@é", "::1", 3306, "shop")),
        ("mysql://me@corp:p@s/s#w?d@db.example/shop", ("me@corp", "p@s/s#w?d", "db.example", 3306, "shop")),
    ],
)
def test_urls(url, expected):
    address = Address.parse(url)
    assert (address.user, address.password, address.host, address.port, address.database) == expected


@pytest.mark.parametrize(
    "url",
    [
        "postgres://u:hunter2@db/shop",
        "mysql://u:hunter2@db",
        "mysql://u:hunter2@db:99999/shop",
        "mysql://u:hunter2/shop",
        "mysql://u:p@db/shop?hunter2=1",
        "mysql://u:p@db/shop?ssl_mode=hunter2",
    ],
)
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(SettingsError, match="database URL") as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value).lower()


def test_a_ca_alone_means_that_it_is_verified():
    assert Address.parse("mysql://u@h/d?ssl_ca=ca.pem").mode is SslMode.VERIFY_CA
    settings = Settings(database_url="mysql://u@h/d", database_ca="ca.pem")
    assert Address.from_settings(settings).mode is SslMode.VERIFY_IDENTITY


def test_the_password_setting_beats_the_urls():
    settings = Settings(database_url="mysql://u:old@h/d", database_password="new")
    assert Address.from_settings(settings).password == "new"
