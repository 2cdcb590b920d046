"""The rows of a job's children and undo jobs, and the children's results."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from msgspec.structs import replace

from queuety.errors import PayloadError, UsageError
from queuety.features.batches.builder import with_metadata
from queuety.features.durable.model import MAX_CHILDREN, too_many_children
from queuety.features.encryption.keyring import KeyAwaited, KeyMissing
from queuety.features.steps.checkpoints import Undo
from queuety.jobs import context, payloads
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.function import Job
from queuety.jobs.options import DispatchOptions
from queuety.jobs.request import DispatchRequest, Spool
from queuety.models import MAX_PAYLOAD_BYTES, NewJob

_Given = Mapping[str, object]
Request = Callable[[object, _Given | None, DispatchOptions], tuple[DispatchRequest, _Given]]


class Call:
    """One job that another calls. Until its rows are needed, it costs a later run next to nothing."""

    def __init__(self, job: object, request: Request, dispatcher: Dispatcher) -> None:
        """What an encrypted job calls is encrypted too, since that gets its data and returns its steps."""
        attempt = context.attempt_if_any()
        self._job = job
        self._make_request = request
        self._dispatcher = dispatcher
        self._request, _ = request(
            job, None, {"encrypted": True} if attempt and attempt.cipher.is_encrypted else {}
        )
        self.handler = self._request.template.handler
        if self._request.template.is_encrypted and not dispatcher.keyring:
            raise KeyAwaited(str(KeyMissing()))  # now, since a step that had run could not store its undo

    def one(self, args: tuple[object, ...], kwargs: _Given) -> _Given:
        """The payload for these arguments."""
        if isinstance(self._job, Job):
            return self._job._definition.parameters.bind(args, kwargs)
        if args:
            raise UsageError("a job that is given by name or class takes its arguments by name")
        return self._make_request(self._job, kwargs or None, {})[1]

    @contextmanager
    def dispatching(
        self, step: str, given: Iterable[_Given], *, many: bool
    ) -> Iterator[Callable[[], list[NewJob]]]:
        """Gives a function that checks the payloads, and makes the rows. Store those inside the block."""
        _require_plain(self._request, f"the child of step {step}")

        def rows() -> list[NewJob]:
            if not many:
                return list(map(request.row, given))
            with closing(Spool()) as jobs:
                if jobs.add_many(request, islice(given, MAX_CHILDREN + 1), "none was called") > MAX_CHILDREN:
                    raise too_many_children(step)
                return list(jobs)

        with self._dispatcher.hooked(self._request.labelled()) as metadata:
            request = self._request.with_metadata(metadata)
            yield rows

    def result(self, packed: str | None) -> Any:
        """It raises UsageError for one that does not fit the job's return annotation."""
        definition = self._request.definition
        return definition.returned.decode(packed or "null") if definition else payloads.restored_value(packed)

    def as_undo(self, metadata: _Given) -> Undo:
        """`metadata` is that of the job whose step it undoes, so that one trace has both."""
        request, definition = self._request, self._request.definition
        what = f"the undo job {self.handler}"
        _require_plain(request, what)
        if request.has_order_key:
            raise UsageError(f"{what} cannot have an order key, since undo jobs run in an order of their own")
        if definition and (missing := definition.parameters.required - {"value"}):
            raise UsageError(
                f"{what} gets only `value`, which is what its step has returned;"
                f" remove its argument {min(missing)}, and have the step return that"
            )

        def row(value: object) -> tuple[NewJob, PayloadError | None]:
            payload = definition.parameters.taken_from({"value": value}) if definition else {"value": value}
            try:
                job, misfit = request.row(payload), None
            except PayloadError as error:  # the step is done all the same, so its undo must be kept
                text, types, _ = payloads.encode(payload, most_bytes=2 * MAX_PAYLOAD_BYTES)
                unchecked = replace(request.template, payload=text, types=types, checked=False)
                job, misfit = request.stored_form(unchecked), error
            return replace(job, expires=None, metadata=with_metadata(metadata, job.metadata)), misfit

        return row


def _require_plain(request: DispatchRequest, what: str) -> None:
    if request.unique:
        raise UsageError(
            f"{what} cannot be unique or debounced, since its duplicate would belong to another job;"
            " give it as job.options(unique=False)"
        )
    if request.template.after or request.connection is not None:
        raise UsageError(f"{what} is dispatched with its step; remove after= and connection=")
