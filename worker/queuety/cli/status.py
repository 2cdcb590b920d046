"""The status command: what each queue holds, and what needs a person's attention."""

from collections.abc import Sequence

import click

from queuety.admin.health import verdict
from queuety.admin.overview import QueueStatus
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import format_option, queues_option
from queuety.scaling.sql.counts import COUNTED
from queuety.wording import span

_HEADER = ("QUEUE", "READY", "BLOCKED", "DELAYED", "RUNNING", "BURIED", "OLDEST", "WORKERS", "SLOTS")


@click.command()
@app_option
@queues_option("Only these queues.")
@click.option("--check", is_flag=True, help="Exit with 1 if there is a problem. A warning is none.")
@format_option
def status(queues: tuple[str, ...] | None, check: bool, form: str) -> int:
    """Show the jobs and workers of each queue, and what needs attention. Counts stop at 10,000+.

    Example: queuety status --format=json
    """
    concerns = verdict(seen := any_app().queues.overview(queues, brief=check))
    if form == "json":
        output.as_json(
            {
                "concerns": [
                    {"severity": each.cause.severity, "cause": each.cause, "text": each.text}
                    for each in concerns
                ],
                "queues": seen.queues,
                "problems": seen.problems,
                "old_transaction": seen.old_transaction,
                "transaction_waits": seen.transaction_waits,
                "server_warnings": seen.server_warnings,
                "schedule_problems": seen.schedule_problems,
            }
        )
    else:
        lines = output.aligned(*table(seen.queues)) if seen.queues else ["There are no jobs and no workers."]
        click.echo("\n".join(lines))
        for each in concerns:
            output.say(f"{each.cause.severity}: {each.text}")
        if check and not concerns:
            output.say("All is well.")
    return int(check and any(each.cause.severity == "problem" for each in concerns))


def table(queues: Sequence[QueueStatus]) -> tuple[tuple[str, ...], list[tuple[object, ...]]]:
    """The header and the rows. Slots are left out where each worker has one."""
    width = len(_HEADER) if any(queue.slots > queue.workers for queue in queues) else -1
    return _HEADER[:width], [_row(queue)[:width] for queue in queues]


def _row(queue: QueueStatus) -> tuple[object, ...]:
    def at_least(number: int, capped: bool) -> str:
        return f"{number}{'+' if capped and number else ''}"

    blocked = ", ".join(f"{at_least(n, queue.capped)} {reason}" for reason, n in queue.blocked.items())
    return (
        queue.queue + (" (paused)" if queue.paused else ""),
        at_least(queue.ready, queue.capped),
        blocked or 0,
        at_least(queue.delayed, queue.delayed >= COUNTED)
        + (f" ({at_least(queue.waiting, queue.delayed >= COUNTED)} waiting)" if queue.waiting else ""),
        queue.running,
        at_least(queue.buried, queue.buried >= COUNTED),
        span(queue.oldest_wait_seconds) if queue.ready or queue.blocked else None,
        queue.workers,
        f"{queue.busy_slots}/{queue.slots}",
    )
