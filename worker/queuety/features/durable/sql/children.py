"""The children of each step, with how they have ended. So a child's own row may be deleted at any time.

Only transactions of ours write these rows.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from queuety.db.session import PRECISELY_NOW, Row, Session, by_ids, id_list
from queuety.features.durable.model import Child, State
from queuety.jobs.payloads.packing import SEPARATOR
from queuety.jobs.sql.conditions import COMPLETED, IS_CANCELLED, PENDING, PROCESSING
from queuety.models import Parent

PAGE = 500

_MOST_DEPTH = 1000
_UNFINISHED = f"{State.UNFINISHED:d}"
_FAILED = f"{State.BURIED:d},{State.CANCELLED:d}"
_ENDED = f"{State.COMPLETED:d},{_FAILED}"
_ANY = f"{_UNFINISHED},{_ENDED}"
# Of a job's row. An undo that is buried has yet to be done.
_STATE = (
    f"CASE WHEN status = {COMPLETED} THEN {State.COMPLETED:d} WHEN {IS_CANCELLED} THEN {State.CANCELLED:d}"
    f" WHEN status IN ({PENDING}, {PROCESSING}) OR is_undo THEN {_UNFINISHED} ELSE {State.BURIED:d} END"
)
_OUTCOME = (
    f"IF(status = {COMPLETED}, NULLIF(CONCAT_WS('{SEPARATOR}', result, result_types), ''), error_message)"
)


class Failed(NamedTuple):
    id: int
    position: int


def add(db: Session, parents: Mapping[int, Parent]) -> None:
    """For new jobs, by id."""
    rows = (f"({job_id:d},{each.id:d},{each.step:d},{each.position:d})" for job_id, each in parents.items())
    db.execute(
        f"INSERT INTO {db.tables.children} (job_id, parent_id, step, position) VALUES {','.join(rows)}"
    )


def of_step(db: Session, parent_id: str, step: str, states: str = _ANY) -> str:
    """A FROM clause for rows `c`, with the ids as SQL."""
    return f"{_in(db, states)} AND c.parent_id = {parent_id} AND c.step = {step}"


def any_unfinished(db: Session, parent_id: str, step: str) -> str:
    """From the end, since the start has the dead entries of the children that have run."""
    rows = of_step(db, parent_id, step, _UNFINISHED)
    return f"((SELECT 1 FROM {rows} ORDER BY c.job_id DESC LIMIT 1) IS NOT NULL)"


def any_failed(db: Session, parent_id: int, step: str) -> str:
    """With one range for each state. For a list of states the server would read those of all parents."""
    ranges = (of_step(db, f"{parent_id:d}", step, state) for state in _FAILED.split(","))
    return f"({' OR '.join(f'(SELECT 1 FROM {each} LIMIT 1)' for each in ranges)}) IS TRUE"


def copy_states(db: Session, ids: Collection[int]) -> None:
    """From the rows of these jobs, which this transaction has locked or deleted. It locks no job."""

    def own(column: str) -> str:
        return f"(SELECT {column} FROM {db.tables.jobs} WHERE id = job_id)"

    db.defer(
        # Each assignment sees those before it. A job that is gone tells nothing new of one that had ended.
        f"UPDATE {db.tables.children} FORCE INDEX (PRIMARY) SET ended_at = {PRECISELY_NOW},"
        f" outcome = IF({own('1')}, {own(_OUTCOME)}, IF(state = {_UNFINISHED}, 'it was deleted', outcome)),"
        f" state = COALESCE({own(_STATE)}, NULLIF(state, {_UNFINISHED}), {State.CANCELLED:d})"
        f" WHERE job_id IN ({id_list(ids)}) AND NOT is_final AND state <> {State.COMPLETED:d}"
    )


def catch_up(db: Session, ids: Collection[int]) -> None:
    """`copy_states` for jobs that may be being settled. That is waited for, or else comes afterwards."""
    ordered = sorted(ids)
    for page in (ordered[start : start + PAGE] for start in range(0, len(ordered), PAGE)):
        db.rows(f"SELECT 1 FROM {by_ids(db.tables.children, page, 'job_id')} FOR UPDATE")
        copy_states(db, page)


def failed(db: Session, parent_id: int, step: int) -> list[Failed]:
    rows = db.rows(f"SELECT job_id, position FROM {of_step(db, f'{parent_id:d}', f'{step:d}', _FAILED)}")
    return [Failed(*row) for row in rows]


def set_final(db: Session, parent_id: int, step: int, value: bool) -> None:
    """Once a parent has seen a child fail, a retry of that child changes nothing for it."""
    if ids := [child.id for child in failed(db, parent_id, step)]:
        db.defer(f"UPDATE {by_ids(db.tables.children, ids, 'job_id')} SET is_final = {value:d}")


def bytes_of_results(db: Session, parent_id: int) -> int:
    rows = db.rows(f"SELECT SUM(LENGTH(outcome)) FROM {_in(db, _ENDED)} AND parent_id = {parent_id:d}")
    return int(rows[0][0] or 0)


def ended(db: Session, parent_id: int, steps: Collection[int]) -> dict[int, list[Child]]:
    """By step, in the order of its call."""
    rows = db.rows(
        f"SELECT step, position, job_id, state, outcome FROM {_in(db, _ENDED)}"
        f" AND parent_id = {parent_id:d} AND step IN ({id_list(steps)})"
    )
    found = defaultdict(list)
    for step, _, job_id, state, outcome in sorted(rows):
        found[step].append(Child(job_id, State(state), outcome))
    return found


def counts(db: Session, parent_id: int) -> list[tuple[int, State, int, int]]:
    """For each step and state: how many children, and the id of the first."""
    rows = db.rows(
        f"SELECT step, state, COUNT(*), MIN(job_id) FROM {_in(db, _ANY)} AND parent_id = {parent_id:d}"
        " GROUP BY state, step"
    )
    return [(step, State(state), count, first) for step, state, count, first in rows]


def unfinished(db: Session, parents: Collection[int], most: int = PAGE) -> list[int]:
    """A page of those that were called, also if they have failed and been retried. No undo is among them."""
    states = f"{_UNFINISHED},{_FAILED}"
    rows = db.rows(
        f"SELECT job_id FROM {_in(db, states)} AND c.parent_id IN ({id_list(parents)})"
        f" AND (SELECT NOT is_undo AND status IN ({PENDING}, {PROCESSING}) FROM {db.tables.jobs}"
        f"  WHERE id = job_id) LIMIT {most:d}"
    )
    return [job_id for (job_id,) in rows]


def order_keys_above(db: Session, job_id: int | None) -> set[str]:
    """Those that the job and its ancestors hold while they wait."""
    keys = set()
    for _ in range(_MOST_DEPTH):
        rows = job_id and db.rows(
            "SELECT CONVERT(order_key USING utf8mb4), IF(is_undo, NULL, parent_id)"
            f" FROM {db.tables.jobs} WHERE id = {job_id:d}"
        )
        if not rows:
            break
        key, job_id = rows[0]
        keys.add(key)
    return keys - {None}


def remove(db: Session, ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.children, ids, 'job_id')}") if ids else 0


def remove_ended(db: Session, parents: Collection[int]) -> None:
    rows = db.rows(f"SELECT job_id FROM {_in(db, _ENDED)} AND parent_id IN ({id_list(parents)})")
    for start in range(0, len(rows), 10 * PAGE):
        remove(db, [job_id for (job_id,) in rows[start : start + 10 * PAGE]])


def unnoticed(db: Session, start: Row | None) -> tuple[dict[int, int], Row | None]:
    """Of a page of the unfinished, those that another program has ended or deleted, each with its parent.

    Also returns where the next page starts.
    """
    parent, step, job = start or (0, 0, 0)
    rows = db.rows(
        f"SELECT parent_id, step, job_id, (SELECT {_STATE} FROM {db.tables.jobs} WHERE id = job_id)"
        f" FROM {_in(db, _UNFINISHED)} AND (parent_id > %s OR parent_id = %s AND step > %s"
        f"  OR parent_id = %s AND step = %s AND job_id > %s) ORDER BY parent_id, step, job_id LIMIT {PAGE}",
        (parent, parent, step, parent, step, job),
    )
    found = {job_id: parent_id for parent_id, _, job_id, state in rows if state != State.UNFINISHED}
    return found, rows[-1][:3] if len(rows) == PAGE else None


def orphans(db: Session, start: Row | None) -> tuple[list[int], Row | None]:
    """Of a page, the ended children of jobs that have completed or are gone; and where the next starts."""
    rows = db.rows(
        f"SELECT job_id, state <> {_UNFINISHED} AND COALESCE((SELECT status = {COMPLETED}"
        f"  FROM {db.tables.jobs} WHERE id = c.parent_id), 1)"
        f" FROM {db.tables.children} c WHERE job_id > %s ORDER BY job_id LIMIT {PAGE}",
        start or (0,),
    )
    return [job_id for job_id, is_orphan in rows if is_orphan], rows[-1][:1] if len(rows) == PAGE else None


def _in(db: Session, states: str) -> str:
    return f"{db.tables.children} c FORCE INDEX (idx_step) WHERE c.state IN ({states})"
