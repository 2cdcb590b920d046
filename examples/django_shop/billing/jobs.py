from orders.models import Order
from shop.queue import app


@app.job(name="billing.notify")  # another Django app has a function called notify too
def notify(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(invoiced=True)
