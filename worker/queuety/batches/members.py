"""Jobs that are checked and wait to join a batch. Past a few megabytes they wait in a temporary file."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from itertools import groupby, islice

import msgspec
from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession
from queuety.db.session import Session
from queuety.errors import PayloadError, UsageError
from queuety.jobs import labels, payloads
from queuety.jobs.dispatch import SPOOL_BYTES, Recorder
from queuety.jobs.insertion import Inserter, take_turns
from queuety.jobs.request import DispatchRequest
from queuety.jobs.sql import table
from queuety.models import NewJob
from queuety.storage import batches
from queuety.storage.batch_members import State


class Members:
    def __init__(self) -> None:
        self.count = 0
        self.first: NewJob | None = None
        self._ordered = False
        self._spool = tempfile.SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
        self._size = 0
        self._close = weakref.finalize(self, self._spool.close)

    def add(self, request: DispatchRequest, given: Iterable[Mapping[str, object]], *, numbered: bool) -> int:
        """All of the payloads or none. Returns how many there were."""
        require_plain(request, "a member of a batch")
        self._spool.seek(self._size)
        count, first = 0, self.first
        for count, payload in enumerate(given, 1):
            try:
                job = request.row(request.prepare(payload), request.after)
            except PayloadError as error:
                if numbered:
                    raise PayloadError(f"payload {count}: {error}; none of them was added") from None
                raise
            self._spool.write(msgspec.json.encode(job) + b"\n")
            first = first or job
        self._size, self.first = self._spool.tell(), first
        self.count += count
        self._ordered |= request.ordered
        return count

    def insert(self, db: Session, inserter: Inserter, batch_id: int, metadata: Mapping[str, object]) -> int:
        """Safe to repeat. Returns the lowest of the new ids, or 0."""
        awaited, merged = cache(partial(inserter.awaited, db)), lru_cache(partial(with_metadata, metadata))
        jobs = (
            replace(job, batch_id=batch_id, after=awaited(job.after), metadata=merged(job.metadata))
            for job in self._jobs()
        )
        first_ids = (table.insert_many(db, alike) for _, alike in groupby(jobs, lambda job: job.tags))
        if first_id := min(filter(None, first_ids), default=0):
            counts = Counter({State.PENDING: self.count})
            batches.add_to_counts(db, batch_id, counts, by_caller=isinstance(db, CallerSession))
            if self._ordered:
                take_turns(db, first_id)
        return first_id

    def record(self, recorder: Recorder, batch_id: int, metadata: Mapping[str, object]) -> int:
        """As `insert`, in a test."""
        jobs = (
            replace(job, batch_id=batch_id, metadata=with_metadata(metadata, job.metadata))
            for job in self._jobs()
        )
        return min(map(recorder.record_job, jobs), default=0)

    def close(self) -> None:
        self._close()

    def _jobs(self) -> Iterator[NewJob]:
        self._spool.seek(0)
        return map(msgspec.json.Decoder(NewJob).decode, islice(self._spool, self.count))


def require_plain(request: DispatchRequest, what: str) -> None:
    if request.unique:
        raise UsageError(
            f"{what} cannot be unique or debounced, since the duplicate might be outside the batch;"
            " pass unique=False"
        )


def with_metadata(shared: Mapping[str, object], own: str | None) -> str | None:
    """A job's own metadata, over that which the app's hooks gave the dispatch."""
    return labels.encode_metadata({**shared, **payloads.decode(own or "{}")}) if shared else own
