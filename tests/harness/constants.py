"""Waits of the product that a test may cut short in its processes, with `site.shorten(NAME)`.

None is cut for all tests, since on a busy machine a job that is meant to end in time would miss it.
Above each is a test that keeps the real value.
"""

SHORTENED = {
    # test_a_time_limit_holds_however_the_job_behaves
    "kill grace": {"queuety.jobs.time_limits.KILL_GRACE_SECONDS": 2},
    # test_the_child_that_grows_is_killed_first_and_pays_only_if_it_ran_alone
    "wait for memory": {"queuety.limits.decisions.PATIENCE_SECONDS": 1},
}
