"""A job, which may have any of Queuety's options."""

from orders.models import Order
from queuety.contrib.django import app


@app.job(max_attempts=5, unique=True)
def confirm(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(confirmed=True)
