"""An app whose annotations mention names that are defined later, or never. Running it checks them.

Python 3.14 reads annotations lazily. On an older one, compile it with `from __future__ import annotations`.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from queuety import PayloadError, Queuety

if TYPE_CHECKING:
    import fractions
    from collections.abc import Mapping
    from uuid import UUID

app = Queuety()
seen = []


def note_failure(error: BaseException, key: UUID | None) -> None: ...


@app.job(store_result=True, failed=note_failure)
def bill(order: Order, more: list[Order | None], key: UUID | None, part: fractions.Fraction) -> Order:
    seen.append((order, more, key, part))
    return order


@app.job
@dataclass
class Ship:
    order: Order
    prices: Mapping[str, Decimal]

    def handle(self) -> UUID | None:
        seen.append((self.order, self.prices))


@app.step
def last(state: Mapping[str, Order]) -> None:
    seen.append(state)


app.schedule(bill, {"order": {"total": 1}, "more": [], "key": None, "part": 1}, every=3600, queue="never")


@dataclass
class Order:
    total: Decimal


def check():
    order = Order(Decimal("1.5"))
    job_id = bill.dispatch({"total": "1.5"}, [order], None, Decimal(2))
    app.dispatch(Ship(order, {"a": Decimal(3)}))
    app.workflow("w").then(last).dispatch({"a": (1,)})
    app.worker().flush("default")
    assert seen == [(order, [order], None, Decimal(2)), (order, {"a": Decimal(3)}), {"a": (1,)}], seen
    assert bill.result(job_id, timeout=0) == order
    try:
        bill.dispatch(order, [], order, 1)
    except PayloadError as error:
        return str(error)


if __name__ == "__main__":
    print(check())
