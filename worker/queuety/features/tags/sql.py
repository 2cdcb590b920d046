"""The table that finds jobs by their tags."""

import json
from collections.abc import Collection, Mapping, Sequence

from queuety.db.paging import Page
from queuety.db.session import NOW, Row, Session, binary, by_ids, later

_PAGE = 500


def add(db: Session, tags: Mapping[int, Sequence[str]]) -> None:
    """For new jobs, by id."""
    values = [f"({binary(tag)},{job_id:d})" for job_id in tags for tag in tags[job_id]]
    for start in range(0, len(values), _PAGE):
        db.execute(
            f"INSERT INTO {db.tables.job_tags} (tag, job_id) VALUES {','.join(values[start : start + _PAGE])}"
        )


def replace(db: Session, job_id: int, tags: Sequence[str]) -> None:
    """For a locked job. Each row goes by its key, so a caller's transaction locks no gap."""
    ((before,),) = db.rows(f"SELECT tags FROM {db.tables.jobs} WHERE id = {job_id:d} FOR UPDATE")
    for tag in json.loads(before or "[]"):
        db.execute(f"DELETE FROM {db.tables.job_tags} WHERE tag = {binary(tag)} AND job_id = {job_id:d}")
    add(db, {job_id: tags})
    db.execute(f"UPDATE {db.tables.jobs} SET tags = {binary(json.dumps(tags))} WHERE id = {job_id:d}")


def jobs_with(db: Session, tags: Sequence[str]) -> list[int]:
    pages = (",".join(map(binary, tags[start : start + _PAGE])) for start in range(0, len(tags), _PAGE))
    select = f"SELECT job_id FROM {db.tables.job_tags} FORCE INDEX (PRIMARY) WHERE tag IN"
    return [job_id for page in pages for (job_id,) in db.rows(f"{select} ({page})")]


def cancel(db: Session, tags: Sequence[str], seconds: float) -> None:
    """For so long, no job starts that has a follow-up and one of these, also if it is dispatched later."""
    values = [f"({binary(tag)},{later(seconds)})" for tag in sorted(tags)]
    for start in range(0, len(values), _PAGE):
        db.execute(
            f"INSERT INTO {db.tables.cancelled_tags} (tag, expires_at)"
            f" VALUES {','.join(values[start : start + _PAGE])}"
            " ON DUPLICATE KEY UPDATE expires_at = VALUES(expires_at)"
        )


def any_cancelled(db: Session, tags: Sequence[str]) -> bool:
    listed = ",".join(map(binary, tags))
    return bool(db.rows(f"SELECT 1 FROM {db.tables.cancelled_tags} WHERE tag IN ({listed})"))


def cancelled(db: Session, most: int) -> list[str]:
    """The latest."""
    rows = db.rows(f"SELECT tag FROM {db.tables.cancelled_tags} ORDER BY expires_at DESC LIMIT {most:d}")
    return [tag.decode() for (tag,) in rows]


def forget_cancelled(db: Session) -> bool:
    """Returns whether there may be more."""
    rows = db.rows(
        f"SELECT tag FROM {db.tables.cancelled_tags} FORCE INDEX (idx_expires)"
        f" WHERE expires_at <= {NOW} LIMIT {_PAGE} FOR UPDATE SKIP LOCKED"
    )
    if rows:
        db.execute(
            f"DELETE FROM {db.tables.cancelled_tags} WHERE tag IN %s", (tuple(tag for (tag,) in rows),)
        )
    return len(rows) == _PAGE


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
