"""Finding jobs by any mix of filters, and acting on all that match. Each call is bounded."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal

from queuety import checks
from queuety.admin import actions, bulk, cancelling, filters, job_info
from queuety.admin.job_info import JobInfo
from queuety.admin.masking import masked_payload
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.batches.sql import batches
from queuety.jobs.sql import details, search, selections
from queuety.jobs.sql.details import Details
from queuety.jobs.sql.search import Criteria, JobScanner, Stretch
from queuety.jobs.sql.selections import JobRow, Selection
from queuety.models import JobStatus

Verb = Literal["retry", "cancel", "delete"]

COUNTED = search.COUNTED
MOST_LOOKED_AT = 50_000
MOST_IDS = 500
MOST_TEXT = 200

_MOST_SECONDS = 0.4
_QUICK_SECONDS = 0.05
_MOST_CHANGED = 1000
_PREVIEW_BYTES = 4000
# A payload may have a megabyte, so a search in them begins with few rows at a time, and never takes many.
_FEWEST_PAYLOADS, _MOST_PAYLOADS = 8, 512


@dataclass(frozen=True, slots=True)
class JobFilter:
    ids: tuple[int, ...] = ()
    status: str | None = None
    queue: str | None = None
    handler: str | None = None
    tag: str | None = None
    batch: int | None = None
    error: str | None = None  # the fingerprint of the group of errors that it is buried for
    since: filters.Since = None  # these two go by the time of dispatch
    until: filters.Since = None
    text: str | None = None  # in the payload, apart from what is masked
    whole_batch: bool = False  # an action is one on the batch, as `app.batches` has it
    # When the jobs were counted. Lengths of time count back from then, and what has ended since is left out.
    as_of: datetime | None = None


@dataclass(frozen=True, slots=True)
class Found:
    job: JobInfo  # without payload and result
    payload_bytes: int
    preview: Any  # the masked payload, or None if it is large


@dataclass(frozen=True, slots=True)
class JobPage:
    found: list[Found]
    before: int | None  # for the next page; None after the last
    gave_up: bool  # it stopped there before the page was full
    looked_back_to: datetime | None = None  # then, the time of that job's dispatch


@dataclass(frozen=True, slots=True)
class Step:
    """Of counting or changing the jobs that match."""

    matched: int
    changed: int
    highest_id: int | None
    before: int | None  # for the next step; None after the last


class Search:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def page(self, only: JobFilter, limit: int, before: int | None = None) -> JobPage:
        """The newest first."""

        def read(db: Session) -> JobPage:
            stretch = _scan(db, only, _criteria(db, only), limit + 1, before)
            ids = stretch.ids[:limit]
            if len(stretch.ids) > limit:
                return JobPage(_found(db, ids), ids[-1], gave_up=False)
            last = selections.latest(db, Selection((stretch.before,)), 1) if stretch.before else []
            return JobPage(
                _found(db, ids), stretch.before, bool(stretch.before), *(job.created_at for job in last)
            )

        return self._database().run(read)

    def counts(self) -> dict[str, int]:
        """Of all jobs by status, each up to COUNTED."""
        return self._database().run(search.count_by_status)

    def count(self, verb: Verb, only: JobFilter, before: int | None = None) -> Step:
        """The next of the jobs that the action would change."""
        return _step(self._changeable(verb, only, MOST_LOOKED_AT, before), 0)

    def apply(self, verb: Verb, only: JobFilter, before: int, most: int = _MOST_CHANGED) -> Step:
        """Change the next of them. Begin just above the highest id that was counted, to spare newer jobs."""
        if verb == "cancel" and only.whole_batch:
            self._database().transact(lambda db: _close(db, checks.batch_id(only.batch)))
        stretch = self._changeable(verb, only, min(most, _MOST_CHANGED), before)
        if not stretch.ids:
            return _step(stretch, 0)
        selection = Selection(tuple(stretch.ids), statuses=statuses_for(verb, only))
        if verb == "cancel":
            return _step(stretch, cancelling.cancel(self._database(), selection))
        action = _retry if verb == "retry" else actions.delete
        return _step(stretch, actions.apply(self._database(), selection, action))

    def _changeable(self, verb: Verb, only: JobFilter, wanted: int, before: int | None) -> Stretch:
        def read(db: Session) -> Stretch:
            criteria = _criteria(db, only)
            selection = replace(criteria.selection, statuses=statuses_for(verb, only))
            if not selection.statuses:
                return Stretch([], 0, None)
            return _scan(db, only, replace(criteria, selection=selection, changeable=True), wanted, before)

        return self._database().run(read)


def statuses_for(verb: Verb, only: JobFilter) -> tuple[str, ...]:
    """Those of the jobs that the action takes. A retry takes only the buried, unless others are asked for."""
    if asked := _status(only):
        return tuple(status for status in bulk.STATUSES[verb] if status == asked)
    if verb != "retry" or only.ids:
        return bulk.STATUSES[verb]
    return (JobStatus.BURIED, JobStatus.FAILED, *[JobStatus.CANCELLED] * only.whole_batch)


def _status(only: JobFilter) -> str | None:
    return only.status or (JobStatus.BURIED if only.error else None)


def _criteria(db: Session, only: JobFilter) -> Criteria:
    if len(only.ids) > MOST_IDS:
        raise UsageError(f"these are {len(only.ids):,} ids, past the limit of {MOST_IDS}; use a filter")
    if len(only.text or "") > MOST_TEXT:
        raise UsageError(f"the text to look for is past the limit of {MOST_TEXT} characters; shorten it")
    batch = None if only.batch is None else checks.whole("a batch's id", only.batch, 2**63)
    selection = filters.of_jobs(db, only.queue, only.handler, _status(only), only.tag, None, batch)
    since, until = (
        filters.moment(db, only.as_of - each if only.as_of and isinstance(each, timedelta) else each)
        for each in (only.since, only.until)
    )
    if since and until and since > until:
        raise UsageError("the start time is later than the end time; swap them")
    return Criteria(
        replace(selection, ids=tuple(map(checks.job_id, only.ids))),
        only.error and filters.fingerprint(only.error),
        since,
        until,
        _as_stored(only.text) if only.text else (),
        only.as_of,
    )


def _scan(db: Session, only: JobFilter, criteria: Criteria, wanted: int, before: int | None) -> Stretch:
    scanner, began = JobScanner(db, criteria, before), time.monotonic()
    rows, most_rows = (_FEWEST_PAYLOADS, _MOST_PAYLOADS) if only.text else (wanted, MOST_LOOKED_AT)
    ids: list[int] = []
    looked_at = 0
    while True:
        stretch_began = time.monotonic()
        stretch = scanner.next(min(rows, MOST_LOOKED_AT - looked_at), wanted - len(ids))
        if only.text:
            stretch = _showing(db, stretch, only.text, began + _MOST_SECONDS)
        ids += stretch.ids
        looked_at, now = looked_at + stretch.rows, time.monotonic()
        is_spent = looked_at >= MOST_LOOKED_AT or now >= began + _MOST_SECONDS
        if stretch.before is None or len(ids) == wanted or is_spent:
            return Stretch(ids, looked_at, stretch.before)
        if now - stretch_began < _QUICK_SECONDS:
            rows = min(rows * 4, most_rows)


def _as_typed(text: str) -> set[str]:
    """As part of a value, or as a piece of JSON that was copied from the screen."""
    return {json.dumps(text, ensure_ascii=False)[1:-1], re.sub(r'("?[:,])\s+', r"\1", text), text}


def _as_stored(text: str) -> tuple[str, ...]:
    """Payloads escape what is not ASCII. PHP also escapes slashes."""
    typed = _as_typed(text)
    escaped = {re.sub(r"[^\0-\x7f]", lambda found: json.dumps(found[0])[1:-1], each) for each in typed}
    return tuple(sorted(typed | escaped | {each.replace("/", r"\/") for each in escaped}))


def _showing(db: Session, stretch: Stretch, text: str, deadline: float) -> Stretch:
    """The jobs that still have the text when masked. Otherwise a search would give a secret away, bit by bit.

    Large payloads are read one by one, and the stretch ends early if they take the time that is left.
    """
    typed, spellings = {each.lower() for each in _as_typed(text)}, [each.lower() for each in _as_stored(text)]

    def shows(payload: str) -> bool:
        if not any(map(payload.lower().__contains__, spellings)):
            return False
        shown = json.dumps(masked_payload(payload), ensure_ascii=False, separators=(",", ":")).lower()
        return any(each in shown for each in typed)

    ids = []
    small = search.payloads(db, stretch.ids, search.MOST_SEARCHED_BYTES)
    for job_id, (_, payload) in sorted(small.items(), reverse=True):
        if is_large := payload is None:
            payload = details.read(db, [job_id], brief=False).get(job_id, Details(None)).payload
        if shows(payload or ""):
            ids.append(job_id)
        if is_large and time.monotonic() >= deadline:
            return Stretch(ids, stretch.rows, job_id)
    return replace(stretch, ids=ids)


def _found(db: Session, ids: Sequence[int]) -> list[Found]:
    if not ids:
        return []
    jobs = job_info.of_rows(db, selections.latest(db, Selection(tuple(ids)), len(ids)), brief=True)
    stored = search.payloads(db, ids, _PREVIEW_BYTES)
    return [
        Found(job, stored[job.id][0], masked_payload(stored[job.id][1])) for job in jobs if job.id in stored
    ]


def _close(db: Session, batch_id: int) -> None:
    """Before its members are cancelled, so that it takes no more, and ends as cancelled."""
    if (batch := batches.get(db, batch_id)) and not batch.finished_at:
        batches.mark_cancelled(db, batch_id)


def _retry(db: Session, rows: Sequence[JobRow]) -> int:
    """A job that waits for another, or for its order key, cannot be hurried."""
    return actions.retry(db, [row for row in rows if not (row.parked and row.status == JobStatus.PENDING)])


def _step(stretch: Stretch, changed: int) -> Step:
    return Step(len(stretch.ids), changed, max(stretch.ids, default=None), stretch.before)
