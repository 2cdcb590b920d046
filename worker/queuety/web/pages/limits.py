"""How full each group, budget and rate is, and overriding a group's limits."""

from flask import Blueprint, abort, render_template, request, url_for
from werkzeug import Response

from queuety import checks
from queuety.errors import UsageError
from queuety.limits.sql.overrides import Override
from queuety.web import actions, parameters
from queuety.web.context import dashboard
from queuety.web.parameters import PAGE
from queuety.web.replies import changed, unchanged, visitor

routes = Blueprint("limits", __name__, url_prefix="/limits")


@routes.get("")
def index() -> str:
    prefix, limits = parameters.text(request.args, "prefix") or "", dashboard().app.limits
    groups = dashboard().shared(("groups", prefix), lambda: limits.list(prefix=prefix, limit=PAGE + 1))
    uses = dashboard().shared("limits", dashboard().operations.limits.read).uses
    waiting = dashboard().shared("waiting", dashboard().operations.limits.waiting) if uses else {}
    return render_template(
        "limits.html",
        prefix=prefix,
        groups=groups[:PAGE],
        has_more_groups=len(groups) > PAGE,
        uses=[(use, sum(waiting.get(each, 0) for each in use.holds)) for use in uses[:PAGE]],
        more_uses=len(uses[PAGE:]),
    )


@routes.get("/edit")
def edit() -> str:
    group = parameters.text(request.args, "group") or ""
    override = dashboard().operations.limits.override_of(checks.group(group)) if group else None
    given = {"group": group, **_as_fields(override)}
    shown = {f"shown_{name}": given[name] for name in given}
    return render_template("limit_form.html", given=given | shown, override=override, problem=None)


def _as_fields(override: Override | None) -> dict[str, str]:
    fields = {"concurrency": "", "rate": ""}
    if override and override.concurrency is not None:
        fields["concurrency"] = str(override.concurrency)
    if override and override.rate:
        fields["rate"] = f"{override.rate[0]}/{override.rate[1]:f}".rstrip("0").rstrip(".") + "s"
    return fields


@actions.post(routes, "/set", shown=None)  # the group may be typed in, so each field has what it showed
def save() -> Response | tuple[str, int]:
    """It changes only what the visitor has, so that it undoes nobody's pause."""
    form, limits = request.form, dashboard().app.limits
    given = {name: parameters.text(form, name) for name in ("concurrency", "rate")}
    edited = {name: text for name, text in given.items() if text != parameters.text(form, f"shown_{name}")}
    try:
        group = checks.group(form.get("group", ""))
        stored = _as_fields(dashboard().operations.limits.override_of(group))
        if stale := [name for name in edited if stored[name] != form.get(f"shown_{name}", "")]:
            now = f"{stale[0]} {stored[stale[0]]}" if stored[stale[0]] else f"no override of its {stale[0]}"
            abort(409, f"The group has {now}, which your form did not show. Nothing was done. Look again.")
        concurrency = parameters.whole(form, "concurrency") if "concurrency" in edited else None
        rate = checks.parse_rate(text) if (text := edited.get("rate")) else None
        if concurrency is not None or rate:
            limits.set(group, concurrency=concurrency, rate=rate, by=visitor())
    except UsageError as problem:
        return render_template("limit_form.html", given=form, override=None, problem=str(problem)), 400
    for name in (name for name, text in edited.items() if text is None):
        limits.clear(group, only=name, by=visitor())
    if not edited:
        return unchanged(f"Nothing was changed for the group {group}.", _page_of(group))
    return changed(f"Changed the limits of the group {group}.", _page_of(group))


def _its_override() -> object:
    return dashboard().operations.limits.override_of(checks.group(request.form.get("group", "")))


@actions.post(routes, "/clear", shown=_its_override)
def clear() -> Response:
    group = checks.group(request.form.get("group", ""))
    if dashboard().app.limits.clear(group, by=visitor()):
        return changed(f"The group {group} has the limits of the code again.", url_for(".index"))
    return unchanged(f"Nothing was changed: the group {group} had no override.", url_for(".index"))


def _page_of(group: str) -> str:
    return url_for(".index", prefix=group)
