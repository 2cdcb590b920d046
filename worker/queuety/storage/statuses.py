"""The statuses of a job, as SQL."""

from queuety.models import JobStatus

PENDING = f"'{JobStatus.PENDING}'"
PROCESSING = f"'{JobStatus.PROCESSING}'"
COMPLETED = f"'{JobStatus.COMPLETED}'"
FAILED = f"'{JobStatus.FAILED}'"
BURIED = f"'{JobStatus.BURIED}'"

# The column has only PHP's five values. A cancelled job is `failed` with a time of completion: no release of
# either program claims that, counts it as buried, retries it in bulk or starts the jobs that wait for it.
IS_CANCELLED = f"(status = {FAILED} AND completed_at IS NOT NULL)"
STATUS = f"IF({IS_CANCELLED}, '{JobStatus.CANCELLED}', status)"

# A claimed row is ours only while the attempt that we recorded is its own.
OURS = f"status = {PROCESSING} AND claim_attempt = attempts"

# A job that is cancelled or buried while it runs is told within a second, and killed five seconds later.
STOPPING_SECONDS = 8
