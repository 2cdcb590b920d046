"""What travels beside a payload: tags to find a job by, and metadata for the job to read."""

from collections.abc import Iterable, Mapping
from typing import Any

from queuety import checks
from queuety.errors import PayloadError, Unstorable, UsageError
from queuety.jobs import payloads

MAX_TAGS = 20
MAX_METADATA_BYTES = 8 * 1024


class Metadata(dict[str, Any]):
    """What a function under `@app.on_dispatch` gets. For a workflow, `handler` is the workflow's name."""

    def __init__(self, given: Mapping[str, object], handler: str, queue: str) -> None:
        super().__init__(given)
        self.handler = handler
        self.queue = queue
        self.id: int | None = None  # once a single job or a run has been stored


def tags(given: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise UsageError(
            f'tags must be a list of strings, such as ["report:7"], not a {type(given).__name__}'
        )
    found: dict[str, None] = {}
    for each in [given] if isinstance(given, str) else given:
        try:
            found[checks.tag(each)] = None
        except UsageError as error:
            raise Unstorable(str(error)) from None
        if len(found) > MAX_TAGS:
            raise Unstorable(f"a job may have at most {MAX_TAGS} tags; put the rest in its metadata")
    return tuple(found)


def encode_metadata(metadata: Mapping[str, object]) -> str | None:
    try:
        text = payloads.encode_unchanged(metadata, "metadata", MAX_METADATA_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    return text if metadata else None
