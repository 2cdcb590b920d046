"""The transaction in which a running job begins a wait, and learns which have ended."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from queuety.db.database import Database
from queuety.db.server_errors import Rejected
from queuety.db.session import Session
from queuety.errors import JobCancelled, Unstorable, UsageError
from queuety.features.durable import model
from queuety.features.durable.model import CALLS, MAX_BYTES_OF_RESULTS, Start, State, Wait
from queuety.features.durable.sql import children, waits
from queuety.features.encryption.keyring import Cipher
from queuety.jobs import actions, insertion, joined
from queuety.jobs.changes import GIVEN_UP
from queuety.jobs.sql import rows, table
from queuety.jobs.sql.rows import Ties
from queuety.jobs.time_limits import CANCELLED, Interrupted
from queuety.models import Claim, NewJob, Parent

_HELD_SECONDS = 0.01


class StoredWaits:
    def __init__(self, database: Database, cipher: Cipher) -> None:
        self._database = database
        self._cipher = cipher

    def advance(self, claim: Claim, start: Start | None, known: int | None) -> list[Wait]:
        advance = partial(_advance, claim=claim, start=start, known=known, cipher=self._cipher)
        try:
            while (answer := self._database.persist(advance)) is None:
                time.sleep(_HELD_SECONDS)
        except Rejected as error:
            raise Unstorable(f"the step could not be saved: {error}") from None
        return list(map(self._decrypted, answer))

    def _decrypted(self, wait: Wait) -> Wait:
        read = self._cipher.read
        ended = [
            replace(child, outcome=read(child.outcome))
            if child.state is State.COMPLETED and child.outcome
            else child
            for child in wait.children
        ]
        return replace(wait, data=wait.data and read(wait.data), children=ended)


def _advance(
    db: Session, claim: Claim, start: Start | None, known: int | None, cipher: Cipher
) -> list[Wait] | None:
    """Safe to repeat. None while another transaction holds a row that it needs."""
    locked = waits.lock_claimed(db, claim.id)
    if not locked and rows.having(db, [claim.id]):
        return None
    token, is_cancelled = locked or (None, False)
    if token != claim.token:
        raise JobCancelled(CANCELLED) if is_cancelled else Interrupted()
    if not start:
        waits.stop_waiting(db, [claim.id])
    elif not _begin(db, claim.id, start, cipher):
        return None
    _end_those_over(db, claim.id)
    return _with_children(db, claim.id, waits.read(db, claim.id, start, known))


def _begin(db: Session, job_id: int, start: Start, cipher: Cipher) -> bool:
    _require_free_keys(db, job_id, start)
    if found := waits.find(db, job_id, start.kind, start.name):
        positions = dict(children.failed(db, job_id, found.number)) if found.is_stale else {}
        if rows.having(db, set(positions).difference(rows.hold(db, positions, skip_locked=True))):
            return False
        waits.begin(db, job_id, found.number, start)
        if positions:
            _retry_children(db, job_id, found, positions, start.children, cipher)
    else:
        totals = waits.totals(db, job_id)
        model.require_room(start, totals.waits, totals.children)
        waits.add(db, job_id, {(number := totals.waits + 1): start})
        _dispatch(db, job_id, number, dict(enumerate(start.children)))
    waits.mark(db, job_id, has_begun=True)
    return True


def _require_free_keys(db: Session, job_id: int, start: Start) -> None:
    keys = {child.order_key for child in start.children if child.order_key}
    for key in keys and keys & children.order_keys_above(db, job_id):
        raise UsageError(
            f"a child of step {start.name} has the order key {key}, which a job that waits for it holds,"
            " so it would never start; give the child another key, or none"
        )


def _dispatch(db: Session, job_id: int, step: int, jobs: dict[int, NewJob]) -> None:
    """By position."""
    insertion.insert_many(db, (replace(job, parent=Parent(job_id, step, n)) for n, job in jobs.items()))


def _retry_children(
    db: Session,
    job_id: int,
    step: waits.Found,
    positions: Mapping[int, int],
    wanted: Sequence[NewJob],
    cipher: Cipher,
) -> None:
    """Those that have failed, which this transaction has locked. Each is given with its position.

    A new child takes the place of one that is gone, or whose arguments came from a step that has been undone.
    """
    joined.follow_up(db, positions)
    found = {row.id: row for row in rows.read(db, list(positions))}
    given_up = {row.id: row for row in found.values() if row.status in GIVEN_UP}
    replaced = set()
    if len(wanted) == step.children:  # or nothing tells which of them is whose
        replaced = positions.keys() - found.keys()
        if waits.has_undone(db, job_id, since=step.number):
            replaced |= {
                child
                for child in given_up
                if cipher.read(table.call_of(db, child)[0]) != cipher.read(wanted[positions[child]].payload)
            }
    children.remove(db, replaced)
    actions.delete(db, [Ties.of(given_up.pop(child)) for child in replaced & given_up.keys()])
    _dispatch(db, job_id, step.number, {positions[child]: wanted[positions[child]] for child in replaced})
    actions.revive(db, list(map(Ties.of, given_up.values())))
    children.catch_up(db, positions)


def _end_those_over(db: Session, job_id: int) -> None:
    over = waits.newly_over(db, job_id)
    for step in [step for step, has_failures in over.items() if has_failures]:
        # A person may have retried a child that had failed. Then the job waits for that too.
        children.catch_up(db, [child.id for child in children.failed(db, job_id, step)])
        if step in waits.not_over(db, [job_id])[job_id]:
            del over[step]
        else:
            children.set_final(db, job_id, step, True)
    if over:
        waits.see(db, job_id, over)


def _with_children(db: Session, job_id: int, found: list[Wait]) -> list[Wait]:
    if not (calls := [wait.number for wait in found if wait.ended and wait.kind in CALLS]):
        return found
    if (size := children.bytes_of_results(db, job_id)) > MAX_BYTES_OF_RESULTS:
        raise Unstorable(
            f"the job's children have returned {size:,} bytes, past the limit of {MAX_BYTES_OF_RESULTS:,};"
            " have them store their data elsewhere, and return its id"
        )
    ended = children.ended(db, job_id, calls)
    return [replace(wait, children=ended[wait.number]) if wait.number in ended else wait for wait in found]
