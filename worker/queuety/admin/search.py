"""The dashboard's filters on jobs, and its actions on all that match. Each call is bounded."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from queuety import checks
from queuety.admin import filters, job_info
from queuety.admin.job_info import JobInfo
from queuety.admin.masking import masked_payload
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.batches import progress as batches
from queuety.features.encryption.keyring import HIDDEN, NO_KEYS
from queuety.jobs import changes, search
from queuety.jobs.changes import Changer, Verb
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
_MOST_CHANGED = 1000
_PREVIEW_BYTES = 4000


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
    cursor: int | None  # for the next step; None after the last


class Search:
    def __init__(self, database: Callable[[], Database], changer: Changer) -> None:
        self._database = database
        self._changer = changer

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

    def counts(self) -> dict[str, int]:
        """Of all jobs by status, each up to COUNTED."""
        return self._database().run(sql.count_by_status)

    def count(self, verb: Verb, only: JobFilter, before: int | None = None) -> Step:
        """The next of the jobs that the action would change."""
        return _step(self._changeable(verb, only, MOST_LOOKED_AT, before), 0)

    def apply(
        self, verb: Verb, only: JobFilter, before: int, most: int = _MOST_CHANGED, cursor: int | None = None
    ) -> Step:
        """Change the next of them. `before` is just above the highest id counted, to spare newer jobs.

        A retry takes the oldest first, so that a job comes after its parent and the earlier jobs of its key.
        """
        if verb == "cancel" and only.whole_batch:
            self._database().transact(lambda db: batches.close(db, checks.batch_id(only.batch)))
        before, above = (before, cursor or 0) if verb == "retry" else (cursor or before, None)
        matches = self._changeable(verb, only, min(most, _MOST_CHANGED), before, above)
        return _step(
            matches, self._changer.apply(verb, matches.ids, statuses_for(verb, only), began=only.as_of)
        )

    def _changeable(
        self, verb: Verb, only: JobFilter, wanted: int, before: int | None, above: int | None = None
    ) -> Matches:
        def read(db: Session) -> Matches:
            selection = replace(_selection(db, only), statuses=statuses_for(verb, only), above_id=above)
            if not selection.statuses:
                return Matches([], 0, None)
            return _find(db, only, changes.changeable(verb, selection), wanted, before)

        return self._database().run(read)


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
    return only.status or (JobStatus.BURIED if only.error else None)


def _selection(db: Session, only: JobFilter) -> Selection:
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
    return replace(
        selection,
        ids=tuple(map(checks.job_id, only.ids)),
        error_group=only.error and checks.fingerprint(only.error),
        dispatched_since=since,
        dispatched_until=until,
        texts=_as_stored(only.text) if only.text else (),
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


def _step(matches: Matches, changed: int) -> Step:
    return Step(len(matches.ids), changed, max(matches.ids, default=None), matches.cursor)
