from support.waiting import throughout, until


def test_an_unreadable_database_holds_the_size_and_says_why(pool, operator):
    database, server = pool.database, pool.database.server
    pool.create(minReplicas=5).settle(5)
    pods = pool.pods()

    def holds(reason, words):
        until(lambda: pool.condition("DatabaseReachable")["reason"] == reason)
        assert words in pool.condition("DatabaseReachable")["message"]
        pool.change(minReplicas=0)
        throughout(3, lambda: pool.replicas() == 5)
        assert pool.condition("Ready")["status"] == "False"
        assert operator.metric("queuety_pool_database_up", pool) == 0
        pool.change(minReplicas=5)

    server.stop()
    try:
        holds("Unreachable", "cannot reach MySQL")
        pool.namespace.secret(pool.name, url=database.url.replace(database.password, "wrong-password"))
    finally:
        server.start()
    holds("Refused", "denied access")
    pool.namespace.secret(pool.name, url=database.url)
    pool.settle(5)

    database.sql("RENAME TABLE queuety_jobs TO elsewhere")
    holds("TablesMissing", "queuety_jobs")
    database.sql("RENAME TABLE elsewhere TO queuety_jobs")
    pool.settle(5)

    assert pool.pods() == pods
    assert pool.restarts() == 0
    deployment = pool.namespace.get("deployments", pool.name)
    public = str([operator.log(), operator.samples(), pool.status(), pool.events(), deployment])
    assert database.password not in public
    assert "wrong-password" not in public
    assert {"Unreachable", "Refused"} <= {event["reason"] for event in pool.events()}


def test_a_stalled_database_delays_no_other_pool(new_pool, operator):
    stalled, other = new_pool().create(), new_pool().create()
    stalled.settle(0)
    other.settle(0)

    def passes(pool):
        return operator.metric("queuety_pool_reconciles_total", pool)

    with stalled.database.server.connect(stalled.database.name) as connection:
        connection.query("LOCK TABLES queuety_jobs WRITE")
        until(lambda: stalled.condition("DatabaseReachable")["status"] == "False")
        stalled_before, other_before = passes(stalled), passes(other)
        other.dispatch("work", 1)
        until(lambda: passes(stalled) >= stalled_before + 2)
        assert passes(other) >= other_before + 6
        other.drained()
    stalled.settle(0)


def test_pods_and_operator_follow_a_rotated_password(pool):
    database, old_user = pool.database, pool.database.user
    pool.create(minReplicas=1).settle(1)
    old_pods = pool.pods()

    database.use_new_login(f"{old_user}_2")
    pool.namespace.secret(pool.name, url=database.url)
    database.server.sql("DROP USER %s", old_user)
    database.server.sql("KILL USER %s", old_user)

    until(lambda: not pool.pods() & old_pods)
    pool.settle(1)
    database.sql(
        "INSERT INTO queuety_jobs (handler, payload, available_at) VALUES ('work', '{}', '2000-01-01')"
    )
    pool.drained()
    pool.assert_undisturbed()


def test_tls_is_verified_against_the_short_name_by_pods_operator_and_commands(pool, operator):
    database, server, secret = pool.database, pool.database.server, f"{pool.name}-tls"
    server.sql("ALTER USER %s REQUIRE SSL", database.user)
    pool.namespace.secret(secret, password=database.password, ca=server.make_ca("another"))
    pool.create(
        minReplicas=1,
        database={
            "url": f"mysql://{database.user}@mysql/{database.name}",
            "passwordSecretRef": {"name": secret, "key": "password"},
            "caSecretRef": {"name": secret, "key": "ca"},
        },
    )
    until(lambda: "is not trusted" in pool.condition("DatabaseReachable")["message"])

    pool.namespace.secret(secret, password=database.password, ca=server.ca)
    pool.settle(1)
    operator.run(pool, "dispatch", "nap")
    until(lambda: database.count("completed") == 1)
