from dataclasses import replace

import pytest

from chaos.bank import terms
from chaos.bank.audit import Books, Cancel, Entry, Job, violations
from chaos.bank.order_audit import Act, Order, Signal
from chaos.bank.tenant_audit import Change, Limits, Report, Statement, Tenant

OPENING = dict.fromkeys(range(terms.ACCOUNTS), terms.OPENING_CENTS)
DONE, STOPPED = Job(1, "transfer", "completed", "1"), Job(2, "in_steps", "cancelled", None)
ENTRIES = [Entry(1, "", 0, 1), Entry(2, "own transaction", 1, 0)]
RIGHT = Books(
    [DONE, STOPPED], ENTRIES, OPENING, [sum(OPENING.values())], [1], [Cancel(2, True), Cancel(1, False)]
)


def test_right_books_pass():
    assert violations(RIGHT) == violations(replace(RIGHT, cancels=[Cancel(2, None)])) == []


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"entries": ENTRIES * 2}, "job 1 (transfer) is completed, with the entries ['', '']"),
        ({"entries": []}, "job 1 (transfer) is completed, with the entries []"),
        ({"entries": [ENTRIES[0], Entry(2, "joined", 1, 0)]}, "is cancelled, with the entries ['joined']"),
        ({"jobs": [DONE._replace(status="buried"), STOPPED]}, "is buried, with the entries ['']"),
        ({"jobs": [DONE._replace(result=None), STOPPED]}, "with the result None"),
        ({"jobs": [DONE]}, "job 2 has an entry, and does not exist"),
        ({"receipts": [1, 1]}, "with 2 receipts"),
        ({"sums": [0]}, "summed to 0"),
        ({"balances": OPENING | {0: 0, 1: 2 * terms.OPENING_CENTS}}, "account 0 has 0"),
        ({"cancels": [Cancel(2, True), Cancel(1, True)]}, "job 1 is completed, after 1 cancels"),
        ({"cancels": [Cancel(2, False)]}, "job 2 is cancelled, after 0 cancels"),
        ({"leaks": ["binlog.1"]}, "binlog.1 holds the secret"),
        ({"leftovers": ["a step"]}, "a step is left behind"),
    ],
)
def test_each_breach_is_found(change, detail):
    assert any(detail in violation.detail for violation in violations(replace(RIGHT, **change)))


def acts(text):
    return [Act(*each.split(":")) for each in text.split(",")]


REST = "answer:yes,parcel 1:,parcel 2:,parcel 3:"
RETRIED = acts(f"reserve:a,charge:b,undo charge:b,undo reserve:a,reserve:c,charge:d,{REST}")
ORDER = Order(
    7, "completed", '["yes",[1,2,3]]', RETRIED, [Signal("yes", True), Signal("no", False)], ["a", "b"]
)


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({}, None),
        ({"signals": [Signal("yes", None)]}, None),
        ({"status": "cancelled", "acts": RETRIED[:4]}, None),
        ({"status": "cancelled"}, "in effect: reserve, charge"),
        ({"acts": RETRIED[:4] + acts(REST)}, "in effect: none"),
        ({"acts": acts("reserve:a,reserve:b")}, "did reserve out of turn, or twice"),
        ({"acts": acts("reserve:a,charge:b,undo reserve:a")}, "did undo reserve out of turn"),
        ({"acts": acts("reserve:a,undo reserve:b")}, "did undo reserve out of turn"),
        ({"acts": acts("reserve:a,charge:b,undo charge:b,charge:c")}, "did charge out of turn"),
        ({"acts": RETRIED + acts("parcel 2:")}, "did parcel 2 2 times"),
        ({"acts": RETRIED[:-1]}, "did parcel 3 0 times"),
        ({"children": ["a", "a"]}, "dispatched the child a 2 times"),
        ({"signals": [Signal("yes", True), Signal("no", True)]}, "took 2 signals"),
        ({"signals": [Signal("yes", False)]}, "got yes from its wait"),
        ({"acts": acts("answer:timed out")}, "got timed out from its wait"),
        ({"result": '["yes",[2,1,3]]'}, "returned"),
    ],
)
def test_each_breach_of_a_durable_job_is_found(change, detail):
    found = [each.detail for each in violations(replace(RIGHT, orders=[replace(ORDER, **change)]))]
    assert any(detail in each for each in found) if detail else found == []


def starts(*times, sent=20):
    return [Statement(sent, at, at + 0.01, True) for at in times]


PAUSE, SLOW = Change(Limits(0, 2), True, 10, 11), Change(Limits(5, 2), True, 10, 11)
SET, DELETED = Change(4, True, 10, 10.1, 50), Change(None, True, 11, 11.5, 90)


@pytest.mark.parametrize(
    ("facts", "detail"),
    [
        ({"statements": starts(20, 20, 20)}, None),
        ({"statements": starts(20, 20, 20, 20)}, "had 4 running, with a limit of 3"),
        ({"overrides": [PAUSE], "statements": starts(20)}, "had 1 running, with a limit of 0"),
        ({"overrides": [PAUSE], "statements": starts(20, sent=11.9)}, None),
        ({"overrides": [replace(PAUSE, holds=None)], "statements": starts(20)}, None),
        ({"overrides": [PAUSE, Change(Limits(), False, 15, 16)], "statements": starts(20)}, "a limit of 0"),
        ({"overrides": [PAUSE, Change(Limits(), True, 21, 22)], "statements": starts(20)}, "a limit of 0"),
        ({"overrides": [SLOW], "statements": starts(20, 20.1, 20.5)}, None),
        (
            {"overrides": [SLOW], "statements": starts(20, 20.1, 20.4)},
            "started 3 in a window, with a rate of 2",
        ),
        ({"statements": [Statement(1, 2, 3, False)]}, "another secret"),
        ({"versions": [SET, DELETED], "reports": [Report(60, 4, True), Report(90, 4, True)]}, None),
        ({"versions": [SET, DELETED], "reports": [Report(91, 4, True)]}, "replaced or deleted"),
        ({"versions": [SET, replace(DELETED, holds=False)], "reports": [Report(91, 4, True)]}, None),
        ({"versions": [replace(SET, holds=False)], "reports": [Report(60, 4, True)]}, "rolled back"),
        ({"versions": [SET], "reports": [Report(60, 4, True)] * 2}, "2 reports from job 60"),
        ({"versions": [SET, DELETED], "reports": [Report(n, 4, True) for n in range(4)]}, "at most 3 times"),
    ],
)
def test_each_breach_for_a_tenant_is_found(facts, detail):
    found = [each.detail for each in violations(replace(RIGHT, tenants=[Tenant("tenant 0", **facts)]))]
    assert any(detail in each for each in found) if detail else found == []
