"""What a visitor has put in a URL or a form, checked."""

import re
import reprlib
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from werkzeug.datastructures import MultiDict

from queuety import checks
from queuety.admin import filters
from queuety.admin.search import JobFilter
from queuety.errors import UsageError
from queuety.models import STATUS_FILTERS

Given = MultiDict[str, str]

PAGE = 50

_JOB_FILTERS = (
    "status",
    "queue",
    "handler",
    "group",
    "due",
    "error_text",
    "tag",
    "batch",
    "error",
    "since",
    "until",
    "text",
    "whole_batch",
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PERIOD = re.compile(r"((?:19|2\d)\d\d)(?:-(0[1-9]|1[0-2])(?:-(0[1-9]|[1-3]\d))?)?")
_ID = re.compile(r"#?([0-9]{1,18})")


def text(given: Given, name: str) -> str | None:
    return given.get(name, "").strip() or None


def whole(given: Given, name: str) -> int | None:
    return None if (value := text(given, name)) is None else _whole(name, value)


def timestamp(given: Given, name: str) -> datetime | None:
    seconds = whole(given, name)
    return None if seconds is None else _EPOCH + timedelta(seconds=checks.seconds(name, seconds))


def job_filter(given: Given) -> JobFilter:
    given, status = _with_uuid_as_tag(given), text(given, "status")
    return JobFilter(
        ids=tuple(dict.fromkeys(_whole("a job's id", word) for word in _ids(given))),
        status=status and checks.one_of("status", status, STATUS_FILTERS),
        queue=text(given, "queue"),
        handler=text(given, "handler"),
        group=text(given, "group"),
        due=bool(text(given, "due")),
        error_text=text(given, "error_text"),
        tag=text(given, "tag"),
        batch=whole(given, "batch"),
        error=text(given, "error"),
        since=_moment(given, "since"),
        until=_moment(given, "until"),
        text=text(given, "text"),
        whole_batch=bool(text(given, "whole_batch")),
    )


def as_given(given: Given) -> dict[str, str]:
    """The filters on jobs, to pass on to another page."""
    given = _with_uuid_as_tag(given)
    found = {name: text(given, name) for name in _JOB_FILTERS} | {"id": ",".join(_ids(given))}
    return {name: value for name, value in found.items() if value}


def _with_uuid_as_tag(given: Given) -> Given:
    """A job that another library has dispatched has that one's id as a tag."""
    if not _UUID.fullmatch(uuid := ",".join(_ids(given))):
        return given
    return MultiDict([("tag", uuid), *(each for each in given.items() if each[0] not in ("id", "tag"))])


def _ids(given: Given) -> list[str]:
    return [word for each in given.getlist("id") for word in re.split(r"[\s,;]+", each) if word]


def _whole(what: str, word: str) -> int:
    if not (found := _ID.fullmatch(word)):
        raise UsageError(f"{what} must be a whole number, not {reprlib.repr(word)}")
    return int(found[1])


def _moment(given: Given, name: str) -> filters.Since:
    if (value := text(given, name)) is None:
        return None
    if period := _PERIOD.fullmatch(value):
        with suppress(ValueError):
            return _edge_of(*(int(part) for part in period.groups() if part), is_end=name == "until")
    if value.isdigit() or (moment := checks.parse_moment(name, value)) is None:
        raise UsageError(f"{reprlib.repr(value)} is not a time; {checks.MOMENT_EXAMPLES}")
    return moment


def _edge_of(year: int, month: int | None = None, day: int | None = None, *, is_end: bool) -> datetime:
    """The first or the last second of a year, a month or a day."""
    if not is_end:
        return datetime(year, month or 1, day or 1, tzinfo=UTC)
    return datetime(year, month or 12, day or monthrange(year, month or 12)[1], 23, 59, 59, tzinfo=UTC)
