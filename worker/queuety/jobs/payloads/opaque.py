"""A payload that only its job can read. It is stored beside a form to show, and has a limit of its own."""

import json
from collections.abc import Mapping
from typing import TypeVar

from queuety.models import MAX_PAYLOAD_BYTES

T = TypeVar("T")

KEY = "__opaque"
# As it is stored, so after any encryption. A worker fetches no larger one.
MAX_BYTES = 8 * MAX_PAYLOAD_BYTES


def encode(content: str, shown: Mapping[str, object]) -> str:
    """`content` is JSON in ASCII. Names that begin as this one does are kept for such uses."""
    fields = json.dumps({name: value for name, value in shown.items() if not name.startswith("__")})[1:-1]
    return f'{{{fields}{", " if fields else ""}"{KEY}": {content}}}'


def without_content(payload: T) -> T:
    """What may be shown of any decoded payload."""
    if isinstance(payload, dict):
        payload.pop(KEY, None)
    return payload
