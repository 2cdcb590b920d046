"""status, top and inspect: slots, old transactions and many queues."""

import json
import secrets

import pytest
from click.testing import CliRunner

from queuety.admin import overview
from queuety.cli import queuety
from queuety.scaling.rule import Load
from queuety.scaling.sql import workers
from queuety.scaling.sql.workers import Identity
from support.waiting import eventually
from tests.scaling.test_backlog import fill

SHORT_OF_CPU = Load(2, 2, concurrency=100, busy_slots=3, short_of_cpu=2, held_slots=197)


def report(sql, load, name="pool", queues=("default",)):
    sql.database.run(lambda db: workers.renew(db, Identity(name, queues), load, 60, retired=False))


def counter(sql, name):
    return int(sql.rows("SHOW GLOBAL STATUS LIKE %s", name)[0]["Value"])


def run_on(url, *args):
    done = CliRunner().invoke(queuety, args, env={"QUEUETY_DATABASE_URL": url}, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_slots_are_shown_where_a_worker_has_more_than_one(cli, sql):
    report(sql, Load(4, 1, busy_slots=1))
    assert cli("status").splitlines()[0].endswith("WORKERS")
    assert "slots" not in cli("top").lower()

    report(sql, Load(2, 2, concurrency=100, busy_slots=40), "wide", ("default", "mail"))
    header, default, mail = map(str.split, cli("status").splitlines())
    assert [header[-2:], default[-2:], mail[-2:]] == [["WORKERS", "SLOTS"], ["6", "41/204"], ["2", "40/200"]]
    assert cli("top").splitlines()[0].endswith("; 41 of 204 slots in use")
    assert cli("top", "--queue=mail").splitlines()[0].endswith("; 40 of 200 slots in use")


def test_status_says_that_workers_are_short_of_cpu_while_a_job_waits(cli, sql):
    report(sql, SHORT_OF_CPU)
    assert "CPU" not in cli("status")

    sql.insert(handler="a")
    assert "default: 2 of 2 workers short of CPU, so slots stay empty" in cli("status")
    (queue,) = cli("status", "--format=json")["queues"]
    figures = ("workers", "slots", "busy_slots", "held_slots", "workers_short_of_cpu")
    assert [queue[name] for name in figures] == [2, 200, 3, 197, 2]


@pytest.mark.parametrize(
    ("load", "neighbours", "ending"),
    [
        (Load(2, 1, concurrency=100, busy_slots=40), None, "ahead of it and 40 of 200 slots busy."),
        (Load(2, 2, concurrency=100, busy_slots=200), None, "and all 200 slots of its workers busy."),
        (SHORT_OF_CPU, None, "its workers are short of CPU and take no more, so add workers or CPU."),
        (
            Load(2, 1, concurrency=100, busy_slots=1, short_of_cpu=1, held_slots=99),
            None,
            "and 1 of 200 slots busy.",
        ),
        (SHORT_OF_CPU, 0, "runs only such suspects, in a pool that runs no other suspect."),
        (SHORT_OF_CPU, 12, "in a pool that runs at most 12 other suspects."),
        (Load(2, 2, busy_slots=2), None, "and 2 of 2 workers busy."),
    ],
)
def test_inspect_says_what_keeps_a_ready_job_from_a_slot(cli, sql, load, neighbours, ending):
    report(sql, load)
    job_id = sql.insert(handler="a", max_neighbours=neighbours)
    assert cli("inspect", job_id, "--format=json")["why"].endswith(ending)


def test_each_further_queue_costs_status_three_statements(cli, sql):
    def statements(queues):
        for number in queues:
            sql.insert(handler="a", queue=f"q{number}")
            sql.insert(handler="a", queue=f"q{number}", status="processing")
        before = counter(sql, "Com_select")
        found = cli("status", "--format=json")["queues"]
        assert [(queue["ready"], queue["running"]) for queue in found] == [(1, 1)] * queues.stop
        return counter(sql, "Com_select") - before

    assert statements(range(1)) + 3 * 20 == statements(range(1, 21))


def test_status_and_top_pass_over_dead_index_entries_only_twice(cli, sql):
    def pages_read(read):
        before = counter(sql, "Innodb_buffer_pool_read_requests")
        read()
        return counter(sql, "Innodb_buffer_pool_read_requests") - before

    fill(sql, 31_000)
    with sql.connect() as old:
        old.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        # Once an old transaction has written, each dead entry costs a lookup of its row.
        old.query("INSERT INTO queuety_queue_states (queue) VALUES ('other')")
        for status in ("processing", "completed"):
            sql.rows("UPDATE queuety_jobs SET status = %s WHERE id <= 20000", status)
        once = pages_read(
            lambda: sql.rows(
                "SELECT id FROM queuety_jobs FORCE INDEX (idx_status_completed) WHERE status = 'processing'"
            )
        )

        assert "10000+" in cli("status")
        assert once > 20_000
        assert pages_read(lambda: cli("status")) < 2.5 * once
        assert pages_read(lambda: cli("top")) < 2.5 * once


@pytest.fixture
def snapshot(sql):
    with sql.connect() as connection:
        connection.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        yield connection


def test_status_names_a_transaction_once_it_is_old(cli, sql, snapshot, monkeypatch):
    assert cli("status", "--format=json")["old_transaction"] is None

    monkeypatch.setattr(overview, "OLD_TRANSACTION_SECONDS", 1)
    # The server refreshes its list of transactions only after 0.1 s without a reader.
    old = eventually(
        lambda: sql.value("SELECT SLEEP(0.11)") or cli("status", "--format=json")["old_transaction"]
    )
    assert (old["connection_id"], old["user"]) == (snapshot.thread_id(), sql.address.user)
    assert 1 <= old["seconds"] < 600
    for command in ("status", "top"):
        assert f"Connection {snapshot.thread_id()} ({sql.address.user}@{old['host']}) has had" in cli(command)
        assert f"`KILL {snapshot.thread_id()}`" in cli(command)


def test_a_login_that_may_not_see_transactions_hears_nothing_of_them(sql, snapshot, monkeypatch):
    monkeypatch.setattr(overview, "OLD_TRANSACTION_SECONDS", 0)
    user = f"reader_{secrets.token_hex(3)}"
    sql.rows(f"CREATE USER {user} IDENTIFIED BY 'secret'")
    sql.rows(f"GRANT SELECT ON {sql.name}.* TO {user}")
    url = f"mysql://{user}:secret@{sql.address.host}:{sql.address.port}/{sql.name}"

    assert run_on(url, "status") == "There are no jobs and no workers.\n"


def test_it_names_each_setting_that_lets_a_power_cut_lose_commits(new_server):
    with new_server("--innodb-flush-log-at-trx-commit=2", "--log-bin=binlog", "--sync-binlog=0") as server:
        run_on(server.url, "migrate")
        said = run_on(server.url, "status")
        assert "sync_binlog=0" in run_on(server.url, "status", "--format=json")
    for setting in ("innodb_flush_log_at_trx_commit=2", "sync_binlog=0"):
        assert f"The server has {setting}, so a power cut can lose jobs" in said


def test_a_check_exits_with_1_on_a_problem_and_not_on_a_warning(site, app):
    assert site.run("status", "--check").stdout.endswith("All is well.\n")
    app.dispatch("task", queue="mail")
    assert "problem: mail: no worker serves it" in site.run("status", "--check", expect=1).stdout
    assert "mail" not in site.run("status", "--check", "--queue=mial", expect=1).stdout
    app.queues.pause("mail")
    (concern,) = json.loads(site.run("status", "--check", "--format=json").stdout)["concerns"]
    assert (concern["severity"], concern["cause"]) == ("warning", "paused")
