"""What `status` and `inspect` make of PHP Queuety's workers, which show only in the log."""

from queuety.models import Catalog
from queuety.scaling.rule import Load
from queuety.scaling.sql import catalogs
from tests.cli.test_status import report


def log(sql, queue, handler, event="started", minutes_ago=0):
    """As PHP does, by the server's local clock."""
    sql.rows(
        "INSERT INTO queuety_logs (queue, handler, event, created_at)"
        " VALUES (%s, %s, %s, NOW() - INTERVAL %s MINUTE)",
        *(queue, handler, event, minutes_ago),
    )


def test_a_queue_that_php_serves_needs_no_python_worker(cli, sql):
    job = sql.insert(handler="mail", queue="site")
    log(sql, "Site", "mail", minutes_ago=2)
    sql.insert(handler="report", queue="stalled")
    log(sql, "stalled", "report", minutes_ago=180)
    sql.insert(handler="resize", queue="python")
    log(sql, "python", "resize", "completed")
    log(sql, "python", "_worker")
    for _ in range(10):  # a busy queue fills the end of the log
        sql.rows("INSERT INTO queuety_logs (handler, event) VALUES " + ",".join(["('x', 'completed')"] * 200))

    assert [line for line in cli("status").splitlines() if line.startswith("problem: ")] == [
        "problem: stalled: PHP Queuety served it, and has started no job for 3h; check its workers",
        "problem: python: no worker serves it; "
        "start `queuety --app module:app work --queue=python`, or add it to a QueuetyPool's queues",
    ]
    assert [queue["served"] for queue in cli("status", "--format=json")["queues"]] == [False, True, False]
    assert "waits for a worker of PHP Queuety" in cli("inspect", job)


def test_status_warns_of_a_queue_that_both_languages_serve(cli, sql):
    report(sql, Load(2, 0), queues=("moved", "both"))
    sql.database.run(lambda db: catalogs.publish(db, "t", "pool", Catalog({}, queues=("asleep",))))
    sql.insert(handler="a", queue="asleep", status="completed")
    log(sql, "moved", "a", minutes_ago=60)
    for queue in ("both", "asleep"):
        log(sql, queue, "a")

    warned = [
        line.split(": ")[1] for line in cli("status").splitlines() if "shared by PHP and Python" in line
    ]
    assert warned == ["asleep", "both"]
