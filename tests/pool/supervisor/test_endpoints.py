import json
import signal
import socket

import pytest

from support.waiting import eventually


def test_metrics_count_outcomes_durations_and_workers(site):
    pool = site.pool(2)
    site.dispatch("task", {"seconds": 0.03})
    site.dispatch("task", {"fail": True}, max_attempts=2)
    site.dispatch("task", {"until": "go"})
    labels = {"queue": "default", "handler": "task"}
    outcomes = ("completed", "failed", "buried")
    eventually(lambda: all(pool.metric("queuety_jobs_total", outcome=o, **labels) == 1 for o in outcomes))
    assert pool.metric("queuety_job_duration_seconds_count", **labels) == 3
    assert pool.metric("queuety_job_duration_seconds_sum", **labels) >= 0.03
    assert pool.metric("queuety_job_wait_seconds_bucket", le="+Inf", **labels) == 3
    assert pool.metric("queuety_memory_available_bytes") > 0
    eventually(lambda: [pool.metric("queuety_workers", state=s) for s in ("busy", "idle")] == [1, 1])


@pytest.mark.stress
def test_with_a_fresh_child_for_each_of_2000_jobs_counters_never_fall_and_nothing_piles_up(site):
    pool = site.pool(2, worker_max_jobs=1, log_level="warning")
    site.dispatch("task")
    eventually(lambda: pool.metric("queuety_jobs_total"))
    series, files = len(pool.samples()), pool.family()[0].num_fds()
    site.dispatch_many("task", [{}] * 1999)
    counts = []

    def all_counted():
        counts.append(pool.metric("queuety_jobs_total"))
        return counts[-1] == 2000

    eventually(all_counted, 110)
    assert counts == sorted(counts)
    assert len(pool.samples()) == series
    eventually(lambda: pool.family()[0].num_fds() <= files + 4)


def test_liveness_follows_the_supervisors_loop_and_no_client_holds_it_up(site):
    pool = site.pool(1)
    with socket.create_connection(("127.0.0.1", pool.port)) as silent:
        silent.sendall(b"GET /metr")
        assert (pool.status("/healthz"), pool.status("/nothing")) == (200, 404)
    pool.process.send_signal(signal.SIGSTOP)
    assert pool.status("/healthz") is None


def test_a_port_in_use_is_one_line(site):
    pool = site.pool(1)
    (line,) = site.run("work", f"--metrics-port={pool.port}", expect=1, log_level="error").stderr.splitlines()
    assert f"cannot serve metrics on port {pool.port}" in line


def test_log_lines_carry_the_job_and_no_terminal_codes(site):
    site.define(r"""
        import logging

        @app.job
        def chatty():
            logging.getLogger("shop").info("mailing")
            raise ValueError("\x1b[2Jforged\nline")
    """)
    job_id = site.dispatch("chatty")
    entries = [json.loads(line) for line in site.run("flush", log_format="json").stderr.splitlines()]
    assert [(e["logger"], e["level"]) for e in entries] == [("shop", "info"), ("queuety", "warning")]
    assert {(e["job_id"], e["handler"], e["attempt"]) for e in entries} == {(job_id, "chatty", 1)}
    assert "ValueError" in entries[1]["trace"]

    job_id = site.dispatch("chatty")
    text = site.run("flush").stderr
    assert f"job_id={job_id} handler=chatty queue=default attempt=1 mailing" in text
    assert "\x1b" not in text
    assert "\nline" not in text


def test_a_scrape_of_many_series_is_whole_and_names_each_metric_once(site, sql):
    site.define("[app.job(lambda: None, name=f'job_{n}') for n in range(45)]")
    pool = site.pool(1)
    for n in range(45):
        site.dispatch(f"job_{n}")
    eventually(lambda: pool.metric("queuety_job_duration_seconds_count") == 45)
    with pool._get("/metrics") as response:
        types = [line for line in response.read().splitlines() if line.startswith(b"# TYPE")]
    assert len(types) == len(set(types)) > 3
