"""The states of a job's row, as SQL."""

from collections.abc import Iterable
from datetime import UTC, datetime

from queuety.db.session import PRECISELY_NOW
from queuety.models import PHP_INTERNAL_PREFIX, JobStatus, Priority

PENDING = f"'{JobStatus.PENDING}'"
PROCESSING = f"'{JobStatus.PROCESSING}'"
COMPLETED = f"'{JobStatus.COMPLETED}'"
FAILED = f"'{JobStatus.FAILED}'"
BURIED = f"'{JobStatus.BURIED}'"

# Another program may write any other, and no claim reads that row.
KNOWN_PRIORITY = f"priority IN ({', '.join(f'{each:d}' for each in reversed(Priority))})"
UNKNOWN_PRIORITY = f"(priority < {min(Priority):d} OR priority > {max(Priority):d})"

# The column has only PHP's five values. A cancelled job is `failed` with a time of completion: no release of
# either program claims that, counts it as buried, retries it in bulk or starts the jobs that wait for it.
IS_CANCELLED = f"(status = {FAILED} AND completed_at IS NOT NULL)"
STATUS = f"IF({IS_CANCELLED}, '{JobStatus.CANCELLED}', status)"

# A claimed row is ours only while the attempt that we recorded is its own.
OURS = f"status = {PROCESSING} AND claim_attempt = attempts"

IS_CALLED = "(parent_id IS NOT NULL AND NOT is_undo)"


# The `available_at` of a job that waits for another, where no claim reads it.
PARKED_AT = datetime(9999, 1, 1, tzinfo=UTC)

PARKED = f"'{PARKED_AT:%Y-%m-%d %H:%M:%S}'"
# That of a durable job which waits with no timeout. Whatever unparks a job leaves it alone.
FOR_EVER = "'9998-01-01 00:00:00'"
IS_WAITING = (
    f"(status = {PENDING} AND waits_for IS NOT NULL AND COALESCE(not_before, available_at) > {PRECISELY_NOW})"
)
# PHP Queuety's workflow steps and internal jobs are never claimed, recovered or purged here.
NOT_PHPS_OWN = f"workflow_id IS NULL AND LEFT(handler, {len(PHP_INTERNAL_PREFIX)}) <> '{PHP_INTERNAL_PREFIX}'"


def has_expired(job: str = "j") -> str:
    """SQL for a pending row, which is never NULL."""
    return f"({job}.expires_at <= {PRECISELY_NOW} AND NOT {job}.is_resuming) IS TRUE"


def blocks_its_key(job: str = "j") -> str:
    """SQL for a buried row that the later jobs of its order key wait for. It is never NULL."""
    buried = f"({job}.status = {BURIED} OR {job}.status = {FAILED} AND {job}.completed_at IS NULL)"
    return f"({buried} AND {job}.order_key IS NOT NULL AND {job}.passes_key_on IS NOT TRUE) IS TRUE"


def has_status(statuses: Iterable[str]) -> str:
    """SQL for a row with any of these. With none it is true of all."""
    own = {JobStatus.CANCELLED: IS_CANCELLED, JobStatus.FAILED: f"status = {FAILED} AND completed_at IS NULL"}
    tests = (own.get(status) or f"status = '{status}'" for status in map(JobStatus, statuses))
    return f"({' OR '.join(tests) or 'TRUE'})"
