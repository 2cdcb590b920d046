"""Numbers, times and jobs' text as the templates show them."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from flask import Flask, request, url_for
from markupsafe import Markup

from queuety.web import context
from queuety.web.replies import take_notice
from queuety.wording import in_units

MOST_SHOWN = 20_000

_TONES = {
    **dict.fromkeys(("completed", "skipped", "active", "done"), "good"),
    **dict.fromkeys(("processing", "running"), "busy"),
    **dict.fromkeys(
        ("paused", "waiting", "retiring", "draining", "retried", "full", "timed out", "with errors"), "warn"
    ),
    **dict.fromkeys(("buried", "failed", "overdue", "unknown job", "shadowed", "not ready"), "bad"),
}
# Control characters, and those that turn the text around them the other way.
_HIDDEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def install(flask: Flask) -> None:
    environment = flask.jinja_env
    environment.finalize = _visible
    for each in number, counted, duration, rate, share, size, relative, exact, sentence, tone, as_json:
        environment.filters[each.__name__] = each
    environment.globals.update(
        now=context.now, take_notice=take_notice, this_page=this_page, MOST_SHOWN=MOST_SHOWN
    )


def number(value: float, capped: bool = False) -> str:
    return f"{value:,.0f}{'+' if capped and value else ''}"


def counted(value: int, noun: str, capped: bool = False) -> str:
    return f"{number(value, capped)} {noun}{'' if value == 1 and not capped else 's'}"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return " ".join(f"{amount:,} {unit}" for amount, unit in in_units(seconds))
    return f"{round(seconds, 0 if seconds >= 10 else 1):g} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.1 or not value else f"{max(value, 0.001):.1%}"


def size(length: int) -> str:
    for unit, unit_size in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if length >= unit_size:
            return f"{length / unit_size:,.{0 if length >= 10 * unit_size else 1}f} {unit}"
    return counted(length, "byte")


def relative(moment: datetime) -> str:
    ahead = int((moment - context.now()).total_seconds())
    return "just now" if not ahead else f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def exact(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def sentence(text: str, capitalize: bool = False) -> Markup:
    """One of Queuety's own, with what it has in backticks set as code."""
    text = _HIDDEN.sub(_escaped, text[:1].upper() + text[1:] if capitalize else text)
    parts = re.split("`([^`]+)`", text if text.endswith((".", "?")) else f"{text}.")
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


def tone(status: str) -> str:
    return _TONES.get(status, "plain")


def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def this_page(**changes: object) -> str:
    """Its URL with some parameters changed. None removes one."""
    given: Mapping[str, Any] = {**request.args.to_dict(flat=False), **changes}
    query = urlencode({name: value for name, value in given.items() if value not in (None, [""])}, doseq=True)
    return url_for(request.endpoint or "overview.index", **(request.view_args or {})) + f"?{query}" * bool(
        query
    )


def _visible(value: object) -> object:
    return _HIDDEN.sub(_escaped, value) if type(value) is str else value


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
