"""The commands on the limits of concurrency groups."""

import click

from queuety import checks
from queuety.admin.groups import GroupInfo
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import format_option, limit_option
from queuety.errors import UsageError
from queuety.limits.sql.overrides import PARTS

_group = click.argument("group", callback=lambda _, __, value: checks.group(value))
_by = click.option("--by", metavar="NAME", help="Who makes the change. Default: your user and host.")


@click.group()
@app_option
def limit() -> None:
    """List concurrency groups, and override their limits without a release.

    Example: queuety limit list
    """


@limit.command("list")
@app_option
@click.option("--prefix", default="", help="Only groups whose names begin with this.")
@limit_option
@format_option
def list_limits(prefix: str, limit: int, form: str) -> None:
    """Show each group's limits, use and waiting jobs, with the fullest backlog first.

    Example: queuety limit list --prefix=api:
    """
    header = ("GROUP", "WAITING", "RUNNING", "LIMIT", "STARTED", "RATE", "OVERRIDE")
    found = any_app().limits.list(prefix=prefix, limit=limit)
    output.listing(form, found, "No group has a job, a limit or an override.", header, _row)


def _row(each: GroupInfo) -> tuple[object, ...]:
    override = each.override and f"{' and '.join(each.override.parts)}, {each.override.origin}"
    rate = each.rate and f"{each.rate[0]}/{each.rate[1]:g}s"
    most = "paused" if each.concurrency == 0 else each.concurrency
    return each.group, each.waiting, each.running, most, each.started if rate else None, rate, override


@limit.command("set")
@app_option
@_group
@click.option("--concurrency", type=int, help="How many of its jobs may run at once. 0 pauses the group.")
@click.option("--rate", metavar="N/DURATION", help="How many may start in how long, such as 1000/1m.")
@_by
def set_limit(group: str, concurrency: int | None, rate: str | None, by: str | None) -> None:
    """Override a group's limits until they are cleared. One that you leave out stays as it is.

    Example: queuety limit set api:7 --concurrency=5 --rate=1000/1m
    """
    if concurrency is None and rate is None:
        raise UsageError("give --concurrency, --rate or both; `queuety limit clear` removes an override")
    limits = any_app().limits
    limits.set(group, concurrency=concurrency, rate=None if rate is None else checks.parse_rate(rate), by=by)
    output.say(f"Paused {group}." if concurrency == 0 else f"Set the limits of {group}.")


@limit.command()
@app_option
@_group
@click.option("--only", type=click.Choice(PARTS, case_sensitive=False), help="Keep the other override.")
@_by
def clear(group: str, only: str | None, by: str | None) -> None:
    """Remove a group's override, so that the limits in the code apply again.

    Example: queuety limit clear api:7
    """
    what = f"override of its {only}" if only else "override"
    was_set = any_app().limits.clear(group, only=only, by=by)
    output.say(f"Cleared {group}'s {what}." if was_set else f"{group} had no {what}.")
