"""The shop on a busy day, with enough going on to fill every page of the dashboard.

Serve it with `queuety --app busy_shop:app dev --concurrency=10`. Its schedules keep the jobs coming.
"""

import random
import time
from typing import Any

from billing import app, book_payment, import_products, pay_out, send_receipt
from queuety import Bury, current_job
from queuety.middleware import RateLimited

State = dict[str, Any]


@app.job(queue="mail", middleware=[RateLimited(30, 60)])
def send_newsletter(to: str, unsubscribe_token: str) -> None:
    time.sleep(0.1)


@app.job(queue="partners", max_attempts=2, backoff=[2])
def notify_warehouse(order_id: int) -> None:
    if order_id % 40 == 7:
        raise TimeoutError(f"the warehouse did not confirm order {order_id} within 30 s")
    time.sleep(random.uniform(0.1, 0.8))


@app.job(queue="reports", store_result=True, concurrency_group="reports", concurrency_limit=1)
def export_sales(month: str) -> dict[str, object]:
    for row in range(0, 20_000, 500):
        current_job().report(done=row, total=20_000, message="rows")
        time.sleep(0.5)
    return {"file": f"sales-{month}.csv", "rows": 20_000}


@app.job(queue="images", concurrency_group="images", concurrency_limit=4)
def resize_photo(product_id: int) -> None:
    if product_id % 45 == 5:
        raise Bury(f"the photo of product {product_id} is no image")
    time.sleep(random.uniform(0.2, 0.6))


@app.job(queue="images")
def publish_catalog(batch_id: int) -> None:
    print(f"catalog {batch_id} published")


@app.step
def look_up_order(state: State) -> State:
    return {"items": ["kettle", "teapot", "two cups"]}


@app.step
def check_payment(state: State) -> State:
    return {"paid": 84.5}


@app.step
def check_stock(state: State) -> State:
    return {"returned": True}


@app.step
def pay_back(state: State) -> State:
    return {"refunded": state["paid"]}


refund = (
    app.workflow("refund")
    .then(look_up_order)
    .parallel(check_payment, check_stock)
    .wait_for_signal("approved")
    .then(pay_back)
)


@app.job
def take_orders() -> None:
    """Stands in for the customers, who come in waves."""
    wave = 1 + abs(time.time() / 60 % 14 - 7)
    for order_id in random.sample(range(1000, 10_000), round(wave * random.uniform(1, 2))):
        send_receipt.options(tags=[f"order:{order_id}"]).dispatch(order_id=order_id)
        notify_warehouse.options(tags=[f"order:{order_id}"]).dispatch(order_id=order_id)
        if order_id % 20 == 0:
            book_payment.dispatch(order_id=order_id, cents=4200)


@app.job
def start_the_day() -> None:
    notify_warehouse.dispatch(order_id=1007)
    for month in "2026-10", "2026-11", "2026-12":
        export_sales.dispatch(month=month)
    app.dispatch_many(import_products, [{"tenant": "outlet"}] * 100)
    pay_out.dispatch(supplier_id=2, cents=125_000)
    readers = [{"to": f"customer{n}@example.com", "unsubscribe_token": f"t{n}"} for n in range(120)]
    app.dispatch_many(send_newsletter, readers)
    photos = app.batch("catalog photos", on_finish=publish_catalog)
    photos.add_many(resize_photo, ({"product_id": n} for n in range(200)))
    photos.dispatch()
    app.workflows.signal(refund.dispatch({"order_id": 1041}), "approved")
    refund.dispatch({"order_id": 1042})


app.schedule(take_orders, every=3)
app.schedule(start_the_day, cron="*/10 * * * *")
app.schedule(export_sales, {"month": "last"}, cron="0 6 1 * *", timezone="Europe/Berlin")
