"""The outbox: what is left to do once an app's transaction has ended.

Such a transaction may stay open for long, so it locks only what it changes, and adds an entry here. A
connection of ours then does what follows for order keys, batches and workflow runs. The outbox also keeps the
result of a job whose row such a transaction holds, so that the worker need not wait.
"""

import json
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from queuety.db.session import PRECISELY_NOW, Session, by_ids, id_list, later, marks, text
from queuety.errors import NewerRelease

T = TypeVar("T")

PAGE = 200


class Kind(StrEnum):
    CANCEL = "cancel"
    BURY = "bury"
    RETRY = "retry"
    DELETE = "delete"
    RESULT = "result"
    AFTER = "after"  # a job runs after this one, whose settlement may not have seen it
    REVIEW = "review"  # a durable job may have to wake, to be undone or to cancel its children
    SIGNAL_RUN = "signal_run"
    CANCEL_RUN = "cancel_run"
    RETRY_RUN = "retry_run"


OF_JOBS = (Kind.CANCEL, Kind.BURY, Kind.RETRY, Kind.DELETE, Kind.RESULT)
OF_RUNS = (Kind.SIGNAL_RUN, Kind.CANCEL_RUN, Kind.RETRY_RUN)


class NewEntry(NamedTuple):
    subject: int
    queue: str | None  # whose pool must wake for it
    data: object = None  # its JSON is a storage format


class Entry(Struct, frozen=True):
    id: int
    kind: Kind
    subject: int
    data: str

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.data, type=kind)
        except msgspec.DecodeError:
            raise NewerRelease(f"entry {self.id} of the outbox") from None


def add(db: Session, kind: Kind, entries: Collection[NewEntry]) -> None:
    if entries:
        rows = (
            f"('{kind}',{each.subject:d},{text(each.queue)},%s,CONNECTION_ID(),{PRECISELY_NOW})"
            for each in entries
        )
        db.execute(
            f"INSERT INTO {db.tables.outbox} (kind, subject, queue, data, connection_id, created_at)"
            f" VALUES {','.join(rows)}",
            [json.dumps(msgspec.to_builtins(each.data)) for each in entries],
        )


def page(db: Session, after_id: int) -> list[tuple[int, str, int]]:
    """The id, kind and subject of each. A newer release may have kinds of its own."""
    return list(
        db.rows(
            f"SELECT id, kind, subject FROM {db.tables.outbox} FORCE INDEX (PRIMARY)"
            f" WHERE id > {after_id:d} ORDER BY id LIMIT {PAGE}"
        )
    )


def kinds_for(db: Session, kinds: Iterable[Kind], subject: int) -> list[tuple[int, str]]:
    """The id and kind of each of the subject's entries."""
    return list(db.rows(f"SELECT id, kind FROM {_of(db, kinds, f'= {subject:d}')}"))


def subjects_among(db: Session, kinds: Iterable[Kind], subjects: Collection[int]) -> set[int]:
    """Those that have an entry."""
    rows = subjects and db.rows(f"SELECT subject FROM {_of(db, kinds, f'IN ({id_list(subjects)})')}")
    return {subject for (subject,) in rows or ()}


def runs_of_changed(db: Session, job_ids: Collection[int]) -> dict[int, int]:
    """The workflow run of each of these jobs that is a step, also if the job has been deleted."""
    rows = job_ids and db.rows(
        f"SELECT subject, COALESCE((SELECT run_id FROM {db.tables.jobs} WHERE id = subject),"
        " IF(kind = 'result', NULL, NULLIF(JSON_UNQUOTE(JSON_EXTRACT(data, '$.before.run_id')), 'null')))"
        f" FROM {_of(db, OF_JOBS, f'IN ({id_list(job_ids)})')}"
    )
    return {job_id: int(run_id) for job_id, run_id in rows or () if run_id}


def take(db: Session, kinds: Iterable[Kind], subjects: Collection[int]) -> list[Entry]:
    """Remove and return the committed entries of these, the oldest first. It waits for no other."""
    return take_by_id(db, committed(db, kinds, subjects))


def committed(db: Session, kinds: Iterable[Kind], subjects: Collection[int]) -> dict[int, int]:
    """The subject of each of their entries, by its id. A later read sees what came with those."""
    rows = subjects and db.rows(f"SELECT id, subject FROM {_of(db, kinds, f'IN ({id_list(subjects)})')}")
    return dict(rows or ())


def take_by_id(db: Session, ids: Collection[int]) -> list[Entry]:
    rows = ids and db.rows(
        f"SELECT id, kind, subject, data FROM {by_ids(db.tables.outbox, sorted(ids))} FOR UPDATE SKIP LOCKED"
    )
    entries = [Entry(number, Kind(kind), subject, data) for number, kind, subject, data in sorted(rows or ())]
    if entries:
        db.defer(f"DELETE j FROM {by_ids(db.tables.outbox, (each.id for each in entries))}")
    return entries


def has(db: Session, kinds: Iterable[Kind], subject: str) -> str:
    """SQL for whether the subject in this column has an entry."""
    return f"EXISTS (SELECT 1 FROM {_of(db, kinds, f'= {subject}')})"


def has_no_result(db: Session) -> str:
    """SQL for a claimed row `j` whose attempt has not ended. One that has ended counts against no limit."""
    return f"NOT {has(db, [Kind.RESULT], 'j.id')}"


def writer(db: Session, job_id: int) -> int | None:
    """The connection that has changed this job last."""
    rows = db.rows(
        f"SELECT connection_id FROM {_of(db, set(OF_JOBS) - {Kind.RESULT}, f'= {job_id:d}')}"
        " ORDER BY id DESC LIMIT 1"
    )
    return rows[0][0] if rows else None


def old_results(db: Session, seconds: float) -> list[int]:
    """Some of the jobs whose results have waited for so long."""
    rows = db.rows(
        f"SELECT subject FROM (SELECT kind, subject, created_at FROM {db.tables.outbox}"
        f" ORDER BY id LIMIT {PAGE}) oldest WHERE kind = '{Kind.RESULT}' AND created_at < {later(-seconds)}"
    )
    return [job_id for (job_id,) in rows]


def wakes(db: Session, queues: Collection[str]) -> str:
    """A FROM clause for the entries that need a worker of these queues, which are its arguments."""
    return f"{db.tables.outbox} FORCE INDEX (idx_queue) WHERE queue IN ({marks(queues)})"


def needs_worker(db: Session, queues: Collection[str]) -> bool:
    return bool(db.rows(f"SELECT 1 FROM {wakes(db, queues)} LIMIT 1", list(queues)))


def defer_subjects(db: Session, kind: Kind, queues: Collection[str]) -> Callable[[], set[int]]:
    """Those of a page of the entries that need a worker of these queues."""
    read = db.defer_rows(
        f"SELECT subject FROM {wakes(db, queues)} AND kind = '{kind}' LIMIT {PAGE}", list(queues)
    )
    return lambda: {subject for (subject,) in read.get()}


def _of(db: Session, kinds: Iterable[Kind], subject_test: str) -> str:
    listed = ",".join(f"'{kind}'" for kind in kinds)
    where = f"o.subject {subject_test} AND o.kind IN ({listed})"
    return f"{db.tables.outbox} o FORCE INDEX (idx_subject) WHERE {where}"
