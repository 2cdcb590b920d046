"""An action on many jobs. It counts them, asks, and then changes them.

Counting and changing both go a step to a request, and the page asks for the next. So no request is long, any
replica can take it, and leaving the page stops it.
"""

from dataclasses import dataclass, replace

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.admin.search import JobFilter, statuses_for
from queuety.errors import UsageError
from queuety.jobs.changes import Verb
from queuety.models import JobStatus
from queuety.web import parameters
from queuety.web.access import require_admin
from queuety.web.context import dashboard
from queuety.web.formatting import counted, number
from queuety.web.replies import Notice, log_change, tell

routes = Blueprint("bulk", __name__, url_prefix="/jobs/<any(retry, cancel, delete):verb>")

_DONE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


@dataclass(frozen=True, slots=True)
class _Action:
    verb: Verb
    only: JobFilter
    given: dict[str, str]
    as_of: int  # when the count began, to pass on

    @classmethod
    def of(cls, verb: Verb, values: parameters.Given) -> "_Action":
        only, given = parameters.job_filter(values), parameters.as_given(values)
        if "chosen" in values and not only.ids:  # the status alone would pick all jobs that have it
            raise UsageError("no job is ticked; go back, and tick some")
        if not given:
            raise UsageError("no job is chosen; go back, and tick some jobs or set a filter")
        if only.whole_batch and given.keys() != {"batch", "whole_batch"}:
            raise UsageError("an action on a whole batch takes that batch, and no other filter")
        as_of = parameters.timestamp(values, "as_of") or dashboard().operations.history.now()
        return cls(verb, replace(only, as_of=as_of.replace(microsecond=0)), given, int(as_of.timestamp()))

    @property
    def statuses(self) -> list[str]:
        return [str(each) for each in statuses_for(self.verb, self.only) if each != JobStatus.FAILED]

    @property
    def origin(self) -> str:
        """The page to go back to."""
        if self.only.whole_batch:
            return url_for("batches.show", batch_id=self.only.batch)
        if self.only.error:
            return url_for("errors.index")
        return url_for("jobs.index", **{name: text for name, text in self.given.items() if name != "id"})  # type: ignore[arg-type]


@routes.get("")
def count(verb: Verb) -> str:
    require_admin()
    action, args = _Action.of(verb, request.args), request.args
    step = dashboard().operations.search.count(verb, action.only, parameters.whole(args, "before"))
    return render_template(
        "bulk_count.html",
        action=action,
        total=step.matched + (parameters.whole(args, "total") or 0),
        highest_id=parameters.whole(args, "highest_id") or step.highest_id,
        before=step.cursor,
    )


@routes.post("")
def apply(verb: Verb) -> Response | str:
    action, form = _Action.of(verb, request.form), request.form
    total, done, before = (parameters.whole(form, name) or 0 for name in ("total", "done", "before"))
    if not before or done >= total:
        raise UsageError("the jobs have not been counted; go back, and choose the action again")
    step = dashboard().operations.search.apply(
        verb, action.only, before, total - done, parameters.whole(form, "cursor")
    )
    changed = step.changed
    is_last = step.cursor is None or done + changed >= total  # never more than was confirmed
    if is_last and verb == "cancel" and action.only.whole_batch:
        changed += dashboard().app.batches.cancel(action.only.batch or 0)  # those added since the count
    if changed:
        log_change(f"{_DONE[verb]} {counted(changed, 'job')} below the id {before} that match {action.given}")
    done += changed
    if not is_last:
        return render_template(
            "bulk_apply.html",
            action=action,
            word=_DONE[verb],
            total=total,
            done=done,
            before=before,
            cursor=step.cursor,
        )
    report = f"{_DONE[verb]} {counted(done, 'job')}."
    if done < total:
        duplicates = ", are duplicates of unique jobs" if verb == "retry" else ""
        report += (
            f" The other {number(total - done)} had changed meanwhile{duplicates}, or wait for other jobs."
        )
    return tell(Notice(report, is_good=done >= total), action.origin)
