"""The table that finds jobs by their tags."""

from collections.abc import Collection, Sequence

from queuety.storage.session import Row, Session, binary, by_ids

_PAGE = 500


def add(db: Session, job_ids: Sequence[int], tags: Sequence[str]) -> None:
    values = [f"({binary(tag)},{job_id:d})" for job_id in job_ids for tag in tags]
    for start in range(0, len(values), _PAGE):
        db.execute(
            f"INSERT INTO {db.tables.job_tags} (tag, job_id) VALUES {','.join(values[start : start + _PAGE])}"
        )


def remove(db: Session, job_ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.job_tags, job_ids, 'job_id', 'idx_job')}")


def orphans(db: Session, start: Row | None) -> tuple[set[int], Row | None]:
    """A page of the tagged jobs that another program has deleted, and where the next page starts."""
    rows = db.rows(
        f"SELECT t.job_id, j.id FROM {db.tables.job_tags} t FORCE INDEX (idx_job)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = t.job_id"
        f" WHERE t.job_id > %s ORDER BY t.job_id LIMIT {_PAGE}",
        start or (0,),
    )
    return {job_id for job_id, found in rows if not found}, rows[-1][:1] if len(rows) == _PAGE else None
