"""Option values as people type them."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from queuety import checks
from queuety.errors import PayloadError, UsageError
from queuety.jobs import payloads
from queuety.jobs.payloads import Payload
from queuety.models import MAX_CONCURRENCY, MAX_PAYLOAD_BYTES

Since = datetime | timedelta
Command = TypeVar("Command", bound=Callable[..., object])

ID: click.ParamType[Any] = click.IntRange(1, 2**63)

# Room for indentation and for UTF-16; the limit on a payload itself is checked at dispatch.
_MOST_INPUT_BYTES = 8 * MAX_PAYLOAD_BYTES


class Duration(click.ParamType[float]):
    """Seconds, or a sum such as 1h30m."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if (seconds := checks.parse_seconds(param.opts[0] if param else self.name, str(value))) is None:
            self.fail(f"{value!r} is not a duration; write it like 90, 5m or 1h30m.", param, ctx)
        return seconds


class Concurrency(click.ParamType[int]):
    name = f"1..{MAX_CONCURRENCY}"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        with suppress(ValueError):
            value = int(value)
        return checks.whole("--concurrency", value, MAX_CONCURRENCY)


class _Moment(click.ParamType[Since]):
    name = "duration|time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Since:
        if (moment := checks.parse_moment(param.opts[0] if param else self.name, str(value))) is None:
            self.fail(f"{value!r} is not a time; {checks.MOMENT_EXAMPLES}.", param, ctx)
        return moment


class JsonObject(click.ParamType[Payload]):
    name = "json|@file|-"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Payload:
        # json.loads also reads files as Windows saves them.
        return payloads.decode(given_or_read(value), json.loads)


class JsonValue(click.ParamType[object]):
    name = JsonObject.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        return payloads.decode_value(given_or_read(value), "data", json.loads)


def given_or_read(given: str) -> str | bytes:
    """The text itself, or the content of @file, or for - the standard input."""
    if given != "-" and not given.startswith("@"):
        return given
    try:
        with sys.stdin.buffer if given == "-" else Path(given[1:]).expanduser().open("rb") as source:
            content = source.read(_MOST_INPUT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the file {given[1:]} ({error.strerror}); check its path") from None
    if len(content) > _MOST_INPUT_BYTES:
        raise PayloadError(f"the input is past the limit of {MAX_PAYLOAD_BYTES:,} bytes; pass an id instead")
    return content


def queues_option(help: str) -> Callable[[Command], Command]:
    def read(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...] | None:
        return checks.queues(",".join(given)) if given else None

    return click.option("--queue", "queues", metavar="A,B", multiple=True, callback=read, help=help)


def handler_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def read(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
        return None if given is None else checks.handler(given)

    return click.option("--handler", metavar="NAME", callback=read, help=help)


tag_option = click.option("--tag", help="Only jobs with this tag.")


def since_option(
    help: str, default: str | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--since", type=_Moment(), default=default, show_default=True, help=help)


format_option = click.option(
    "--format", "form", type=click.Choice(["table", "json"], case_sensitive=False), default="table"
)
limit_option = click.option(
    "--limit", type=click.IntRange(1, 100_000), default=50, show_default=True, help="The most rows to show."
)
