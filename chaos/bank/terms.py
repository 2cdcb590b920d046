"""What the bank's workers, its run and its checker agree on."""

ACCOUNTS = 200
OPENING_CENTS = 1_000_000

# The entries that each handler makes, by the names of their steps.
STEPS = {
    "transfer": ("",),
    "transfer_async": ("",),
    "in_steps": ("own transaction", "joined", "page 0", "page 1"),
}
ATOMIC = ("transfer", "transfer_async")  # these also dispatch a receipt

# Where a job's first run may be held, or may have its process killed or its connection cut.
IN_BODY, BEFORE_COMMIT, DURING_COMMIT, AFTER_COMMIT = (
    "in body",
    "before commit",
    "during commit",
    "after commit",
)

# The durable jobs.
ORDERS = ("order", "order_async")
UNDONE = ("reserve", "charge")  # their steps that have an undo, in order
PARCELS = 3
SLEEP_SECONDS, SIGNAL_SECONDS = 0.2, 0.7
TIMED_OUT = "timed out"

# The tenants. Each is a concurrency group, and has one stored schedule at times.
TENANTS = 4
CONCURRENCY, STARTS, RATE_SECONDS = 3, 6, 0.5  # the limits in the code; overrides keep the window
OVERRIDE_SECONDS = 1  # an override applies within so long
REPORT_SECONDS = 1
SECRET = "not-for-the-disk"  # in the payloads, steps and results of their jobs, which are encrypted
ENCRYPTION_KEY = "Y2hhb3MgcnVuLCBhbmQgZ29vZCBmb3Igbm90aGluZy4="
