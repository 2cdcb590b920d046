from support.waiting import eventually


def test_nested_limits_each_fire_and_the_workers_own_outlasts_them(site, sql, two_pools):
    site.define("""
        class ThenLinger:
            def handle(self, job, call_next):
                try:
                    call_next(job)
                except queuety.JobTimeout as error:
                    note("caught", message=str(error))
                time.sleep(60)

        def define(name, seconds, middleware, **options):
            app.job(lambda: time.sleep(seconds), name=name, middleware=middleware, **options)

        define("nested", 60, [Timeout(1.5), ThenLinger(), Timeout(0.2), UniqueJob()])
        define("outer_is_shorter", 60, [Timeout(0.3), Timeout(50)])
        define("then_the_setting", 0, [ThenLinger(), Timeout(50)])
        define("replaces_the_setting", 1.5, [Timeout(50)])
        define("not_the_option", 60, [Timeout(50)], timeout=0.4)
    """)
    two_pools(max_execution_time=1)
    expected = {
        "nested": "1.5 s set by its Timeout middleware",
        "outer_is_shorter": "0.3 s set by its Timeout middleware",
        "then_the_setting": "1 s set by QUEUETY_MAX_EXECUTION_TIME",
        "replaces_the_setting": "completed",
        "not_the_option": "0.4 s set by its timeout option",
    }
    ids = {name: site.dispatch(name) for name in expected}
    for name, message in expected.items():
        (log,) = eventually(lambda name=name: sql.logs(ids[name]))
        assert (log["error_message"] or log["event"]).endswith(message)
    assert "0.2 s" in site.notes("caught")[0]["message"]
    assert sql.rows("SELECT * FROM queuety_locks") == []
