"""Holding the acts of the bank's durable jobs against their rows. Pure, like audit.py."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chaos.bank import terms


class Act(NamedTuple):
    name: str
    value: str


class Signal(NamedTuple):
    data: str
    is_delivered: bool | None  # it said True and was committed. None if the answer or the commit was lost.


@dataclass(frozen=True, slots=True)
class Order:
    id: int
    status: str
    result: str | None
    acts: Sequence[Act]  # in the order of their writing
    signals: Sequence[Signal]
    children: Sequence[str]  # the payloads of its descendants, apart from undo jobs


def breaches(order: Order) -> Iterator[str]:
    for breach in (*_undoing(order), *_once_each(order), *_answer(order)):
        yield f"order {order.id}, which is {order.status}, {breach}"


def _undoing(order: Order) -> Iterator[str]:
    """Steps are done in order. Once one is undone, all are, last first, before any is done again."""
    done: list[Act] = []
    is_undoing = False
    for act in order.acts:
        if act.name in terms.UNDONE:
            if is_undoing or terms.UNDONE.index(act.name) != len(done):
                yield f"did {act.name} out of turn, or twice"
            done.append(act)
        elif act.name.startswith("undo "):
            if not done or done.pop() != (act.name.removeprefix("undo "), act.value):
                yield f"did {act.name} out of turn, or twice"
            is_undoing = bool(done)
    if (left := tuple(act.name for act in done)) != (terms.UNDONE if order.status == "completed" else ()):
        yield f"ends with these steps in effect: {', '.join(left) or 'none'}"


def _once_each(order: Order) -> Iterator[str]:
    names = Counter(act.name for act in order.acts)
    for name in ("answer", *(f"parcel {number}" for number in range(1, terms.PARCELS + 1))):
        if not (order.status == "completed") <= names[name] <= 1:
            yield f"did {name} {names[name]} times"
    for payload, count in Counter(order.children).items():
        if count > 1:
            yield f"dispatched the child {payload} {count} times"


def _answer(order: Order) -> Iterator[str]:
    """The job gets the one signal that was told it was delivered, and times out only if there is none."""
    delivered = [signal.data for signal in order.signals if signal.is_delivered]
    unsure = [signal.data for signal in order.signals if signal.is_delivered is None]
    if len(delivered) > 1:
        yield f"took {len(delivered)} signals of one name"
    for answer in (act.value for act in order.acts if act.name == "answer"):
        if answer not in (delivered or [terms.TIMED_OUT, *unsure]):
            yield f"got {answer} from its wait, after the signals {delivered}"
        expected = [answer, list(range(1, terms.PARCELS + 1))]
        if order.status == "completed" and json.loads(order.result or "null") != expected:
            yield f"returned {order.result}"
