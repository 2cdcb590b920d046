"""The pod that tries a new release beside the old ones: marking its attempts, and excusing its failures.

Its worker's name carries the key of the trial. So whoever settles an attempt knows from the job's row alone.
"""

import secrets

from queuety.models import Outcome, Result

# A job with no backoff would otherwise fail on the canary without a pause, and without end.
LEAST_RETRY_SECONDS = 1

_MARK = "~"


def name_prefix(key: str) -> str:
    """What follows the host in the name of a canary's worker."""
    return f":{key}{_MARK}"


def worker_name(host: str, key: str) -> str:
    return f"{host}{name_prefix(key)}{secrets.token_hex(4)}"


def is_canary(worker: str | None) -> bool:
    return worker is not None and _MARK in worker[-9:]


def is_excused(worker: str | None, max_attempts: int, result: Result) -> bool:
    """Whether this failure may be the release's fault, so that the job is owed its attempt.

    A job that has asked to be buried, or never to start twice, gets what it has asked for.
    """
    return result.outcome is Outcome.FAILED and max_attempts > 1 and is_canary(worker)
