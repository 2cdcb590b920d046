"""The keys by which two dispatches that would make the same call are one job."""

import hashlib
import json

from queuety.jobs.definition import Definition
from queuety.jobs.payloads import Payload
from queuety.models import fold


def keys(handler: str, payload: Payload, definition: Definition | None) -> tuple[str, ...]:
    """A job is a duplicate if it shares any key with another.

    The first is that of the payload as it was given, which is all that a program without the job's
    definition can work out.
    """
    found = [_key(handler, payload)]
    if definition:
        found += (_key(handler, spelling) for spelling in definition.parameters.spellings(payload))
        found += (_key(alias, payload) for alias in definition.aliases)
    return tuple(dict.fromkeys(found))


def named_keys(handler: str, key: str, definition: Definition | None) -> tuple[str, ...]:
    """For `unique="key"`. No payload is a string, so these never equal the others."""
    return tuple(_key(name, key) for name in (definition.names if definition else (handler,)))


def _key(handler: str, payload: Payload | str) -> str:
    return hashlib.sha256(json.dumps([fold(handler), payload], sort_keys=True).encode()).hexdigest()
