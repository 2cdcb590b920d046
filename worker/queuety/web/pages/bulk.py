"""An action on many jobs. It counts them, asks, and then changes them.

Counting and changing both go a step to a request, and the page asks for the next. So no request is long, any
replica can take it, and leaving the page stops it.
"""

from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlencode

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.admin.chosen import MOST_FOLLOWERS
from queuety.admin.search import JobFilter, statuses_for
from queuety.errors import UsageError
from queuety.jobs.changes import Verb
from queuety.models import JobStatus
from queuety.web import actions, parameters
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
    as_of: int  # when the count began
    back: str | None  # the query of the list in which the jobs were ticked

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
        only = replace(only, as_of=as_of.replace(microsecond=0))
        return cls(verb, only, given, int(as_of.timestamp()), values.get("back"))

    @property
    def fields(self) -> dict[str, object]:
        """To pass on to the next step."""
        return {**self.given, "as_of": self.as_of, "back": self.back}

    @property
    def statuses(self) -> list[str]:
        return [str(each) for each in statuses_for(self.verb, self.only) if each != JobStatus.FAILED]

    @property
    def origin(self) -> str:
        """The page to go back to."""
        if self.only.whole_batch:
            return url_for("batches.show", batch_id=self.only.batch)
        if self.back is None and self.given.keys() == {"error"}:
            return url_for("errors.index")
        without_ids = [(name, text) for name, text in self.given.items() if name != "id"]
        query = urlencode(without_ids if self.back is None else parse_qsl(self.back))
        return url_for("jobs.index") + f"?{query}" * bool(query)


def _sum(values: parameters.Given, name: str, more: int) -> int:
    return (parameters.whole(values, name) or 0) + more


@routes.get("")
def count(verb: Verb) -> str:
    require_admin()
    action, args, operations = _Action.of(verb, request.args), request.args, dashboard().operations
    step = operations.chosen.count(verb, action.only, parameters.whole(args, "before"))
    return render_template(
        "bulk_count.html",
        action=action,
        error=operations.history.error_group(action.only.error) if action.only.error else None,
        total=_sum(args, "total", step.jobs),
        followers=_sum(args, "followers", step.followers),
        parts=" ".join([*args.get("parts", "").split(), *filter(None, [step.part])]),
        before=step.cursor,
        MOST_FOLLOWERS=MOST_FOLLOWERS,
    )


@actions.post(routes, "", shown=None)  # its parts name each job that was counted
def apply(verb: Verb) -> Response | str:
    action, form = _Action.of(verb, request.form), request.form
    if not (parts := form.get("parts", "").split()):
        raise UsageError("the jobs have not been counted; go back, and choose the action again")
    place = -1 if verb == "retry" else 0  # the last part has the oldest jobs
    step = dashboard().operations.chosen.change(verb, action.only, parts[place], _sum(form, "offset", 0))
    if step.offset is None:
        del parts[place]
    changed = step.jobs
    if not parts and verb == "cancel" and action.only.whole_batch:
        changed += dashboard().app.batches.cancel(action.only.batch or 0)  # those added since the count
    if changed:
        log_change(f"{_DONE[verb]} {counted(changed, 'job')} that match {action.given}")
    total, done, followers = (
        _sum(form, "total", 0),
        _sum(form, "done", changed),
        _sum(form, "followers", step.followers),
    )
    if parts:
        progress = {
            "total": total,
            "done": done,
            "followers": followers,
            "parts": " ".join(parts),
            "offset": step.offset,
        }
        return render_template("bulk_apply.html", action=action, word=_DONE[verb], progress=progress)
    report = f"{_DONE[verb]} {counted(done, 'job')}"
    report += f", and cancelled {counted(followers, 'other')} with them." if followers else "."
    if done < total:
        duplicates = ", are duplicates of unique jobs" if verb == "retry" else ""
        report += (
            f" The other {number(total - done)} had changed meanwhile{duplicates}, or wait for other jobs."
        )
    return tell(Notice(report, is_good=done >= total), action.origin)
