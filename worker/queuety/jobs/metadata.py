"""The metadata that travels beside a payload, for the job to read."""

from collections.abc import Mapping
from typing import Any

from queuety.errors import PayloadError, Unstorable
from queuety.jobs import payloads

MAX_METADATA_BYTES = 8 * 1024


class Metadata(dict[str, Any]):
    """What a function under `@app.on_dispatch` gets. For a workflow, `handler` is the workflow's name."""

    def __init__(self, given: Mapping[str, object], handler: str, queue: str) -> None:
        super().__init__(given)
        self.handler = handler
        self.queue = queue
        self.id: int | None = None  # once a single job or a run has been stored


def encode_metadata(metadata: Mapping[str, object]) -> str | None:
    try:
        text = payloads.encode_unchanged(metadata, "metadata", MAX_METADATA_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    return text if metadata else None
