from django.db import transaction

from billing import jobs as billing
from orders import jobs as orders
from orders.models import Order


@transaction.atomic
def place_order(email: str) -> Order:
    """The order and its jobs are stored together, or not at all."""
    order = Order.objects.create(email=email)
    orders.notify.dispatch(order.pk)
    billing.notify.dispatch(order.pk)
    order.full_clean()
    return order
