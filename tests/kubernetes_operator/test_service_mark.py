"""Which pools `queuety status` counts as serving their queues while they have no pod."""

from contextlib import closing

from queuety.db.address import Address
from queuety.db.database import Database
from queuety.models import Catalog
from queuety.scaling.sql import catalogs
from queuety_operator.controller.service_mark import ServiceMark
from queuety_operator.planning.manifests import template_key
from tests.kubernetes_operator.builders import pool
from tests.kubernetes_operator.test_grants import login


def publish(database, shop):
    catalog = Catalog({}, queues=shop.spec.queues)
    database.run(lambda db: catalogs.publish(db, template_key(shop), str(shop.id), catalog))


def renew(database, shop):
    database.run(lambda db: ServiceMark(shop.id).renew(db, shop))


def served(database):
    return [queue for catalog in database.run(catalogs.current_catalogs) for queue in catalog.queues]


def test_the_mark_lapses_if_the_pool_goes_while_the_operator_is_away(sql, database):
    publish(database, pool())
    renew(database, pool())
    assert served(database) == ["default"]

    sql.rows("UPDATE queuety_catalogs SET served_until = served_until - INTERVAL 61 SECOND")
    assert served(database) == []


def test_a_pool_that_is_rolled_back_serves_its_earlier_queues(database):
    publish(database, old := pool(queues=["old"]))
    publish(database, pool(queues=["new"]))
    assert served(database) == ["new"]  # as under an operator that marks nothing

    renew(database, old)
    assert served(database) == ["old"]


def test_a_suspended_pool_serves_nothing(database):
    publish(database, pool())
    renew(database, pool(suspend=True))
    assert served(database) == []


def test_a_login_without_the_grant_is_told_once(sql, database, caplog):
    publish(database, shop := pool())
    url, mark = login(sql, "operator"), ServiceMark(shop.id)
    sql.rows(f"REVOKE UPDATE ON queuety_catalogs FROM operator_{sql.name}")
    with closing(Database(Address.parse(url), "queuety_").connect()) as db:
        mark.renew(db, shop)
        mark.renew(db, shop)

    assert caplog.text.count("grant the user that right") == 1
    assert served(database) == ["default"]
