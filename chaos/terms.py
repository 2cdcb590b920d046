"""The figures that the workers are given, and that the checker holds them to."""

LEASE_SECONDS = 6
MANY_ATTEMPTS = 200  # for jobs that faults alone must never bury

# Each pool's concurrency, and its workers. The last has one, so jobs in its own queue surely meet.
POOLS = {1: 3, 4: 2, 16: 1}

TIME_LIMIT_SECONDS = 0.5
STUCK = ("stuck", "stuck_async")  # these handlers ignore their time limit
TIMED = ("late", "late_async", *STUCK)
GRACE_SECONDS = 5  # how long Queuety waits for a job to obey its time limit

GROUP_LIMITS = {"grouped": 2, "contender": 1, "stopping": 1}  # each of these handlers is a group of its own
BUDGET = 5
COSTS = {"cheap": 1, "dear": 3}  # these handlers share the budget
RATE_STARTS, RATE_SECONDS = 5, 0.25
LOCKS = 2  # a locked job takes the lock numbered `key % LOCKS`

STOPPING_SECONDS = 8  # how long a cancelled job surely keeps its limits and its order key, if it runs on
BLOCKER = "blocker"  # the one handler whose order key waits for it when it is buried
DEBOUNCE_SECONDS, DEBOUNCE_MAX_SECONDS = 0.15, 0.5
LATE_START_SECONDS = 2  # from a claim to its run; a machine that stands still for less is no stall
TENANTS = 4  # a fair job is in the group numbered `key % TENANTS`

ON_SUCCESS, ON_FINISH = "on_success", "on_finish"  # the handlers of every batch's callbacks

ITEMS = (0, 1, 2)
# The workflow, as the handler and item of each step of each stage.
STAGES: tuple[tuple[tuple[str, int | None], ...], ...] = (
    (("prepare", None),),
    (("left", None), ("right", None)),
    tuple(("each", item) for item in ITEMS),
    (("report", None),),
)

# About how long each handler's result is. A worker has shared memory for 32,000 bytes of a batch's results:
# a few medium ones fill that, and a large one never fits.
ANSWERS = {"answer": 0, "answer_async": 0, "answer_slow": 0, "answer_medium": 7_000, "answer_large": 40_000}
RESULT_BYTES = {**ANSWERS, "straggler": 0}


def result(handler: str, job: int, token: int) -> str:
    """Every part of it names the job and the claim, so no piece of another result passes for it."""
    name = f"{job}:{token};"
    return name * (1 + RESULT_BYTES[handler] // len(name))
