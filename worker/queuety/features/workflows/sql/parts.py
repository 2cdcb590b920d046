"""The jobs of each run's present stage, and what they have returned.

A job moves its run on only while it has a row here with no output. That makes a run advance exactly once.
"""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from queuety.db.session import Row, Session, by_ids, delete_by_key, id_list
from queuety.jobs.payloads.packing import pack, unpack
from queuety.jobs.sql.conditions import PENDING, PROCESSING

PAGE = 500


class Part(Struct, frozen=True):
    number: int
    job_id: int
    done: bool
    job_status: str | None  # None if the job has been deleted


def add(db: Session, run_id: int, numbers: Collection[int], first_id: int) -> None:
    """For the jobs that have just been inserted for these parts, in this order."""
    # The ids of one INSERT rise, but need not be consecutive.
    rows = db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (PRIMARY) WHERE id >= %s AND run_id = %s"
        f" ORDER BY id LIMIT {len(numbers)}",
        (first_id, run_id),
    )
    values = ",".join(
        f"({run_id:d},{job_id:d},{number:d})" for number, (job_id,) in zip(numbers, rows, strict=True)
    )
    db.execute(f"INSERT INTO {db.tables.flow_parts} (run_id, job_id, number) VALUES {values}")


def of_run(db: Session, run_id: int) -> list[Part]:
    rows = db.rows(
        f"SELECT number, job_id, output IS NOT NULL, status FROM {db.tables.flow_parts} p"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = job_id WHERE p.run_id = %s ORDER BY number",
        (run_id,),
    )
    return [Part(number, job_id, bool(done), status) for number, job_id, done, status in rows]


def unclaimed_beside(db: Session, job_ids: Collection[int], most: int) -> dict[int, list[int]]:
    """By run, the other jobs of the stages that still wait for these, if no worker has claimed them."""
    jobs, ids, found = db.tables.jobs, id_list(job_ids), defaultdict(list)
    rows = db.rows(
        f"SELECT p.run_id, p.job_id FROM (SELECT DISTINCT run_id FROM {jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({ids}) AND run_id IS NOT NULL AND status IN ({PENDING}, {PROCESSING})) runs"
        f" STRAIGHT_JOIN {db.tables.flow_parts} p ON p.run_id = runs.run_id"
        f" STRAIGHT_JOIN {jobs} j ON j.id = job_id"
        f" WHERE j.status = {PENDING} AND j.attempts = 0 AND j.id NOT IN ({ids}) LIMIT {most:d}"
    )
    for run_id, job_id in rows:
        found[run_id].append(job_id)
    return found


def may_have_committed(db: Session, run_id: int) -> bool:
    """Whether a finished job of the stage is atomic, has steps, or is gone. Those must not run again."""
    return bool(
        db.rows(
            f"SELECT 1 FROM {db.tables.flow_parts} p LEFT JOIN {db.tables.jobs} j ON j.id = job_id"
            f" WHERE p.run_id = {run_id:d} AND output IS NOT NULL"
            " AND COALESCE(has_committed OR has_checkpoints, 1) LIMIT 1"
        )
    )


def awaited(db: Session, run_id: int, job_id: int) -> int | None:
    """The number of this job's part, if the run still needs it."""
    rows = db.rows(
        f"SELECT number FROM {db.tables.flow_parts} WHERE run_id = %s AND job_id = %s AND output IS NULL",
        (run_id, job_id),
    )
    return rows[0][0] if rows else None


def record(db: Session, run_id: int, job_id: int, output: str) -> bool:
    """Returns whether the run needed it."""
    return bool(
        db.execute(
            f"UPDATE {db.tables.flow_parts} SET output = %s, output_types = %s"
            " WHERE run_id = %s AND job_id = %s AND output IS NULL",
            (*unpack(output), run_id, job_id),
        )
    )


def outputs(db: Session, run_id: int) -> list[str]:
    rows = db.rows(
        f"SELECT number, output, output_types FROM {db.tables.flow_parts} WHERE run_id = %s", (run_id,)
    )
    return [pack(output, types) for _, output, types in sorted(rows)]


def remove(db: Session, run_id: int, job_ids: Collection[int] | None = None) -> None:
    """These parts, or all."""
    if job_ids is None:
        db.execute(f"{delete_by_key(db.tables.flow_parts)} WHERE run_id = %s", (run_id,))
    elif job_ids:
        db.execute(
            f"DELETE j FROM {by_ids(db.tables.flow_parts, job_ids, 'job_id')} AND run_id = %s", (run_id,)
        )


def orphans(db: Session, status: str, start: Row | None) -> tuple[dict[int, int], Row | None]:
    """For a page of the runs with this status, a job that each awaits in vain; and where the next starts."""
    run_id, job_id = start or (0, 0)
    found = db.rows(
        f"SELECT id FROM {db.tables.flow_runs} FORCE INDEX (idx_status) WHERE status = %s AND id >= %s"
        f" ORDER BY id LIMIT {PAGE}",
        (str(status), run_id),
    )
    if not (runs := [each for (each,) in found]):
        return {}, None
    rows = db.rows(
        "SELECT p.run_id, p.job_id,"
        f" p.output IS NULL AND COALESCE(j.status NOT IN ({PENDING}, {PROCESSING}), 1)"
        f" FROM {db.tables.flow_parts} p FORCE INDEX (PRIMARY)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = p.job_id"
        f" WHERE p.run_id IN ({id_list(runs)}) AND (p.run_id > %s OR p.run_id = %s AND p.job_id > %s)"
        f" ORDER BY p.run_id, p.job_id LIMIT {PAGE}",
        (run_id, run_id, job_id),
    )
    after_these_runs = (runs[-1] + 1, 0) if len(runs) == PAGE else None
    following = rows[-1][:2] if len(rows) == PAGE else after_these_runs
    return {run: job for run, job, is_orphan in rows if is_orphan}, following
