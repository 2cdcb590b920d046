"""The internal job that delivers one event to one webhook."""

import json
import time
from typing import Any
from urllib.parse import SplitResult

from queuety.db.session import Session
from queuety.errors import Bury, JobCancelled, JobTimeout, UsageError
from queuety.features.webhooks import HANDLER, receiver, sql
from queuety.jobs import context
from queuety.jobs.definition import Definition
from queuety.lazy import hmac
from queuety.limits.sql import gates
from queuety.models import Reason

SECONDS = 5
# After a failure the receiver rests nine times as long as that took. So a dead one gets a tenth of a worker.
_REST = 9
# After a success that took this long it rests as long again, so that other jobs get their turn.
_SLOW_SECONDS = 0.5


class DeliveryFailed(Exception):
    pass


def delivery() -> Definition:
    return Definition(_deliver, {"name": HANDLER, "timeout": SECONDS}, built_in=True)


def _deliver(webhook_id: int, body: dict[str, Any]) -> None:
    attempt = context.attempt()
    webhook = attempt.transact(sql.registered).get(webhook_id)
    if webhook is None:
        raise JobCancelled(f"webhook {webhook_id} has been removed")
    try:
        url = receiver.parse(webhook.url)
    except UsageError as error:
        raise Bury(f"webhook {webhook_id}: {error}") from None
    content = json.dumps(body, separators=(",", ":")).encode()
    headers = {"Content-Type": "application/json", "X-Queuety-Delivery": str(attempt.claim.id)}
    if webhook.secret:
        headers["X-Queuety-Signature"] = (
            f"sha256={hmac.digest(webhook.secret.encode(), content, 'sha256').hex()}"
        )

    began = time.monotonic()
    problem = _post(url, content, headers)
    if (took := time.monotonic() - began) > _SLOW_SECONDS or problem:
        rest = took * (_REST if problem else 1)
        attempt.transact(lambda db: _let_rest(db, attempt.claim.group or "", rest))
    if problem:
        raise DeliveryFailed(f"webhook {webhook_id} at {url.hostname} {problem}")


def _post(url: SplitResult, content: bytes, headers: dict[str, str]) -> str | None:
    """Returns what went wrong."""
    try:
        status = receiver.post(url, content, headers, SECONDS - 1)
    except (OSError, JobTimeout) as error:
        return f"could not be reached ({type(error).__name__}: {error})"
    except Exception as error:  # its text may repeat the request, with the URL's secrets
        return f"did not answer in HTTP ({type(error).__name__})"
    if 200 <= status < 300:
        return None
    return f"answered {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")


def _let_rest(db: Session, group: str, seconds: float) -> None:
    gate = gates.for_key(Reason.RECEIVER, group)
    gates.hold(db, gate)
    gates.close(db, gate, HANDLER, seconds, group=group)
