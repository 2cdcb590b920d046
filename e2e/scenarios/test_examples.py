"""The manifests in examples/, applied as their comments say."""

from e2e.harness.pools import Pool
from support.waiting import until

DJANGO = "examples/django_shop/kubernetes"


def test_the_django_project_is_migrated_runs_its_jobs_and_names_a_wrong_password(site, operator):
    pool, namespace = site.pool("django-shop"), site.namespace
    namespace.secret("shop-db", url=pool.database.url)
    namespace.kubectl("replace", "--force", "-f", f"{DJANGO}/migrate.yaml")
    namespace.kubectl("wait", "job/shop-migrate", "--for=condition=Complete", "--timeout=180s")
    pool.app.dispatch("award_points", {"email": "ada@example.com", "points": 10})
    namespace.kubectl("apply", "-f", f"{DJANGO}/pool.yaml")
    try:
        pool.drained()
        assert pool.database.sql("SELECT points FROM orders_account") == [{"points": 10}]
        until(lambda: operator.metric("queuety_pool_reserved_connections", pool) == 3 + 4 + 10)

        pool.change(release=None, env=[{"name": "DB_PASSWORD", "value": "not-the-password"}])
        until(lambda: "denied access to user" in pool.condition("Stalled")["message"])
    finally:
        pool.delete()
        namespace.kubectl("delete", "job", "shop-migrate")


def test_two_pools_serve_a_queue_each(site, operator):
    mail = site.pool("shop-mail")
    images = Pool(site.namespace, "shop-images", mail.database)
    site.namespace.secret("shop-db", url=mail.database.url)
    site.namespace.kubectl("apply", "-f", "examples/two_pools.yaml")
    try:
        mail.settle(1)
        jobs = {mail: "default", images: "images"}
        jobs = {
            pool: mail.app.dispatch("send_receipt", {"order_id": 1}, queue=name)
            for pool, name in jobs.items()
        }
        mail.drained()
        assert all(mail.database.job(job)["claimed_by"].startswith(pool.name) for pool, job in jobs.items())
    finally:
        site.namespace.kubectl("delete", "-f", "examples/two_pools.yaml")
