"""A task's message, as kombu hands it over and as a job's payload holds it. Its body stays opaque."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Self

import kombu
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import EncodeError
from kombu.utils import json as kombu_json
from kombu.utils.functional import maybe_list
from msgspec import Struct

from queuety.errors import PayloadError
from queuety.jobs.payloads import Payload, opaque

_LONGEST_KEY = 150
_MOST_TAGS = 100


class TooLarge(PayloadError, EncodeError):  # type: ignore[misc]
    """As an `EncodeError`, it makes Celery fail the task whose result or next step it is."""

    def __init__(self, what: str, size: int | None = None) -> None:
        super().__init__(
            what  # read back from a result
            if size is None
            else f"{what} is {size:,} bytes as it would be stored, past the limit of {opaque.MAX_BYTES:,};"
            " store the data elsewhere and pass its id"
        )


def within_limit(stored: str, what: str) -> str:
    if len(stored) > opaque.MAX_BYTES:
        raise TooLarge(what, len(stored))
    return stored


def as_text(data: str | bytes) -> str:
    """For what a serializer has made."""
    return f"t{data}" if isinstance(data, str) else f"b{base64.b64encode(data).decode()}"


def from_text(text: str) -> str | bytes:
    return text[1:] if text[0] == "t" else base64.b64decode(text[1:])


def key(given: object) -> str:
    """An id or a stamp, as a tag or in a name. An app may choose any."""
    text = str(given)
    if 0 < len(text) <= _LONGEST_KEY and text.isprintable() and text == text.strip():
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def stamp_tags(stamps: Mapping[str, object]) -> Iterator[str]:
    return (key(f"{name}={value}") for name, values in stamps.items() for value in maybe_list(values) or ())


class Message(Struct, frozen=True):
    body: str | bytes
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    # The tasks that wait for this one, if a worker may not be allowed to read them from its body.
    waiting: tuple[str, ...] = ()

    @classmethod
    def of(cls, payload: Payload) -> Self | None:
        """None for a job that was dispatched by its name."""
        if (content := payload.get(opaque.KEY)) is None:
            return None
        body, head = content
        return cls(from_text(body), *kombu_json.loads(head))

    @property
    def content(self) -> str:
        head = (self.content_type, self.content_encoding, self.headers, self.properties, self.waiting)
        return json.dumps([as_text(self.body), kombu_json.dumps(head)])

    @property
    def task(self) -> str:
        return str(self.headers["task"])

    @property
    def id(self) -> str:
        return str(self.headers["id"])

    @property
    def tags(self) -> tuple[str, ...]:
        """What it is found and revoked by."""
        stamps = self.headers.get("stamps") or {}
        return tuple(dict.fromkeys([key(self.id), *stamp_tags(stamps)]))[:_MOST_TAGS]

    def time(self, header: str, zone: Any) -> datetime | None:
        given = self.headers.get(header)
        return maybe_make_aware(maybe_iso8601(given), zone).astimezone(UTC) if given else None

    @property
    def own_payload(self) -> Any:
        """Only for a message that this process has just serialized, or that is JSON."""
        return self.opened({self.content_type or ""}).payload

    def opened(self, accept: set[str]) -> kombu.Message:
        """As a consumer gets it. Reading its `payload` runs the serializer, if that is one to `accept`."""
        message = kombu.Message(
            self.body,
            content_type=self.content_type,
            content_encoding=self.content_encoding,
            headers=self.headers,
            properties=self.properties,
            delivery_info=self.properties.get("delivery_info"),
            postencode="utf-8",
            accept=accept,
        )
        if message.errors:
            raise message.errors[0][1]
        return message
