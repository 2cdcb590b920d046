"""Real dispatches from a scenario, and large backlogs that the server copies from one of them."""

from benchmarks.apps.scheduling_jobs import Jobs, define
from benchmarks.harness.rows import sequence
from benchmarks.harness.stage import Site
from queuety import Queuety
from queuety.db.session import Session


def jobs_of(site: Site) -> Jobs:
    return define(Queuety(database_url=site.url), site.journal)


def copy_job(site: Site, job_id: int, count: int) -> range:
    """More jobs that differ from this one only in their ids and numbers, in the side tables too."""
    db, tables, numbers = site.db, site.db.tables, site.take_numbers(count)
    ((newest,),) = db.rows(f"SELECT MAX(id) FROM {tables.jobs}")
    new_id = f"seq - {numbers.start:d} + {newest + 1:d}"
    payload = "REGEXP_REPLACE(payload, '(\"number\": ?)[0-9]+', CONCAT('\"number\":', seq))"
    _copy_row(db, tables.jobs, f"id = {job_id:d}", numbers, id=new_id, payload=payload)
    for table in (tables.expiries, tables.order_waiters):
        _copy_row(db, table, f"job_id = {job_id:d}", numbers, job_id=new_id)
    return numbers


def _copy_row(db: Session, table: str, which: str, numbers: range, **changed: str) -> None:
    columns = [row[0] for row in db.rows(f"SHOW COLUMNS FROM {table}") if " GENERATED" not in row[-1]]
    values = [changed.get(column, f"`{column}`") for column in columns]
    db.execute(
        f"INSERT INTO {table} (`{'`, `'.join(columns)}`) SELECT {', '.join(values)}"
        f" FROM (SELECT * FROM {table} WHERE {which} LIMIT 1) original, {sequence(db, numbers)}"
    )
