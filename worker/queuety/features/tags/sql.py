"""The table that finds jobs by their tags."""

from collections.abc import Collection, Mapping, Sequence

from queuety.db.paging import Page
from queuety.db.session import Row, Session, binary, by_ids

_PAGE = 500


def add(db: Session, tags: Mapping[int, Sequence[str]]) -> None:
    """For new jobs, by id."""
    values = [f"({binary(tag)},{job_id:d})" for job_id in tags for tag in tags[job_id]]
    for start in range(0, len(values), _PAGE):
        db.execute(
            f"INSERT INTO {db.tables.job_tags} (tag, job_id) VALUES {','.join(values[start : start + _PAGE])}"
        )


def remove(db: Session, job_ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.job_tags, job_ids, 'job_id', 'idx_job')}")


def of_purged_jobs(db: Session, start: Row | None) -> Page:
    """Those of jobs that PHP Queuety has purged."""
    rows = db.rows(
        f"SELECT t.job_id, j.id FROM {db.tables.job_tags} t FORCE INDEX (idx_job)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = t.job_id"
        f" WHERE t.job_id > %s ORDER BY t.job_id LIMIT {_PAGE}",
        start or (0,),
    )
    gone = {job_id for job_id, found in rows if not found}
    return Page(remove(db, gone) if gone else 0, rows[-1][:1] if len(rows) == _PAGE else None)
