"""Schedules for the command line and the dashboard, which may lack the app and go by its catalogs."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

from msgspec.structs import replace

from queuety import checks
from queuety.db.session import Session
from queuety.errors import NotFound, UsageError
from queuety.features.schedules import Overlap, sql
from queuety.features.schedules.control import Schedules
from queuety.features.schedules.listing import ScheduleInfo
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.stored import Stored, changes, storable_options
from queuety.features.schedules.stored import sql as stored_sql
from queuety.features.schedules.stored.published import Published
from queuety.jobs.options import DispatchOptions, without_none
from queuety.models import fold

UNKNOWN_JOB = "no worker knows the job {}, so the schedule waits for one that does; check its spelling"


@dataclass(frozen=True, slots=True)
class Form:
    """What a person says of a stored schedule."""

    name: str
    handler: str
    payload: Mapping[str, object] | None  # None keeps that of the schedule which is edited
    recurrence: Recurrence
    overlap: Overlap
    queue: str | None
    priority: int | str | None


class ScheduleEditor(Schedules):
    def search(self, text: str, limit: int, after: str | None) -> builtins.list[ScheduleInfo]:
        """It writes nothing."""
        return self._find(sql.Search(text=checks.prefix(text)), limit, after)

    def named(self, name: str) -> builtins.list[ScheduleInfo]:
        """One for each release that has it, and the stored one."""
        return self._infos([checks.schedule(name)], None)

    def run_version(self, name: str, version: str | None) -> int | None:
        return self._run(name, {version or ""}, None)

    def form_of(self, name: str) -> tuple[Form, ScheduleInfo]:
        for entry in self._database().run(partial(stored_sql.read, names=[name := checks.schedule(name)])):
            stored = Stored.decode(entry.name, entry.content)
            given = stored.options.get("queue"), stored.options.get("priority")
            form = Form(entry.name, stored.job.handler, None, stored.recurrence, stored.overlap, *given)
            for info in self._infos([name], None):
                if info.is_stored:
                    return form, info
        raise _gone(name)

    def save(self, form: Form, *, is_new: bool | None = None) -> bool:
        """`is_new` says that it must be new, or must be there. Returns whether any code knows its job."""
        name = checks.schedule(form.name)
        self._require_not_in_code(name, "change it there, or choose another name")
        published = Published(self._database(), self._registry, form.handler)

        def save(db: Session) -> None:
            entry = stored_sql.lock(db, name)
            if is_new is False and not entry:
                raise _gone(name)
            earlier = Stored.decode(name, entry.content) if entry else None
            stored = self._stored(form, earlier, published, is_edit=is_new is False)
            changes.put(db, name, stored, self._registry.keyring, must_be_new=bool(is_new))

        self._database().transact(save)
        return bool(published.handler or self._registry.find(form.handler))

    def _stored(self, form: Form, earlier: Stored | None, published: Published, *, is_edit: bool) -> Stored:
        """An edit keeps the options that a form does not have. What was encrypted stays so in any case."""
        kept = earlier.options if earlier and is_edit else {}
        encrypted = (earlier and earlier.job.is_encrypted) or None
        given = without_none(kept | {"encrypted": encrypted, "queue": form.queue, "priority": form.priority})
        options = published.options(cast(DispatchOptions, given))
        request, payload = self._request(form.handler, form.payload, options)
        if form.payload is not None or earlier is None or not is_edit:
            published.require_fit(payload)
            job = request.stored_form(request.recurring_row(payload))
        elif request.definition and (self._registry.keyring or not earlier.job.is_encrypted):
            job = request.renewed(earlier.job)
        elif fold(form.handler.strip()) == fold(earlier.job.handler):
            changed = {
                name: getattr(request.template, name) for name in ("queue", "priority") if name in given
            }
            job = replace(earlier.job, **changed)
        else:
            raise UsageError("give the payload too, since it cannot be checked against the new job here")
        return Stored(
            published.routed(job, options), storable_options(request), form.recurrence, form.overlap
        )


def _gone(name: str) -> NotFound:
    return NotFound(f"there is no stored schedule {name}; it may just have been deleted")
