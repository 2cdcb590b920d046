"""What an app attaches to a job, and what the job tells it: tags, metadata, progress and the result.

All of it is JSON in the job's row, and so goes with that. Tags are also in a table, to find jobs by.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from queuety.db.session import Session, by_ids, id_list, marks
from queuety.jobs.payloads.packing import pack, unpack
from queuety.jobs.sql.claims import MAX_READ_BYTES
from queuety.jobs.sql.conditions import OURS, PENDING, PROCESSING, STATUS

_BYTES_PER_UPDATE = 256 * 1024

_Values = Mapping[int, Sequence[str | None]]  # by job, one for each column


class Details(Struct, frozen=True):
    payload: str | None
    tags: str | None = None
    metadata: str | None = None
    progress: str | None = None
    result: str | None = None  # packed with its types


class Ending(Struct, frozen=True):
    status: str
    result: str | None  # packed with its types
    error: str | None


def read(db: Session, ids: Collection[int], *, brief: bool) -> dict[int, Details]:
    """`brief` leaves out the payload and the result."""
    payload = "NULL" if brief else f"LEFT(payload, {MAX_READ_BYTES})"
    result = "NULL, NULL" if brief else "result, result_types"
    rows = ids and db.rows(
        f"SELECT id, {payload}, tags, metadata, progress, {result} FROM {by_ids(db.tables.jobs, ids)}"
    )
    return {
        job_id: Details(payload, tags, metadata, progress, pack(result, types))
        for job_id, payload, tags, metadata, progress, result, types in rows or ()
    }


def endings(db: Session, ids: Collection[int]) -> dict[int, Ending | None]:
    """Those of the jobs that have ended, and None for each that does not exist. The others cost no row."""
    wanted = by_ids(db.tables.jobs, ids, optional=True)
    rows = db.rows(
        f"SELECT wanted, {STATUS}, result, result_types, error_message FROM {wanted}"
        f" WHERE COALESCE(status NOT IN ({PENDING}, {PROCESSING}), TRUE)"
    )
    return {
        job_id: Ending(status, pack(result, types), error) if status else None
        for job_id, status, result, types, error in rows
    }


def set_results(db: Session, results: Mapping[int, str]) -> None:
    """Each is packed with its types."""
    _set(db, ("result", "result_types"), {job_id: unpack(packed) for job_id, packed in results.items()})


def set_progress(db: Session, progress: Mapping[int, str]) -> None:
    """For rows that this transaction has locked."""
    _set(db, ("progress",), {job_id: (text,) for job_id, text in progress.items()})


def report_progress(db: Session, reports: Mapping[tuple[int, int], str]) -> None:
    """By job id and token, for the claims that still hold. It passes over rows that are being settled."""
    held = db.rows(
        f"SELECT id, claim_token FROM {by_ids(db.tables.jobs, (job_id for job_id, _ in reports))}"
        f" WHERE {OURS} FOR UPDATE SKIP LOCKED"
    )
    set_progress(db, {claim[0]: reports[claim] for claim in map(tuple, held) if claim in reports})


def _set(db: Session, columns: Sequence[str], values: _Values) -> None:
    for ids in _chunks(values):
        chosen = f"ELT(FIELD(id, {id_list(ids)}), {marks(ids)})"
        by_column = zip(columns, zip(*(values[job_id] for job_id in ids), strict=True), strict=True)
        given = {column: texts if any(texts) else () for column, texts in by_column}
        changes = ", ".join(f"{column} = {chosen if texts else 'NULL'}" for column, texts in given.items())
        db.defer(
            f"UPDATE {db.tables.jobs} FORCE INDEX (PRIMARY) SET {changes} WHERE id IN ({id_list(ids)})",
            [text for texts in given.values() for text in texts],
        )


def _chunks(values: _Values) -> Iterator[Sequence[int]]:
    ids: list[int] = []
    size = 0
    for job_id, texts in values.items():
        length = sum(map(len, filter(None, texts)))
        if ids and size + length > _BYTES_PER_UPDATE:
            yield ids
            ids, size = [], 0
        ids.append(job_id)
        size += length
    if ids:
        yield ids
