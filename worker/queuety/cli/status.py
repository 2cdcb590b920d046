"""The status command: what each queue holds, and what needs a person's attention."""

from collections.abc import Sequence

import click

from queuety.admin.overview import QueueStatus
from queuety.admin.queues import remarks
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import format_option, queues_option
from queuety.scaling.sql.counts import COUNTED
from queuety.wording import span

_HEADER = ("QUEUE", "READY", "BLOCKED", "DELAYED", "RUNNING", "BURIED", "OLDEST", "WORKERS", "SLOTS")


@click.command()
@app_option
@queues_option("Only these queues.")
@format_option
def status(queues: tuple[str, ...] | None, form: str) -> None:
    """Show the jobs and workers of each queue. Larger counts than 10,000 show as 10,000+.

    Example: queuety status --format=json
    """
    seen = any_app().queues.overview(queues)
    if form == "json":
        return output.as_json(
            {
                "queues": seen.queues,
                "problems": seen.problems,
                "old_transaction": seen.old_transaction,
                "transaction_waits": seen.transaction_waits,
                "server_warnings": seen.server_warnings,
                "schedule_problems": seen.schedule_problems,
            }
        )
    click.echo(
        "\n".join(output.aligned(*table(seen.queues))) if seen.queues else "There are no jobs and no workers."
    )
    for remark in remarks(seen):
        output.say(remark)
    return None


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
