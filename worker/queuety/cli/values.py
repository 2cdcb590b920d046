"""Option values as people type them."""

import re
from collections.abc import Callable
from typing import Any

import click

from queuety import checks

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]*\.?[0-9]+)\s*(ms|s|m|h|d|w)(?:(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r|ay|eek)s?)?\s*"


class Duration(click.ParamType[float]):
    """Seconds, or a sum such as 1h30m."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        if re.fullmatch(r"[0-9]*\.?[0-9]+", text):
            text += "s"
        if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
            self.fail(f"{value!r} is no length of time; write it like 90, 5m or 1h30m.", param, ctx)
        total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
        return checks.seconds(param.opts[0] if param else self.name, total)


def queues_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def read(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
        return checks.queues(",".join(given)) if given else ()

    return click.option("--queue", "queues", metavar="A,B", multiple=True, callback=read, help=help)


format_option = click.option(
    "--format", "form", type=click.Choice(["table", "json"], case_sensitive=False), default="table"
)
