"""A handler with its options checked, which makes a row of each payload."""

import copy
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import islice, starmap
from typing import Self

import msgspec
from msgspec.structs import replace

from queuety import checks
from queuety.errors import PayloadError, Unstorable, UsageError
from queuety.features.encryption.keyring import Keyring
from queuety.jobs import hints, options, payloads
from queuety.jobs.definition import Definition
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads.instances import Instance
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.payloads.quoting import secret_values
from queuety.lazy import tempfile
from queuety.models import NewJob

_NOT_AN_OPTION = "the job's arguments go in the payload, which is a dict"
_INSTEAD = hints.OPTIONS | {"fair": "fair is an option of the job, so write @app.job(fair=True)"}
_AS_IT_IS = nullcontext()
_SPOOL_BYTES = 16 * 1024 * 1024

# Of one dispatch, which is one transaction. So an endless generator is refused before it fills a disk.
MAX_JOBS = 2_000_000
MAX_BYTES = 1024**3


class DispatchRequest:
    def __init__(
        self, handler: str, definition: Definition | None, given: DispatchOptions, keyring: Keyring
    ) -> None:
        checks.known_options(
            "dispatch option", given, DispatchOptions.__annotations__, _NOT_AN_OPTION, _INSTEAD
        )
        if definition is None:
            job = NewJob(checks.handler(handler), "")
        elif definition.is_step:
            raise UsageError(f"{definition.name} is a workflow step; dispatch a workflow that has it")
        else:
            job = NewJob(
                definition.name,
                "",
                checked=True,
                has_failed_hook=definition.has_failed_hook,
                follow_up=definition.follow_up,
            )
        self.definition = definition
        self._draft = options.read(job, definition, given)
        self.given = self._draft.given
        self.stored_form = keyring.encrypt_job
        self._keyring = keyring
        self.template = self._draft.job  # what all of its rows have
        self.connection = given.get("connection")
        self.unique = bool(self._draft.options.get("unique"))
        self.has_order_key = "order_key" in self._draft.options

    def labelled(self) -> payloads.Metadata:
        """A copy of the metadata, for the app's hooks to add to."""
        metadata = self._draft.options.get("metadata", {})
        return payloads.Metadata(metadata, self.template.handler, self.template.queue)

    def with_metadata(self, metadata: payloads.Metadata) -> Self:
        other = copy.copy(self)
        other.template = replace(self.template, metadata=payloads.encode_metadata(metadata))
        return other

    def row(self, payload: Mapping[str, object]) -> NewJob:
        return self.stored_form(self.plain_row(payload))

    def renewed(self, earlier: NewJob) -> NewJob:
        """The row for the payload of one that was made earlier, maybe by another release."""
        assert self.definition
        text, types = self._keyring.payload_of(earlier.payload, earlier.types)
        arguments = self.definition.arguments(payloads.decode(text), types, ignore_unknown=False)
        is_encrypted = earlier.is_encrypted or self.template.is_encrypted
        job = replace(self.template, payload=text, types=types, is_encrypted=is_encrypted)
        return self.stored_form(self._completed(job, arguments))

    def plain_row(self, payload: Mapping[str, object]) -> NewJob:
        """It checks the payload as the worker will read it."""
        instance = payload if isinstance(payload, Instance) else None
        text, types, shapes = payloads.encode(payload, defaults=instance.defaults if instance else ())
        job, arguments = replace(self.template, payload=text, types=types), {}
        if self.definition:
            with secret_values() if job.is_encrypted else _AS_IT_IS:
                arguments = self.definition.parameters.checked(payload, payloads.decode(text), shapes)
        if instance is not None:
            instance.require_same_when_rebuilt(arguments)
        return self._completed(job, arguments)

    def _completed(self, job: NewJob, arguments: Arguments) -> NewJob:
        for complete in self._draft.for_each_payload:
            job = complete(job, arguments)
        return job

    def recurring_row(self, payload: Mapping[str, object]) -> NewJob:
        """Not yet in its `stored_form`, since defining a schedule needs no key."""
        own_unique = self.definition and self.definition.options.get("unique")
        made_unique = self.unique and self._draft.options["unique"] != own_unique
        if made_unique or self.template.after or self.connection is not None:
            raise UsageError('a scheduled job takes no unique, after or connection; see overlap="skip"')
        if self.template.at:
            raise UsageError("a scheduled job takes no at=; its schedule says when it is due")
        return self.plain_row(payload)

    def step_row(self) -> NewJob:
        """The options of a job that is a step of a workflow."""
        options.require_fit_for_a_step(self._draft)
        return self.template


class Spool:
    """Rows that are checked and wait to be stored. Past a few megabytes they wait in a temporary file."""

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)
        self._size = 0
        self._close = weakref.finalize(self, self._file.close)

    def add(self, jobs: Iterable[NewJob]) -> int:
        """All of them or none. Returns how many there were."""
        self._file.seek(self._size)  # over what a failed call has left
        count, size = self.count, self._size
        for job in jobs:
            line = msgspec.json.encode(job) + b"\n"
            count, size = count + 1, size + len(line)
            if count > MAX_JOBS or size > MAX_BYTES:
                self._file.truncate(self._size)
                limit = f"{MAX_JOBS:,} jobs" if count > MAX_JOBS else f"{MAX_BYTES:,} bytes"
                raise Unstorable(
                    f"these jobs pass the limit of {limit} for one dispatch, so none of them was stored;"
                    " see that the iterable ends, and dispatch it in parts"
                )
            self._file.write(line)
        added, self.count, self._size = count - self.count, count, size
        return added

    def add_many(self, request: DispatchRequest, given: Iterable[Mapping[str, object]], or_else: str) -> int:
        """A row for each payload. The error for one that does not fit has its number, and then `or_else`."""

        def row(number: int, payload: Mapping[str, object]) -> NewJob:
            try:
                return request.row(payload)
            except PayloadError as error:
                raise PayloadError(f"payload {number}: {error}; {or_else}") from None

        return self.add(starmap(row, enumerate(given, 1)))

    def __iter__(self) -> Iterator[NewJob]:
        self._file.seek(0)
        return map(msgspec.json.Decoder(NewJob).decode, islice(self._file, self.count))

    def close(self) -> None:
        self._close()
