"""The dashboard's filters on jobs. Each call is bounded."""

import json
import math
import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from queuety import checks
from queuety.admin import filters, job_info
from queuety.admin.job_info import JobInfo
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.encryption.keyring import HIDDEN, NO_KEYS
from queuety.jobs import changes, search
from queuety.jobs.changes import Verb
from queuety.jobs.payloads.masking import masked_payload
from queuety.jobs.search import Patience
from queuety.jobs.sql import details, rows
from queuety.jobs.sql import search as sql
from queuety.jobs.sql.details import Details
from queuety.jobs.sql.search import Matches, Selection
from queuety.models import WAITING, JobStatus

MOST_LOOKED_AT = 50_000
MOST_IDS = 500
MOST_TEXT = 200

_MOST_SECONDS = 0.4
_PREVIEW_BYTES = 4000


@dataclass(frozen=True, slots=True)
class JobFilter:
    ids: tuple[int, ...] = ()
    status: str | None = None
    queue: str | None = None
    handler: str | None = None
    group: str | None = None
    due: bool = False  # pending, and not waiting for a time or another job
    error_text: str | None = None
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


class Search:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def page(self, only: JobFilter, limit: int, before: int | None = None) -> JobPage:
        """The newest first."""

        def read(db: Session) -> JobPage:
            matches = _find(db, only, _selection(db, only), limit + 1, before)
            ids = matches.ids[:limit]
            if len(matches.ids) > limit:
                return JobPage(_found(db, ids), ids[-1], gave_up=False)
            last = rows.read(db, [matches.cursor]) if matches.cursor else []
            return JobPage(
                _found(db, ids), matches.cursor, bool(matches.cursor), *(job.created_at for job in last)
            )

        return self._database().run(read)

    def dispatched(self, ids: Sequence[int]) -> dict[int, datetime]:
        """When each of these jobs was, if it is still there."""
        found = self._database().run(lambda db: rows.read(db, ids)) if ids else []
        return {job.id: job.created_at for job in found}

    def counts(self) -> dict[str, int]:
        """Of all jobs by status, each up to COUNTED."""
        return self._database().run(sql.count_by_status)


def changeable(
    db: Session, verb: Verb, only: JobFilter, before: int | None, among: Collection[int] = ()
) -> Matches:
    """The next of the jobs that the action would change; or all of those that are `among` some."""
    selection = changes.changeable(verb, replace(_selection(db, only), statuses=statuses_for(verb, only)))
    if not statuses_for(verb, only):
        return Matches([], 0, None)
    if not among:
        return _find(db, only, selection, MOST_LOOKED_AT, before)
    found = search.find(db, replace(selection, ids=tuple(among)))
    return _showing(db, found, only.text, math.inf) if only.text else found


def statuses_for(verb: Verb, only: JobFilter) -> tuple[str, ...]:
    """Those of the jobs that the action takes. A retry takes only the buried, unless others are asked for."""
    if only.status == WAITING:
        return () if verb == "retry" else (JobStatus.PENDING,)
    if asked := _status(only):
        return tuple(status for status in changes.STATUSES[verb] if status == asked)
    if verb != "retry" or only.ids:
        return changes.STATUSES[verb]
    return (JobStatus.BURIED, JobStatus.FAILED, *[JobStatus.CANCELLED] * only.whole_batch)


def _status(only: JobFilter) -> str | None:
    return only.status or (JobStatus.BURIED if only.error else JobStatus.PENDING if only.due else None)


def _selection(db: Session, only: JobFilter) -> Selection:
    if len(only.ids) > MOST_IDS:
        raise UsageError(f"these are {len(only.ids):,} ids, past the limit of {MOST_IDS}; use a filter")
    if max(len(only.text or ""), len(only.error_text or "")) > MOST_TEXT:
        raise UsageError(f"the text to look for is past the limit of {MOST_TEXT} characters; shorten it")
    batch = None if only.batch is None else checks.whole("a batch's id", only.batch, 2**63)
    selection = filters.of_jobs(db, only.queue, only.handler, _status(only), only.tag, None, batch)
    since, until = (
        filters.moment(db, only.as_of - each if only.as_of and isinstance(each, timedelta) else each)
        for each in (only.since, only.until)
    )
    if since and until and since > until:
        raise UsageError("the start time is later than the end time; swap them")
    return replace(
        selection,
        ids=tuple(map(checks.job_id, only.ids)),
        error_group=only.error and checks.fingerprint(only.error),
        dispatched_since=since,
        dispatched_until=until,
        texts=_as_stored(only.text) if only.text else (),
        group=only.group and checks.group(only.group),
        due=only.due,
        error_text=only.error_text,
        ended_by=only.as_of,
    )


def _find(db: Session, only: JobFilter, selection: Selection, wanted: int, before: int | None) -> Matches:
    deadline = time.monotonic() + _MOST_SECONDS
    sift = partial(_showing, db, text=only.text, deadline=deadline) if only.text else None
    return search.find(db, selection, wanted, before, Patience(MOST_LOOKED_AT, deadline, sift))


def _as_typed(text: str) -> set[str]:
    """As part of a value, or as a piece of JSON that was copied from the screen."""
    return {json.dumps(text, ensure_ascii=False)[1:-1], re.sub(r'("?[:,])\s+', r"\1", text), text}


def _as_stored(text: str) -> tuple[str, ...]:
    """Payloads escape what is not ASCII. PHP also escapes slashes."""
    typed = _as_typed(text)
    escaped = {re.sub(r"[^\0-\x7f]", lambda found: json.dumps(found[0])[1:-1], each) for each in typed}
    return tuple(sorted(typed | escaped | {each.replace("/", r"\/") for each in escaped}))


def _showing(db: Session, matches: Matches, text: str, deadline: float) -> Matches:
    """The jobs that still have the text when masked. Otherwise a search would give a secret away, bit by bit.

    Large payloads are read one by one, and the step ends early if they take the time that is left.
    """
    typed, spellings = {each.lower() for each in _as_typed(text)}, [each.lower() for each in _as_stored(text)]

    def shows(payload: str) -> bool:
        if not any(map(payload.lower().__contains__, spellings)):
            return False
        shown = json.dumps(masked_payload(payload), ensure_ascii=False, separators=(",", ":")).lower()
        return any(each in shown for each in typed)

    ids = []
    small = sql.payloads(db, matches.ids, sql.MOST_SEARCHED_BYTES)
    for job_id in filter(small.__contains__, matches.ids):
        if is_large := (payload := small[job_id][1]) is None:
            payload = details.read(db, [job_id], brief=False).get(job_id, Details(None)).payload
        if shows(payload or ""):
            ids.append(job_id)
        if is_large and time.monotonic() >= deadline:
            return Matches(ids, matches.rows, job_id)
    return replace(matches, ids=ids)


def _found(db: Session, ids: Sequence[int]) -> list[Found]:
    if not ids:
        return []
    jobs = job_info.of_rows(db, rows.read(db, ids), NO_KEYS, brief=True)
    stored = sql.payloads(db, ids, _PREVIEW_BYTES)
    return [
        Found(job, stored[job.id][0], HIDDEN if job.is_encrypted else masked_payload(stored[job.id][1]))
        for job in jobs
        if job.id in stored
    ]
