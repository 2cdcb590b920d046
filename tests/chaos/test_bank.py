from dataclasses import replace

import pytest

from chaos.bank import terms
from chaos.bank.audit import Books, Cancel, Entry, Job, violations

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
        ({"leftovers": ["a step"]}, "a step is left behind"),
    ],
)
def test_each_breach_is_found(change, detail):
    assert any(detail in violation.detail for violation in violations(replace(RIGHT, **change)))
