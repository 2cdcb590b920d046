"""The table that finds jobs by their tags."""

from collections.abc import Collection, Sequence

from queuety.db.session import Session, binary, by_ids

_PAGE = 500


def add(db: Session, job_ids: Sequence[int], tags: Sequence[str]) -> None:
    values = [f"({binary(tag)},{job_id:d})" for job_id in job_ids for tag in tags]
    for start in range(0, len(values), _PAGE):
        db.execute(
            f"INSERT INTO {db.tables.job_tags} (tag, job_id) VALUES {','.join(values[start : start + _PAGE])}"
        )


def remove(db: Session, job_ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.job_tags, job_ids, 'job_id', 'idx_job')}")
