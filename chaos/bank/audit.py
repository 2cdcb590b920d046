"""Holding the bank's books against the jobs. Pure: no clock, no I/O, and no code of Queuety's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chaos.bank import order_audit, tenant_audit, terms
from chaos.checker.findings import Rule, Violation


class Job(NamedTuple):
    id: int
    handler: str
    status: str
    result: str | None


class Entry(NamedTuple):
    job_id: int
    step: str
    source: int
    target: int


class Cancel(NamedTuple):
    job_id: int
    holds: bool | None  # it said True and was committed. None if the answer or the commit was lost.


@dataclass(frozen=True, slots=True)
class Books:
    jobs: Sequence[Job]
    entries: Sequence[Entry]
    balances: Mapping[int, int]
    sums: Sequence[int]  # of all accounts, read again and again during the run
    receipts: Sequence[int]  # the job that each was dispatched by
    cancels: Sequence[Cancel]
    leftovers: Sequence[str] = ()
    orders: Sequence[order_audit.Order] = ()
    tenants: Sequence[tenant_audit.Tenant] = ()
    leaks: Sequence[str] = ()  # the files that hold the secret


def violations(books: Books) -> list[Violation]:
    by_rule = {
        Rule.EXACTLY_ONCE: (*_entries(books), *_balances(books), *_cancels(books)),
        Rule.DURABLE: [each for order in books.orders for each in order_audit.breaches(order)],
        Rule.TENANTS: [each for tenant in books.tenants for each in tenant_audit.breaches(tenant)],
        Rule.SECRECY: [f"{path} holds the secret" for path in books.leaks],
        Rule.LEFTOVERS: [f"{what} is left behind" for what in books.leftovers],
    }
    return [Violation(rule, detail) for rule, details in by_rule.items() for detail in details]


def _entries(books: Books) -> Iterator[str]:
    made: dict[int, list[str]] = defaultdict(list)
    for entry in books.entries:
        made[entry.job_id].append(entry.step)
    receipts = Counter(books.receipts)
    for job in books.jobs:
        steps, all_steps = sorted(made.pop(job.id, ())), terms.STEPS[job.handler]
        is_atomic, has_completed = job.handler in terms.ATOMIC, job.status == "completed"
        # A job of several steps that is stopped keeps those that it had committed.
        due = all_steps if has_completed else () if is_atomic else all_steps[: len(steps)]
        if steps != sorted(due):
            yield f"job {job.id} ({job.handler}) is {job.status}, with the entries {steps}"
        if receipts[job.id] != (is_atomic and has_completed):
            yield f"job {job.id} ({job.handler}) is {job.status}, with {receipts[job.id]} receipts"
        if is_atomic and job.result != (str(job.id) if has_completed else None):
            yield f"job {job.id} ({job.handler}) is {job.status}, with the result {job.result}"
    for job_id in made:
        yield f"job {job_id} has an entry, and does not exist"


def _balances(books: Books) -> Iterator[str]:
    for total in {*books.sums, sum(books.balances.values())} - {terms.ACCOUNTS * terms.OPENING_CENTS}:
        yield f"the accounts summed to {total}"
    moved = Counter[int]()
    for entry in books.entries:
        moved.update({entry.source: -100, entry.target: 100})
    for account, cents in books.balances.items():
        if cents != terms.OPENING_CENTS + moved[account]:
            yield f"account {account} has {cents}, against its entries"


def _cancels(books: Books) -> Iterator[str]:
    answers = defaultdict(list)
    for cancel in books.cancels:
        answers[cancel.job_id].append(cancel.holds)
    for job in books.jobs:
        held, is_cancelled = answers[job.id].count(True), job.status == "cancelled"
        if held != is_cancelled and not (is_cancelled and not held and None in answers[job.id]):
            yield f"job {job.id} is {job.status}, after {held} cancels that held"
