"""What commands print. Users' text stays text: it can carry no terminal code."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TypeVar

import click
import msgspec

T = TypeVar("T")


def plain(text: str, keep: str = "") -> str:
    """With each unprintable character, apart from those in `keep`, written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    click.echo(plain(text))


def warn(text: str) -> None:
    click.echo(f"warning: {plain(text)}", err=True)


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [header, *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else plain(str(value))


def brief(text: str | None, most: int = 80) -> str | None:
    return text if text is None or len(text) <= most else f"{text[: most - 3]}..."


def as_text(value: object) -> str:
    """JSON for a person to read."""
    return json.dumps(value, ensure_ascii=False)


def as_json(value: object) -> None:
    """In ASCII, so that this too can carry no terminal code."""
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def listing(
    form: str, items: Sequence[T], nothing: str, header: Sequence[str], row: Callable[[T], Sequence[object]]
) -> None:
    if form == "json":
        as_json(items)
    elif items:
        click.echo("\n".join(aligned(header, map(row, items))))
    else:
        say(nothing)
