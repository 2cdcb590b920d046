"""Payloads, and the metadata that travels beside them, as JSON text within the limits of size and depth."""

import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from queuety.errors import PayloadError, Unstorable
from queuety.jobs.payloads import arrival
from queuety.jobs.payloads.plain import MAX_DEPTH, Flattener, NotJson, TooMany
from queuety.models import MAX_PAYLOAD_BYTES
from queuety.wording import shortened

Payload = dict[str, Any]

_UNFIT = (NotJson, TooMany, RecursionError, OverflowError, TypeError, ValueError)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or holds itself; flatten it"
MAX_METADATA_BYTES = 8 * 1024


def encode(payload: object, noun: str = "payload", most_bytes: int = MAX_PAYLOAD_BYTES) -> str:
    if not isinstance(payload, Mapping):
        raise PayloadError(f"a {noun} must map names to values, not be {reprlib.repr(payload)}")
    flattener, plain = Flattener(most_bytes), {}
    for key, value in payload.items():
        if not isinstance(key, str):
            raise PayloadError(f"{noun} keys must be strings, not {reprlib.repr(key)}")
        try:
            plain[flattener.plain(key)] = flattener.plain(value)
        except _UNFIT as error:
            raise _unfit(f"{noun} field {reprlib.repr(key)}", error, most_bytes) from None
    return _within(dump(plain), noun, most_bytes)


def encode_value(value: object, noun: str, most_bytes: int) -> str:
    try:
        return _within(dump(Flattener(most_bytes).plain(value)), noun, most_bytes)
    except PayloadError:
        raise
    except _UNFIT as error:
        raise _unfit(f"the {noun}", error, most_bytes) from None


def encode_unchanged(payload: Mapping[str, object], noun: str, most_bytes: int = MAX_PAYLOAD_BYTES) -> str:
    """For what is read as plain JSON, with no annotations to restore its types."""
    text = encode(payload, noun, most_bytes)
    for key, received in decode(text).items():
        try:
            arrival.require_equal(payload[key], received, annotated=False)
        except arrival.Changed as change:
            raise PayloadError(
                f"{noun} field {reprlib.repr(key)}: {change.cause};"
                " it is read as plain JSON, so convert it first"
            ) from None
    return text


def _unfit(subject: str, error: Exception, most_bytes: int) -> PayloadError:
    if isinstance(error, RecursionError):
        return PayloadError(f"{subject} {_TOO_DEEP}")
    if isinstance(error, TooMany | OverflowError):
        return _too_large(f"{subject} has too many items", most_bytes)
    problem = error if isinstance(error, NotJson) else NotJson(shortened(str(error)))
    return PayloadError(f"{subject} {problem}")


def _within(text: str, noun: str, most_bytes: int) -> str:
    if len(text) > most_bytes:
        raise _too_large(f"the {noun} is {len(text):,} bytes of JSON", most_bytes)
    return text


def _too_large(problem: str, most_bytes: int) -> PayloadError:
    return PayloadError(
        f"{problem}, past the limit of {most_bytes:,} bytes; store the data elsewhere and pass its id"
    )


def dump(checked: object) -> str:
    """In ASCII, so that the text survives a caller's connection in any character set."""
    text = msgspec.json.encode(checked)
    return text.decode() if text.isascii() else json.dumps(checked, separators=(",", ":"))


def decode(text: str | bytes, parse: Callable[[str | bytes], object] = msgspec.json.decode) -> Payload:
    try:
        payload = parse(text)
    except RecursionError:
        raise PayloadError(f"the payload {_TOO_DEEP}") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise PayloadError(f'the payload is not JSON ({error}); write it like {{"name": "value"}}') from None
    if payload == []:
        return {}  # PHP writes an empty object so
    if not isinstance(payload, dict):
        raise PayloadError('the payload is not a JSON object; write it like {"name": "value"}')
    return payload


class Metadata(dict[str, Any]):
    """What a function under `@app.on_dispatch` gets. For a workflow, `handler` is the workflow's name."""

    def __init__(self, given: Mapping[str, object], handler: str, queue: str) -> None:
        super().__init__(given)
        self.handler = handler
        self.queue = queue
        self.id: int | None = None  # once a single job or a run has been stored


def encode_metadata(metadata: Mapping[str, object]) -> str | None:
    try:
        text = encode_unchanged(metadata, "metadata", MAX_METADATA_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    return text if metadata else None
