"""Finding jobs by any mix of filters, in steps of bounded cost.

No index serves every mix. So a scanner follows the one that suits best, tests the rest on each row, and says
how far it has come.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from queuety.db.paging import first_id_since, last_id
from queuety.db.session import NOW, Args, Session, all_given, by_ids, id_list
from queuety.features.batches.sql.members import State
from queuety.jobs.sql.conditions import (
    BURIED,
    IS_WAITING,
    KNOWN_PRIORITY,
    NOT_PHPS_OWN,
    PENDING,
    PROCESSING,
    UNKNOWN_PRIORITY,
    blocks_its_key,
    has_status,
)
from queuety.models import SHOWN_STATUSES, JobStatus, Priority
from queuety.scaling.sql import catalogs, counts

COUNTED = 10_000
MOST_SEARCHED_BYTES = 16 * 1024

_MOST_RANGES = 200
_LEAST_SHARE, _PROBED = 64, 1000
_PRIORITIES = (*(f"priority = {n:d}" for n in Priority), UNKNOWN_PRIORITY)
# Dispatches that overlap may get their ids and their times in different orders.
_OVERLAP = timedelta(seconds=2)
_STORED_AS = {JobStatus.CANCELLED: JobStatus.FAILED}
# A time far ahead is that of another program, in another zone.
_HAS_ENDED_SINCE = (
    f"(status NOT IN ({PENDING}, {PROCESSING}) AND COALESCE(COALESCE(completed_at, failed_at)"
    f" BETWEEN %s + INTERVAL 1 SECOND AND {NOW} + INTERVAL 1 MINUTE, FALSE))"
)
_HAVE_AN_END = (JobStatus.COMPLETED, JobStatus.CANCELLED)


@dataclass(frozen=True, slots=True)
class Selection:
    """The jobs that pass all of the tests that are given."""

    ids: tuple[int, ...] = ()
    queues: tuple[str, ...] = ()
    handler: str | None = None
    statuses: tuple[str, ...] = ()
    waiting: bool = False  # at a sleep, a signal or a child
    due: bool = False
    group: str | None = None
    error_text: str | None = None  # is part of its latest error
    tag: str | None = None
    batch_id: int | None = None
    error_group: str | None = None
    since: datetime | None = None  # buried since, or for any other job dispatched since
    dispatched_since: datetime | None = None
    dispatched_until: datetime | None = None
    texts: tuple[str, ...] = ()  # the payload has one of them, or is too large for the server to search
    ended_by: datetime | None = None  # leave out those that have ended since
    changeable: bool = False  # leave out PHP Queuety's own, and the follow-ups that are not named
    cancellable: bool = False  # leave out the buried jobs that block no order key


@dataclass(frozen=True, slots=True)
class Matches:
    ids: list[int]
    rows: int  # that it has looked at, at most; 0 if they were not counted
    cursor: int | None  # the last id that it has dealt with; None at the end


@dataclass(frozen=True, slots=True)
class _Range:
    """A part of an index, of the jobs `j` or of a table `r` that names them."""

    table: str
    index: str
    where: str = "TRUE"
    args: Args = ()
    key: str = "j.id"

    @property
    def source(self) -> str:
        return f"{self.table} {self.key[0]} FORCE INDEX ({self.index})"


class JobScanner:
    """It needs a snapshot, since a job that changes moves from one range to another."""

    def __init__(self, db: Session, selection: Selection, before: int | None) -> None:
        jobs = db.tables.jobs
        self._db = db
        self._selection = selection
        since, until = selection.dispatched_since, selection.dispatched_until
        self._floor = first_id_since(db, jobs, since - _OVERLAP) if since else 0
        top = first_id_since(db, jobs, until + _OVERLAP) if until else last_id(db, jobs) + 1
        self._before = top if before is None else min(top, before)
        self._ranges = self._best_ranges()

    def next(self, rows: int, wanted: int) -> Matches:
        """Look at about so many more rows, for up to `wanted` jobs."""
        share = max(rows // max(len(self._ranges), 1), min(rows, _LEAST_SHARE))
        extents = self._extents(self._ranges, share)
        self._ranges = [each for each, (count, _) in zip(self._ranges, extents, strict=True) if count]
        # As far as this, every range has been read in full.
        ends = [last for count, last in extents if count == share]
        reached = max(ends, default=None)
        ids = self._matches(reached, wanted)
        cursor = ids[-1] if len(ids) == wanted else reached
        if cursor is not None:
            self._before = cursor
        return Matches(ids, sum(count for count, _ in extents), cursor)

    def rest(self, wanted: int) -> Matches:
        """Look as far as it takes."""
        ids = self._matches(None, wanted)
        return Matches(ids, 0, ids[-1] if len(ids) == wanted else None)

    def _extents(self, ranges: Sequence[_Range], most: int) -> list[tuple[int, int]]:
        """How many of the next `most` entries each range has, and the last id among them."""
        if not ranges:
            return []
        rows = self._db.rows(
            " UNION ALL ".join(
                f"SELECT {n}, COUNT(*), MIN(id)"
                f" FROM (SELECT {each.key} AS id FROM {each.source}"
                f" WHERE {self._part(each, None, most)}) r{n}"
                for n, each in enumerate(ranges)
            ),
            [arg for each in ranges for arg in each.args],
        )
        return [(count, last) for _, count, last in sorted(rows)]

    def _matches(self, as_far_as: int | None, wanted: int) -> list[int]:
        if not self._ranges:
            return []
        where, args = _where(self._db, self._selection)
        jobs = self._db.tables.jobs
        join = f"STRAIGHT_JOIN {jobs} j FORCE INDEX (PRIMARY) ON j.id = r.job_id"
        rows = self._db.rows(
            " UNION ALL ".join(
                f"(SELECT j.id FROM {each.source} {join * (each.table != jobs)}"
                f" WHERE {where} AND {self._part(each, as_far_as, wanted)})"
                for each in self._ranges
            ),
            [arg for each in self._ranges for arg in (*args, *each.args)],
        )
        return sorted({job_id for (job_id,) in rows}, reverse=True)[:wanted]

    def _part(self, of: _Range, as_far_as: int | None, most: int) -> str:
        """The condition for the next entries of a range, with their order."""
        end = "" if as_far_as is None else f" AND {of.key} >= {as_far_as:d}"
        return (
            f"{of.where} AND {of.key} >= {self._floor:d} AND {of.key} < {self._before:d}{end}"
            f" ORDER BY {of.key} DESC LIMIT {most:d}"
        )

    def _best_ranges(self) -> list[_Range]:
        db, selection = self._db, self._selection
        if selection.ids:
            return [_Range(db.tables.jobs, "PRIMARY", f"id IN ({id_list(selection.ids)})")]
        if selection.group and (lanes := _of_group(db, selection)) is not None:
            return lanes
        if selection.handler and (lanes := _of_rare_handler(db, selection)) is not None:
            return lanes
        choices = list(_choices(db, selection)) or [[_Range(db.tables.jobs, "PRIMARY")]]
        if len(choices) == 1 or sum(count for count, _ in self._extents(choices[0], _PROBED)) < _PROBED:
            return choices[0]
        return min(choices, key=self._density)

    def _density(self, ranges: Sequence[_Range]) -> float:
        """The share of all ids that they hold, judged by their next entries."""
        start, whole = self._before, self._before - self._floor
        extents = self._extents(ranges, _PROBED)
        return sum(
            count / (abs(last - start) if count == _PROBED else whole) for count, last in extents if count
        )


def _choices(db: Session, selection: Selection) -> Iterator[list[_Range]]:
    """Each covers all that can match, and each of its ranges is in the order of ids."""
    tables = db.tables
    if selection.error_group:
        yield [
            _Range(tables.burials, "idx_error", "r.fingerprint = %s", (selection.error_group,), "r.job_id")
        ]
    if selection.tag:
        yield [_Range(tables.job_tags, "PRIMARY", "r.tag = %s", (selection.tag.encode(),), "r.job_id")]
    if selection.batch_id:
        yield [
            _Range(
                tables.batch_members,
                "idx_state",
                "r.batch_id = %s AND r.state = %s",
                (selection.batch_id, n),
                "r.job_id",
            )
            for n in sorted(State.all_of(selection.statuses or SHOWN_STATUSES))
        ]
    if not (selection.queues or selection.statuses):
        return
    if not selection.queues and set(selection.statuses).isdisjoint(_HAVE_AN_END):
        yield [
            _Range(tables.jobs, "idx_status_completed", f"status = %s AND completed_at {test}", (status,))
            for status in _stored(selection)
            # Another program may leave that time on a job that it runs again.
            for test in ("IS NULL", "IS NOT NULL")[: 1 if status == JobStatus.FAILED else 2]
        ]
        return
    by_queue = [
        _Range(tables.jobs, "idx_queue_claim", f"queue = %s AND status = %s AND {priority}", (queue, status))
        for queue in selection.queues or counts.names(db, _MOST_RANGES // len(_PRIORITIES) + 1)
        for status in _stored(selection)
        for priority in _PRIORITIES
    ]
    if len(by_queue) <= _MOST_RANGES:
        yield by_queue


def _of_rare_handler(db: Session, selection: Selection) -> list[_Range] | None:
    """This index is not in the order of ids, so it serves only where its entries are few enough to sort."""
    queues = selection.queues or tuple(counts.names(db, _MOST_RANGES))
    if not queues or len(queues) == _MOST_RANGES:
        return None
    of_queues, args = "queue IN %s AND status IN %s", (queues, _stored(selection))
    lanes = [
        _Range(db.tables.jobs, "idx_lane", f"{of_queues} AND {more}", (*args, *more_args))
        for more, more_args in (
            (f"{KNOWN_PRIORITY} AND handler = %s", [selection.handler]),
            (_PRIORITIES[-1], []),
        )
    ]
    return lanes if all(_count(db, each) < COUNTED for each in lanes) else None


def _of_group(db: Session, selection: Selection) -> list[_Range] | None:
    """As for a rare handler. The index has the group after the handler, so it needs the handlers' names."""
    handlers = [selection.handler] if selection.handler else catalogs.handlers(db)
    queues = selection.queues or tuple(counts.names(db, _MOST_RANGES))
    if not (handlers and queues and selection.due) or len(queues) * len(handlers) > COUNTED:
        return None
    where = f"queue IN %s AND status = {PENDING} AND {KNOWN_PRIORITY}"
    where += " AND handler IN %s AND concurrency_group = %s"
    lanes = _Range(db.tables.jobs, "idx_lane", where, (queues, tuple(handlers), selection.group))
    return [lanes] if _count(db, lanes) < COUNTED else None


def _stored(selection: Selection) -> tuple[str, ...]:
    statuses = map(JobStatus, selection.statuses or SHOWN_STATUSES)
    return tuple(sorted({_STORED_AS.get(status, status).value for status in statuses}))


def _where(db: Session, only: Selection) -> tuple[str, Args]:
    """For a row `j`."""
    where, args = all_given(
        {
            "id IN %s": only.ids,
            "queue IN %s": only.queues,
            "handler = %s": only.handler,
            "concurrency_group = %s": only.group,
            "error_message LIKE %s ESCAPE '!'": only.error_text and _containing(only.error_text),
            "member_of = %s": only.batch_id,
            # Not EXISTS, which the server may turn into a join that starts from the other table.
            f"(SELECT 1 FROM {db.tables.job_tags} WHERE job_id = j.id AND tag = %s)": (
                only.tag or ""
            ).encode(),
            f"(SELECT fingerprint FROM {db.tables.burials} WHERE job_id = j.id) = %s": only.error_group,
            f"IF(status = {BURIED}, COALESCE(failed_at, created_at), created_at) >= %s": only.since,
            "created_at >= %s": only.dispatched_since,
            "created_at <= %s": only.dispatched_until,
            f"NOT {_HAS_ENDED_SINCE}": only.ended_by,
        }
    )
    tests = [where, has_status(only.statuses)]
    if only.due:
        tests.append(f"status = {PENDING} AND available_at <= {NOW}")
    if only.waiting:
        tests.append(IS_WAITING)
    if only.changeable:
        tests.append(NOT_PHPS_OWN)
    if only.changeable and not (
        only.ids or only.handler
    ):  # or emptying a queue twice would leave no final state
        tests.append(f"NOT (is_follow_up AND status IN ({PENDING}, {PROCESSING}))")
    if only.cancellable:
        tests.append(f"(status <> {BURIED} OR {blocks_its_key()})")
    if only.texts:
        likes = " OR payload LIKE %s ESCAPE '!'" * len(only.texts)
        tests.append("NOT is_encrypted")  # a token has any short text by chance
        tests.append(f"(LENGTH(payload) > {MOST_SEARCHED_BYTES}{likes})")
    return " AND ".join(tests), (*args, *map(_containing, only.texts))


def _containing(text: str) -> str:
    return f"%{text.replace('!', '!!').replace('%', '!%').replace('_', '!_')}%"


def is_in_order_of_ending(only: Selection) -> bool:
    """Whether `last_ended` can list these."""
    has_own_index = only.ids or only.tag or only.batch_id
    return len(only.statuses) == 1 and only.statuses[0] in _HAVE_AN_END and not has_own_index


def last_ended(db: Session, only: Selection, count: int, before: int | None) -> list[int]:
    """Completed or cancelled jobs, the one that ended last first. `before` is the last of the page before."""
    where, args = _where(db, only)
    if before is not None:
        rows = db.rows(f"SELECT completed_at FROM {db.tables.jobs} WHERE id = {before:d}")
        if moment := rows[0][0] if rows else None:
            where += f" AND (completed_at < %s OR completed_at = %s AND id < {before:d})"
            args = (*args, moment, moment)
        else:
            where += f" AND id < {before:d}"
    rows = db.rows(
        f"SELECT id FROM {db.tables.jobs} j FORCE INDEX (idx_status_completed) WHERE {where}"
        f" ORDER BY completed_at DESC, id DESC LIMIT {count:d}",
        args,
    )
    return [job_id for (job_id,) in rows]


def _count(db: Session, of: _Range) -> int:
    rows = f"SELECT 1 FROM {of.source} WHERE {of.where} LIMIT {COUNTED}"
    return int(db.rows(f"SELECT COUNT(*) FROM ({rows}) capped", of.args)[0][0])


def count_by_status(db: Session) -> dict[str, int]:
    """Each count stops at COUNTED."""
    return {
        status: _count(db, _Range(db.tables.jobs, "idx_status_completed", has_status([status])))
        for status in SHOWN_STATUSES
    }


def payloads(db: Session, ids: Collection[int], most_bytes: int) -> dict[int, tuple[int, str | None]]:
    """The size of each in bytes, and its text unless it is larger than that."""
    rows = ids and db.rows(
        f"SELECT id, LENGTH(payload), IF(LENGTH(payload) <= {most_bytes:d}, payload, NULL)"
        f" FROM {by_ids(db.tables.jobs, ids)}"
    )
    return {job_id: (size, text) for job_id, size, text in rows or ()}
