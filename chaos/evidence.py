"""Letting the queue come to rest, and gathering what the checker needs."""

from collections.abc import Mapping, Sequence

from chaos import journal
from chaos.journal import Journal
from chaos.ledger import Ledger
from chaos.records import BatchCall, Cancel, Dispatch, Evidence, Fault
from support.waiting import until


def await_backlog(ledger: Ledger, most: int) -> None:
    """However slow the machine, as long as the backlog keeps shrinking."""

    def await_fewer(than: int) -> None:
        until(lambda: ledger.unfinished() < than, f"one of the last {than} jobs ends")

    while (left := ledger.unfinished()) > most:
        await_fewer(left)


def await_rest(ledger: Ledger) -> None:
    await_backlog(ledger, 0)
    # In this order: a batch that finishes after its last member still dispatches its callbacks.
    until(
        lambda: not ledger.leftovers() and not ledger.unfinished(),
        "every lock, claim and order key is gone, and every batch has finished",
    )


def gather(
    ledger: Ledger,
    account: Journal,
    dispatches: Sequence[Dispatch],
    faults: Sequence[Fault],
    concurrency: Mapping[str, int] | None = None,
    cancels: Sequence[Cancel] = (),
    batch_calls: Sequence[BatchCall] = (),
) -> Evidence:
    return Evidence(
        dispatches=dispatches,
        faults=faults,
        runs=journal.runs(account),
        claims=ledger.claims(),
        jobs=ledger.jobs(),
        workflows=ledger.workflows(),
        leftovers=ledger.leftovers(),
        logs=ledger.logs(),
        concurrency=concurrency or {},
        cancels=cancels,
        failed_calls=journal.failed_calls(account),
        renewals=ledger.renewals(),
        batches=ledger.batches(),
        callbacks=ledger.callbacks(),
        batch_calls=batch_calls,
        steps=journal.steps(account),
        writes=ledger.writes(),
        sums=ledger.sums(),
    )
