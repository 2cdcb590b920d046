"""The result backend. Results are stored values, and a chord is a gathering."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from celery import states
from celery.backends.base import BaseBackend
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import result_from_tuple

from queuety import checks
from queuety.backoff import poll_pause, rest_after
from queuety.contrib.celery import chords
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import as_text, from_text, key, within_limit
from queuety.contrib.celery.runs import Run
from queuety.db.session import Session
from queuety.errors import DatabaseUnavailable, SettingsError, UsageError
from queuety.features import effects
from queuety.features.effects.sql import values
from queuety.jobs.sql import claims
from queuety.models import Effects, Finality, Gathering, Part, StoredValue

Meta = dict[str, Any]

_LONGEST_PAUSE = 0.25


class Backend(BaseBackend):  # type: ignore[misc]
    """For Celery's `result_backend`. A task's result commits with its completion."""

    supports_native_join = True
    supports_autoexpire = True
    supports_result_compression = True
    counts_a_part_once = True

    def prepare_expires(self, value: object, type: object = None) -> float | None:
        """As the tables take it, since a result that they refuse would hold up those settled with it."""
        given = super().prepare_expires(value, type)
        try:
            seconds = float(given or 0)
        except (TypeError, ValueError):
            raise SettingsError(f"the Celery setting result_expires must be seconds, not {given!r}") from None
        return min(seconds, checks.MAX_SECONDS) if seconds > 0 else None

    def as_uri(self, include_password: bool = False) -> str:
        return "queuety://"

    @property
    def host(self) -> Host:
        return Host.of(self.app)

    def pack(self, value: object, what: str) -> str:
        text = as_text(self.encode(value))
        return within_limit(run.cipher.stored(text) if (run := Run.current()) else text, what)

    def unpack(self, stored: str) -> Any:
        return self.decode(from_text(self.host.app._registry.keyring.decrypt(stored)))

    def _store_result(
        self,
        task_id: str,
        result: object,
        state: str,
        traceback: str | None = None,
        request: Any = None,
        **_: object,
    ) -> object:
        meta = self._get_result_meta(result=result, state=state, traceback=traceback, request=request)
        text = self.pack(meta | {"task_id": str(task_id)}, f"the result of task {task_id}")
        finality = Finality.FIXED if state == states.SUCCESS else Finality(state in states.READY_STATES)
        self._store(StoredValue(_task(task_id), text, finality, self.expires))
        return result

    def _get_task_meta_for(self, task_id: str) -> Meta:
        return self._metas([task_id]).get(task_id, {"status": states.PENDING, "result": None})

    def task_result_exists(self, task_id: str) -> bool:
        return bool(self._read([_task(task_id)]))

    def _forget(self, task_id: str) -> None:
        self._delete(_task(task_id))

    def _save_group(self, group_id: str, result: Any) -> Any:
        text = self.pack({"result": result.as_tuple()}, f"the group {group_id}")
        self._store(StoredValue(_group(group_id), text, Finality.FINAL, self.expires))
        return result

    def _restore_group(self, group_id: str) -> Meta | None:
        for text in self._read([_group(group_id)]).values():
            return {"result": result_from_tuple(self.unpack(text)["result"], self.app)}
        return None

    def _delete_group(self, group_id: str) -> None:
        self._delete(_group(group_id))

    def exception_safe_to_retry(self, exc: BaseException) -> bool:
        return isinstance(exc, DatabaseUnavailable)

    # Waiting

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Callable[..., object] | None = None,
        propagate: bool = True,
        **_: object,
    ) -> object:
        ((_id, meta),) = self.get_many([result.id], timeout, interval, on_message, on_interval)
        if on_interval and meta["status"] in states.PROPAGATE_STATES:
            on_interval()  # it raises a parent's error, which would otherwise win only when it was seen first
        result._maybe_set_cache(meta)
        return result.maybe_throw(propagate=propagate, callback=callback)

    def iter_native(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        **_: object,
    ) -> Iterator[tuple[str, object]]:
        members = {each.id: each for each in result.results if not hasattr(each, "results")}
        groups = [each for each in result.results if hasattr(each, "results")]
        wanted = [*members, *(each.id for group in groups for each in chords.leaves(group))]
        for task_id, meta in self.get_many(wanted, timeout, interval, on_message, on_interval):
            if task_id in members:
                yield task_id, members[task_id]._maybe_set_cache(meta)
        yield from ((group.id, group.results) for group in groups)

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        **_: object,
    ) -> Iterator[tuple[str, Meta]]:
        """Each task as it gets a final state. An outage of the database is waited out."""
        self._ensure_not_eager()
        left, told = dict.fromkeys(task_ids), dict[str, Meta]()
        if (run := Run.current()) and not run.held_ids.isdisjoint(left):
            raise UsageError("that task starts only once this one has ended, so this one cannot wait for it")
        began = time.monotonic()
        interval_at, looks = began + (interval or 0), 0
        while left:
            looked_at, found = time.monotonic(), {}
            with suppress(DatabaseUnavailable):
                found = self._metas(left, Finality.OPEN if on_message else Finality.FINAL)
            rest = rest_after(time.monotonic() - looked_at) / 3
            for task_id, meta in found.items():
                if on_message and told.get(task_id) != meta:
                    told[task_id] = dict(meta)
                    on_message(meta)
                if meta["status"] in states.READY_STATES:
                    del left[task_id]
                    yield task_id, meta
            if not left or (looks := looks + 1) == max_iterations:
                return
            if timeout is not None and looked_at >= began + timeout:
                raise ResultTimeout("The operation timed out.")
            if on_interval and (now := time.monotonic()) >= interval_at:
                with suppress(DatabaseUnavailable):
                    on_interval()
                interval_at = time.monotonic() + max(interval or 0, rest_after(time.monotonic() - now))
            pause = max(poll_pause(time.monotonic() - began, _LONGEST_PAUSE), rest)
            time.sleep(pause if timeout is None else max(min(pause, began + timeout - time.monotonic()), 0))

    # Chords

    def apply_chord(self, header_result_args: tuple[str, Any], body: object, **_: object) -> None:
        group_id, results = header_result_args
        self._write(
            Effects(gatherings=[Gathering(key(group_id), layout=chords.layout(results), is_new=True)])
        )

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        self._write(Effects(gatherings=[Gathering(key(group_id), size=chord_size)]))

    def add_to_chord(self, group_id: str, result: Any) -> None:
        """The new member and its count commit with the part of the task that adds it."""
        added = Gathering(key(group_id), added=1)
        if run := Run.current():
            if run.request and self.host.jobs[run.request.task.name].atomic:
                raise UsageError("an atomic task cannot add to its chord; let it replace itself with a group")
            run.added_ids.add(str(result.id))
            run.effects.gatherings.append(added)
        else:
            self._write(Effects(gatherings=[added]))

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: object) -> None:
        if not (request.group and request.id):
            return
        called = getattr(request, "called_errbacks", None)
        outcome = list(chords.Outcome(str(request.id), state, self.encode_result(result, state), called))
        position = None if request.group_index is None else int(request.group_index)
        part = Part(
            *(key(request.group), key(request.id), position),
            self.pack(outcome, f"the result of task {request.id}"),
            has_failed=state in states.PROPAGATE_STATES,
            then=chords.join_job(self.host, request),
            keep=self.expires,
        )
        self._write(Effects(parts=[part]))

    # The tables

    def _write(self, asked: Effects) -> None:
        if run := Run.holding_back():
            run.effects.gatherings += asked.gatherings
            run.effects.parts += asked.parts
        elif not self.host.app._dispatcher.recorder:
            self.host.database.transact(lambda db: effects.write(db, [asked]))

    def _store(self, value: StoredValue) -> None:
        if (run := Run.current()) and run.holds_back:
            run.store(value)
            return

        def store(db: Session) -> None:
            # A task that has been revoked or taken over must not write over the final state that it has got.
            is_own = run and run.request and value.name == _task(run.request.id)
            claim = run.attempt.claim if run and is_own and run.attempt.backend else None
            if claim is None or claims.tokens(db, [claim.id]).get(claim.id) == claim.token:
                values.store(db, [value])

        self.host.run(store)

    def _delete(self, name: str) -> None:
        if run := Run.current():
            run.forget(name)
        self.host.run(lambda db: values.forget(db, name))

    def _read(self, names: Collection[str], at_least: Finality = Finality.OPEN) -> dict[str, str]:
        """A task finds what it has held back."""
        run = Run.current()
        held = {name: value.text for name in names if run and (value := run.stored(name))}
        rest = [name for name in names if name not in held]
        return held | (self.host.run(lambda db: values.read(db, rest, at_least)) if rest else {})

    def _metas(self, task_ids: Iterable[str], at_least: Finality = Finality.OPEN) -> dict[str, Meta]:
        ids = {_task(task_id): task_id for task_id in task_ids}
        found = self._read(ids, at_least)
        return {ids[name]: self.meta_from_decoded(self.unpack(text)) for name, text in found.items()}


def _task(task_id: object) -> str:
    return f"task:{key(task_id)}"


def _group(group_id: object) -> str:
    return f"group:{key(group_id)}"
